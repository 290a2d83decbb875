"""`save` and `load`: state dicts, and other nests of tensors, arrays and plain values."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from graphc.files import container, disk, trees
from graphc.files.container import Container
from graphc.files.disk import PathLike
from graphc.files.paddle_pickles import NAME_TABLE, is_pickle, unpickle
from graphc.files.trees import Stored
from graphc.graph.dtypes import Array
from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.utils.structures import map_leaves

MODEL_WEIGHTS = ".pdiparams"


def check_options(given: Mapping[str, Any], **neutral: Any) -> None:
    """Refuse unknown options, and Paddle's that are set to something other than their `neutral` value."""
    for key, value in given.items():
        if key not in neutral:
            raise located(ArgumentError, f"there is no option {key!r}")
        if value is not None and value is not neutral[key]:
            raise located(UnsupportedError, f"{key}={value!r} is not supported")


def check_protocol(protocol: int, options: dict[str, Any]) -> None:
    """Paddle's choice of a pickle protocol. The files are safetensors, which every choice reads back alike."""
    for given in (protocol, options.pop("pickle_protocol", None) or protocol):
        if type(given) is not int or not 2 <= given <= 4:
            raise located(ArgumentError, f"protocol must be 2, 3 or 4, not {given!r}")


def dumps(item: Any, arrays: dict[str, Array] | None = None, **details: Any) -> bytes:
    """The file that holds `item`, with further arrays and further entries of the manifest."""
    arrays = dict(arrays or {})
    return container.pack(Container({"content": trees.encode(item, arrays), **details}, arrays))


def loads(data: bytes, name: str, *, foreign: bool = False) -> tuple[Any, Container, int]:
    """The first object in a file of graphc's or Paddle's, the container that it came in, and its length."""
    with container.decoding(name):
        if is_pickle(data) and not container.is_container(data):
            item, length = unpickle(data)
            return item, Container({}, {}), length
        found, length = container.unpack(data, foreign=foreign)
        if not found.manifest:
            return found.arrays, found, length
        return trees.decode(found.manifest["content"], found.arrays, name), found, length


def save(obj: Any, path: PathLike | IO[bytes], protocol: int = 4, **configs: Any) -> None:
    """Write a Tensor, a Program, a state dict, or any nest of lists, tuples and dicts of those and of plain values.

    `path` is a file name, whose folders are created and whose old file stays whole until the new one is, or a binary
    file object. The file is safetensors whatever `protocol` and `safetensors` say; Paddle cannot read it.
    """
    check_protocol(protocol, configs)
    configs.pop("safetensors", None)
    check_options(configs, use_binary_format=False)
    if isinstance(path, str | os.PathLike):
        disk.write(disk.file_name(path), dumps(obj))
    else:
        _stream(path, "write").write(dumps(obj))


def load(
    path: PathLike | IO[bytes],
    *,
    return_numpy: bool = False,
    keep_name_table: bool = False,
    safetensors: bool = False,
    **configs: Any,
) -> Any:
    """Read what `save` or Paddle's `save` wrote, or the weights of the exported model with the prefix `path`.

    Nothing in the file is run. Tensors come back as arrays with `return_numpy`; without it, arrays come back as
    Tensors if the object has no others. `keep_name_table` adds each key's parameter name to a state dict, and
    `safetensors` admits safetensors files from elsewhere. A file object is left after the object that was read.
    """
    check_options(configs, model_filename=None, params_filename=None)
    if isinstance(path, str | os.PathLike):
        name = disk.file_name(path)
        name += MODEL_WEIGHTS if not os.path.isfile(name) and os.path.isfile(name + MODEL_WEIGHTS) else ""
        item, _, _ = loads(disk.read(name), name, foreign=safetensors)
    else:
        data = _stream(path, "read").read()
        item, _, length = loads(data, str(getattr(path, "name", "the file object")), foreign=safetensors)
        if length < len(data):
            path.seek(length - len(data), os.SEEK_CUR)
    if keep_name_table and isinstance(item, dict):
        item[NAME_TABLE] = {key: part.name for key, part in item.items() if isinstance(part, Stored)}
    if return_numpy:
        return map_leaves(item, lambda leaf: leaf.array if isinstance(leaf, Stored) else leaf)
    kinds: set[type] = set()
    map_leaves(item, lambda leaf: kinds.add(type(leaf)))
    if Stored not in kinds:
        item = map_leaves(item, lambda leaf: Stored(leaf) if isinstance(leaf, np.ndarray) else leaf)
    return map_leaves(item, lambda leaf: leaf.tensor() if isinstance(leaf, Stored) else leaf)


def _stream(file: IO[bytes], method: str) -> IO[bytes]:
    if not hasattr(file, method):
        raise located(ArgumentError, f"path must be a file name or a binary file object, not {type(file).__name__}")
    return file
