"""Checkpoints and exported models: two files each, which are saved as one and loaded as one."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from graphc.files import container, disk, objects, trees
from graphc.files.disk import FileFormatError, PathLike
from graphc.files.objects import MODEL_WEIGHTS
from graphc.files.trees import Stored
from graphc.framework.program import Program
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.text.printer import lossless_text
from graphc.graph.types import TensorType
from graphc.graph.verifier import verify
from graphc.ir import parse
from graphc.tracing.random_bits import RNG_STATE

PARAMETERS, OTHER_STATE, MODEL_GRAPH = ".pdparams", ".pdopt", ".pdmodel"


class Model(NamedTuple):
    """A Program whose `block.results` are its outputs, with all that it needs to run."""

    program: Program
    feeds: list[str]
    weights: dict[str, Stored]  # By their keys in a state dict. Each is named as its variable of the Program is.
    outputs: Any  # The positions of the results, nested as a function returns them.


def _prefix(path: PathLike, *suffixes: str) -> str:
    """Users may name a pair by one of its files."""
    name = disk.file_name(path)
    stem, suffix = os.path.splitext(name)
    return stem if suffix in suffixes and not os.path.exists(name + suffixes[0]) else name


def _digest(data: bytes) -> str:
    """Text keeps its digest if version control changes its line ends."""
    return hashlib.sha256(data if container.is_container(data) else data.replace(b"\r\n", b"\n")).hexdigest()


def _read(head: str, tail: str) -> tuple[Any, container.Container, bytes | None, bool]:
    """The head's content and container, the tail's data if there is any, and whether they were saved together."""
    data = disk.read(head)
    while True:
        content, found, _ = objects.loads(data, head)
        digest, tail_data = found.manifest.get("partner"), None
        for name in [disk.waiting_name(tail, str(digest))] * (digest is not None) + [tail]:
            with suppress(FileNotFoundError):
                tail_data = disk.read(name)
                if digest in (None, _digest(tail_data)):
                    return content, found, tail_data, True
        previous, data = data, disk.read(head)
        if data == previous:  # Otherwise another process saved in between.
            return content, found, tail_data, False


def _mismatch(head: str, tail: str) -> FileFormatError:
    return FileFormatError(f"cannot load {tail}: it is truncated, was changed, or is not from the same save as {head}")


def named_arrays(content: Any, name: str) -> dict[str, Array]:
    """A dict of tensors by the names that they have in a Scope. Other entries, such as a scheduler's, are left out."""
    if not isinstance(content, dict):
        raise FileFormatError(f"cannot load {name}: it does not hold a dict of tensors")
    named = {part.name: part.array for part in content.values() if isinstance(part, Stored) and part.name}
    keyed = {key: part.array if isinstance(part, Stored) else part for key, part in content.items()}
    return named | {key: part for key, part in keyed.items() if isinstance(part, np.ndarray)}


def write_checkpoint(path: PathLike, parameters: Mapping[str, Array], others: Mapping[str, Array]) -> None:
    prefix = disk.file_name(path)
    head, tail = ({name: Stored(array, name) for name, array in group.items()} for group in (parameters, others))
    tail_data = objects.dumps(tail)
    digest = _digest(tail_data)
    disk.write_pair(prefix + PARAMETERS, objects.dumps(head, partner=digest), prefix + OTHER_STATE, tail_data, digest)


def read_checkpoint(path: PathLike) -> dict[str, Array]:
    """The state in a checkpoint of graphc's or Paddle's. The second file need not exist."""
    prefix = _prefix(path, PARAMETERS, OTHER_STATE)
    head, tail = prefix + PARAMETERS, prefix + OTHER_STATE
    content, _, tail_data, together = _read(head, tail)
    if tail_data is None:
        return named_arrays(content, head)
    others = named_arrays(objects.loads(tail_data, tail)[0], tail)
    if not together:
        raise _mismatch(head, tail)
    return others | named_arrays(content, head)


def write_model(path: PathLike, model: Model) -> None:
    prefix, pool = disk.file_name(path), dict[str, Array]()
    verify(model.program)
    text = lossless_text(model.program, pool).encode()
    disk.write_pair(prefix + MODEL_WEIGHTS, model_weights(model, text, pool), prefix + MODEL_GRAPH, text, _digest(text))


def model_weights(model: Model, text: bytes, pool: dict[str, Array]) -> bytes:
    """The file that goes with this text of the model's graph, with the constants that the text names by digest."""
    details = {"feeds": model.feeds, "outputs": trees.encode(model.outputs, {})}
    return objects.dumps(model.weights, pool, partner=_digest(text), model=details)


def read_model(path: PathLike) -> Model:
    prefix = _prefix(path, MODEL_WEIGHTS, MODEL_GRAPH)
    head, tail = prefix + MODEL_WEIGHTS, prefix + MODEL_GRAPH
    if os.path.exists(f"{prefix}.json") and not os.path.exists(tail):
        raise FileFormatError(f"cannot load {prefix}.json: graphc cannot read Paddle's graphs; export it with graphc")
    weights, found, text, together = _read(head, tail)
    if "model" not in found.manifest:
        raise FileFormatError(f"cannot load {head}: it is not the weights of a model that graphc exported")
    with container.decoding(tail):
        program = parse(disk.as_text(disk.read(tail) if text is None else text, tail), tail, pool=found.arrays)
    if not together:  # Only now, since the parser has more to say about a newer version or a broken line.
        raise _mismatch(head, tail)
    with container.decoding(head):
        details = found.manifest["model"]
        model = Model(program, details["feeds"], weights, trees.decode(details["outputs"], {}, head))
        _require_complete(model)
    return model


def _require_complete(model: Model) -> None:
    types = {weight.name: TensorType.of(weight.array) for weight in model.weights.values()}
    for name, variable in model.program.variables.items():
        if name != RNG_STATE and name not in model.program.supplied and types.get(name) != variable.type:
            raise ValueError(f"it has no {variable.type} for the variable {name!r}")
    if set(model.feeds) != {op.attrs["name"] for op in model.program.block.ops if op.kind is prim.data}:
        raise ValueError("its list of feeds is not that of the graph")
