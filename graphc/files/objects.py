"""`save` and `load`: state dicts, and other nests of tensors, arrays and plain values."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from graphc.files import container, disk, paddle_view, trees
from graphc.files.container import Container
from graphc.files.disk import PathLike, Pieces
from graphc.files.paddle_pickles import is_pickle, unpickle
from graphc.files.reading import Reader, decoding
from graphc.files.trees import Stored
from graphc.graph.dtypes import Array, as_tensor_data
from graphc.graph.errors import ArgumentError, UnsupportedError, located

MODEL_WEIGHTS = ".pdiparams"


def check_options(given: Mapping[str, Any], **neutral: Any) -> None:
    """Refuse unknown options, and Paddle's that are set to something other than their `neutral` value."""
    for key, value in given.items():
        if key not in neutral:
            raise located(ArgumentError, f"there is no option {key!r}")
        if value is not None and value is not neutral[key]:
            raise located(UnsupportedError, f"{key}={value!r} is not supported")


def check_protocol(protocol: int, options: dict[str, Any]) -> None:
    """Paddle's choice of a pickle protocol. Every Paddle that runs on Python 3 reads the one that is written."""
    for given in (protocol, options.pop("pickle_protocol", None) or protocol):
        if type(given) is not int or not 2 <= given <= 4:
            raise located(ArgumentError, f"protocol must be 2, 3 or 4, not {given!r}")


def packed(item: Any, arrays: dict[str, Array] | None = None, *, for_paddle: bool = False, **details: Any) -> Pieces:
    """The file that holds `item`, with further arrays and further entries of the manifest."""
    arrays = dict(arrays or {})
    content = trees.encode(item, arrays)
    pickled = paddle_view.pickled(content, arrays) if for_paddle else None
    return container.pack(Container({"content": content, **details}, arrays), pickled)


def unpacked(file: IO[bytes], name: str) -> tuple[Any, Container]:
    """The next object in a file of graphc's or Paddle's, and the container that it came in."""
    reader = Reader(file)
    with decoding(name, reader):
        if is_pickle(reader.start) and not container.is_container(reader.start):
            item, found = unpickle(reader), Container({}, {})
        else:
            found = container.unpack(reader)
            item = trees.decode(found.manifest["content"], found.arrays, name) if found.manifest else found.arrays
    reader.finish()
    return item, found


def save(obj: Any, path: PathLike | IO[bytes], protocol: int = 4, **configs: Any) -> None:
    """Write a Tensor, a Program, a state dict, or any nest of lists, tuples and dicts of those and of plain values.

    `path` is a file name, whose folders are created and whose old file stays whole until the new one is, or a binary
    file object. Paddle can open a name that ends in .pdparams, .pdopt or .pdtensor. Any other file is safetensors,
    as all are with `safetensors=True`.
    """
    check_protocol(protocol, configs)
    is_safetensors = configs.pop("safetensors", False)
    configs.pop("use_binary_format", None)  # `load` gives the same tensor from either of Paddle's formats.
    check_options(configs)
    if isinstance(path, str | os.PathLike):
        name = disk.file_name(path)
        disk.write(name, packed(obj, for_paddle=name.endswith(paddle_view.SUFFIXES) and not is_safetensors))
    else:
        write = _stream(path, "write").write
        for piece in packed(obj):
            write(piece)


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
    Tensors if the object has no others. `keep_name_table` adds each key's parameter name to a state dict. The content
    tells the format, so `safetensors` is not needed. A file object is left after what was read.
    """
    check_options(configs, model_filename=None, params_filename=None)
    if isinstance(path, str | os.PathLike):
        name = disk.file_name(path)
        name += MODEL_WEIGHTS if not os.path.isfile(name) and os.path.isfile(name + MODEL_WEIGHTS) else ""
        with disk.opened(name) as file:
            item, _ = unpacked(file, name)
    else:
        item, _ = unpacked(_stream(path, "read"), str(getattr(path, "name", "the file object")))
    if keep_name_table and isinstance(item, dict):
        item[paddle_view.NAME_TABLE] = {key: part.name for key, part in item.items() if isinstance(part, Stored)}
    if return_numpy:
        return trees.converted(item, lambda leaf: leaf.array if isinstance(leaf, Stored) else leaf)
    if not trees.holds(item, Stored):
        item = trees.converted(item, _as_stored)
    return trees.converted(item, lambda leaf: leaf.tensor() if isinstance(leaf, Stored) else leaf)


def _as_stored(leaf: Any) -> Any:
    return Stored(as_tensor_data(leaf)) if isinstance(leaf, np.ndarray) and not trees.is_text(leaf) else leaf


def _stream(file: IO[bytes], method: str) -> IO[bytes]:
    if not hasattr(file, method):
        raise located(ArgumentError, f"path must be a file name or a binary file object, not {type(file).__name__}")
    return file
