"""Checkpoints and exported models: two files each, which are saved as one and loaded as one."""

from __future__ import annotations

import codecs
import errno
import functools
import hashlib
import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import IO, Any, NamedTuple

import numpy as np

from graphc.files import container, disk, models, objects
from graphc.files.disk import FileFormatError, PathLike
from graphc.files.models import Model
from graphc.files.objects import MODEL_WEIGHTS
from graphc.files.reading import Reader, decoding, starts_with
from graphc.files.sources import digest_of
from graphc.files.trees import Stored
from graphc.graph.dtypes import Array
from graphc.ir import parse

PARAMETERS, OTHER_STATE, MODEL_GRAPH = ".pdparams", ".pdopt", ".pdmodel"


def _prefix(path: PathLike, *suffixes: str) -> str:
    """Users may name a pair by one of its files."""
    name = disk.file_name(path)
    stem, suffix = os.path.splitext(name)
    return stem if suffix in suffixes and not os.path.exists(name + suffixes[0]) else name


def _digest(file: IO[bytes], is_text: bool) -> str:
    """Text keeps its digest if version control changes its line ends."""
    if is_text:
        return hashlib.sha256(file.read().replace(b"\r\n", b"\n")).hexdigest()
    return digest_of(file)


def _read(head: str, tail: str, files: ExitStack) -> tuple[Any, container.Container, IO[bytes] | None, bool]:
    """The head's content and container, the open tail if there is one, and whether they were saved together."""
    while True:
        head_file, tail_file = files.enter_context(disk.opened(head)), None
        content, found = objects.unpacked(head_file, head)
        digest = found.manifest.get("partner")
        for name in [disk.waiting_name(tail, str(digest))] * (digest is not None) + [tail]:
            with suppress(FileNotFoundError):
                tail_file = files.enter_context(disk.opened(name))
                is_partner = digest is None or digest == _digest(tail_file, tail.endswith(MODEL_GRAPH))
                tail_file.seek(0)
                if is_partner:
                    return content, found, tail_file, True
        if os.path.samestat(os.fstat(head_file.fileno()), os.stat(head)):  # Otherwise another process saved meanwhile.
            return content, found, tail_file, False


def _mismatch(head: str, tail: str) -> FileFormatError:
    return FileFormatError(f"cannot load {tail}: it is truncated, was changed, or is not from the same save as {head}")


def named_arrays(content: Any, name: str) -> dict[str, Array]:
    """A dict of tensors by the names that they have in a Scope. Other entries, such as a scheduler's, are left out."""
    if not isinstance(content, dict):
        raise FileFormatError(f"cannot load {name}: it does not hold a dict of tensors")
    named = {part.name: part.array for part in content.values() if isinstance(part, Stored) and part.name}
    keyed = {key: part.array if isinstance(part, Stored) else part for key, part in content.items()}
    return named | {key: part for key, part in keyed.items() if isinstance(part, np.ndarray)}


class Writer(NamedTuple):
    """A rank that saves. `step` is the same for the ranks of one job that have the same trained weights."""

    step: str
    rank: int


def write_checkpoint(
    path: PathLike, parameters: Mapping[str, Array], others: Mapping[str, Array], writer: Writer | None = None
) -> None:
    """Of the ranks that save one step to one path, the lowest is kept, whichever comes first."""
    prefix = disk.file_name(path)
    head, tail = ({name: Stored(array, name) for name, array in group.items()} for group in (parameters, others))

    def is_saved() -> bool:
        with suppress(OSError, ValueError, KeyError, TypeError), disk.opened(prefix + PARAMETERS) as file:
            earlier = Writer(*container.unchecked_manifest(Reader(file))["writer"])
            return writer is not None and earlier.step == writer.step and earlier.rank < writer.rank
        return False

    disk.write_pair(
        prefix + PARAMETERS,
        lambda digest: objects.packed(head, for_paddle=True, partner=digest, writer=writer),
        prefix + OTHER_STATE,
        objects.packed(tail, for_paddle=True),
        is_saved if writer else bool,
    )


def read_checkpoint(path: PathLike) -> dict[str, Array]:
    """The state in a checkpoint of graphc's or Paddle's. The second file need not exist."""
    prefix = _prefix(path, PARAMETERS, OTHER_STATE)
    head, tail = prefix + PARAMETERS, prefix + OTHER_STATE
    with ExitStack() as files:
        content, _, tail_file, together = _read(head, tail, files)
        if tail_file is None:
            return named_arrays(content, head)
        others = named_arrays(objects.unpacked(tail_file, tail)[0], tail)
    if not together:
        raise _mismatch(head, tail)
    return others | named_arrays(content, head)


def write_model(path: PathLike, model: Model) -> None:
    prefix, pool = disk.file_name(path), dict[str, Array]()
    text = models.text_of(model.first, pool).encode()
    head = prefix + MODEL_WEIGHTS
    if os.path.exists(f"{prefix}.json") and os.path.isfile(head):
        with disk.opened(head) as file:
            if not container.is_container(Reader(file).start):
                message = f"it belongs to Paddle's export {prefix}.json; remove both, or choose another name"
                raise FileExistsError(errno.EEXIST, message, head)
    disk.write_pair(head, lambda digest: model_weights(model, text, pool), prefix + MODEL_GRAPH, [text])


def model_weights(model: Model, text: bytes, pool: dict[str, Array]) -> disk.Pieces:
    """The file that goes with this text of the model's graph, with the constants that the text names by digest."""
    details = models.describe(model, pool)
    return objects.packed(model.weights, pool, partner=hashlib.sha256(text).hexdigest(), model=details)


def read_model(path: PathLike, *, first_only: bool = False) -> Model:
    """With `first_only`, no graph is parsed but the one that has a file of its own."""
    prefix = _prefix(path, MODEL_WEIGHTS, MODEL_GRAPH)
    head, tail = prefix + MODEL_WEIGHTS, prefix + MODEL_GRAPH
    with ExitStack() as files:
        weights, found, tail_file, together = _read(head, tail, files)
        text = None if tail_file is None else tail_file.read()
    if "model" not in found.manifest:
        raise FileFormatError(f"cannot load {head}: it is not the weights of a model that graphc exported")
    text = disk.read(tail) if text is None else text
    if not together and not text.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"graphc"):
        raise FileFormatError(f"cannot load {tail}: it is not a graph that graphc exported{starts_with(text)}")
    with decoding(tail):
        program = parse(disk.as_text(text, tail), tail, pool=found.arrays)
    if not together:  # Only now, since the parser has more to say about a newer version or a broken line.
        raise _mismatch(head, tail)
    with decoding(head):
        parse_more = None if first_only else functools.partial(parse, filename=head, pool=found.arrays)
        return models.rebuild(found.manifest["model"], program, weights, parse_more)
