"""ONNX's element types and stored tensors."""

from __future__ import annotations

from pathlib import Path

import onnx
from onnx import TensorProto

from graphc.files.disk import FileFormatError
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import UnsupportedError, located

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


def read_array(stored: TensorProto, folder: str | None) -> Array:
    """The elements of a tensor, which may lie in a file of the model's `folder`."""
    dtype = stored_dtype(stored)
    what = f"the tensor {stored.name!r}"
    if stored.data_location == TensorProto.EXTERNAL:
        if folder is None:
            raise FileFormatError(f"cannot read {what}: it is external data, so pass the model's path")
        what += " from external data"
        for location in (entry.value for entry in stored.external_data if entry.key == "location"):
            if not Path(folder, location).resolve().is_relative_to(Path(folder).resolve()):
                raise FileFormatError(f"cannot read {what}: {location!r} is outside the model's folder")
        stored = TensorProto.FromString(stored.SerializeToString())  # onnx leaves the data in the message it is given.
    try:
        return onnx.numpy_helper.to_array(stored, folder or "").astype(dtype.numpy, copy=False)
    except (ValueError, OSError, onnx.checker.ValidationError) as error:
        raise FileFormatError(f"cannot read {what}: {error}") from None
