"""ONNX's element types and stored tensors."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import IO

import onnx
from onnx import TensorProto

from graphc.files import disk
from graphc.files.disk import FileFormatError
from graphc.files.sources import array_at
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import UnsupportedError, located
from graphc.onnx.skeleton import OWN_FILE

_DTYPES: dict[int, DType] = {TensorProto.FLOAT: DType.float32, TensorProto.DOUBLE: DType.float64} | {
    code: DType[name.lower()] for name, code in TensorProto.DataType.items() if name.lower() in DType.__members__
}
# A stored tensor of one of these types is read as 8-bit values.
FOUR_BIT: dict[int, DType] = {TensorProto.INT4: DType.int8, TensorProto.UINT4: DType.uint8}


def has_dtype(code: int) -> bool:
    return code in _DTYPES


def element_name(code: int) -> str:
    return TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else str(code)


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        raise located(UnsupportedError, f"the element type {element_name(code)} is not supported")
    return _DTYPES[code]


def code_of(dtype: DType) -> int:
    return next(code for code, known in _DTYPES.items() if known is dtype)


def stored_dtype(stored: TensorProto) -> DType:
    return FOUR_BIT.get(stored.data_type) or dtype_of(stored.data_type)


def read_array(stored: TensorProto, file: IO[bytes] | None) -> Array:
    """The elements of a tensor, which may still lie in the model's `file`, or in one beside it."""
    place, where = {entry.key: entry.value for entry in stored.external_data}, ""
    dtype = stored_dtype(stored)
    try:
        if file is not None and place.get("location") == OWN_FILE:
            return _array_in(file, place, stored)
        if stored.data_location != TensorProto.EXTERNAL:
            return onnx.numpy_helper.to_array(stored).astype(dtype.numpy, copy=False)
        where = " from external data"
        if file is None:
            raise ValueError("pass the model's path, beside which that lies")
        with disk.opened(external_file(file.name, place.get("location", ""))) as external:
            return _array_in(external, place, stored)
    except (ValueError, OSError) as error:
        raise FileFormatError(f"cannot read the tensor {stored.name!r}{where}: {error}") from None


def _array_in(file: IO[bytes], place: dict[str, str], stored: TensorProto) -> Array:
    dtype, shape, offset = stored_dtype(stored).numpy, tuple(stored.dims), int(place.get("offset", 0))
    size = (math.prod(shape) + 1) // 2 if stored.data_type in FOUR_BIT else math.prod(shape) * dtype.itemsize
    if int(place.get("length", 0)) not in (0, size):
        raise ValueError(f"its shape takes {size} bytes, but its length is {place['length']}")
    if stored.data_type not in FOUR_BIT:
        return array_at(file, offset, shape, dtype)
    packed = array_at(file, offset, (size,), dtype).tobytes()
    return read_array(TensorProto(dims=shape, data_type=stored.data_type, raw_data=packed), None)


def external_file(path: str, location: str) -> str:
    """The file that the model at `path` means by `location`, which must not lead out of the model's folder.

    If the model is a link, its data may be a link to where the model really lies, as in a hub's cache.
    """
    model = Path(path).absolute()
    folders = [model.parent]
    if model.is_symlink():
        target = (model.parent / model.readlink()).parent.resolve()
        folders += [target, Path(os.path.realpath(model)).parent]
        if target.name == "blobs":  # Hugging Face's may link on, into the blobs that all repositories share.
            folders.append(target.parent.parent / "blobs")
    file = Path(os.path.realpath(model.parent / location))
    is_named_inside = not os.path.isabs(location) and Path(os.path.normpath(location)).parts[:1] != (os.pardir,)
    if not is_named_inside or not any(file.is_relative_to(folder.resolve()) for folder in folders):
        raise ValueError(f"{location!r} is outside the model's folder")
    if not file.is_file():
        raise ValueError(f"there is no file {location!r} beside the model")
    return str(model.parent / location)  # Unresolved, so that the cache sees where the link leads next time.
