"""DLPack capsules of a card's memory.

NumPy makes and takes them, and so keeps their owners alive, under the pretence that the memory is the host's. Only the
capsule's device and dtype are rewritten. The arrays that NumPy holds for this must never be read.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from graphc.graph.dtypes import DType, as_dtype

HOST, CUDA = 1, 2
_UNSIGNED, _BFLOAT = 1, 4
_BEFORE_THE_TENSOR = {b"dltensor": 0, b"dltensor_versioned": 32}
_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Heading(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32),
        ("number", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class Foreign(NamedTuple):
    """Another library's elements, which last as long as `owner` does."""

    number: int
    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_writable: bool
    owner: object


class _Unread:
    """Holds an array out of the sight of whatever prints variables."""

    def __init__(self, array: object) -> None:
        self._keep = lambda: array


def _heading(capsule: Any) -> _Heading | None:
    start = _BEFORE_THE_TENSOR.get(name := _name(capsule))
    return None if start is None else _Heading.from_address(_pointer(capsule, name) + start)


def is_of_a_card(capsule: Any) -> bool:
    return (heading := _heading(capsule)) is not None and heading.device == CUDA


def exported(elements: Foreign, max_version: tuple[int, int] | None) -> Any:
    is_bfloat = elements.dtype is DType.bfloat16
    interface = {"shape": elements.shape, "strides": elements.strides, "data": (elements.address, False), "version": 3}
    interface["typestr"] = (DType.uint16 if is_bfloat else elements.dtype).numpy.str
    described = SimpleNamespace(__array_interface__=interface, owner=elements.owner)
    capsule = np.asarray(described).__dlpack__(max_version=max_version)
    heading = _heading(capsule)
    assert heading is not None
    heading.device, heading.number, heading.code = CUDA, elements.number, _BFLOAT if is_bfloat else heading.code
    return capsule


def imported(capsule: Any) -> Foreign:
    heading = _heading(capsule)
    assert heading is not None
    number, code, is_versioned = heading.number, heading.code, _name(capsule) != b"dltensor"
    heading.device, heading.number, heading.code = HOST, 0, _UNSIGNED if code == _BFLOAT else code
    try:
        array = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **options: capsule))
    finally:
        heading.device, heading.number, heading.code = CUDA, number, code
    dtype = DType.bfloat16 if code == _BFLOAT else as_dtype(array.dtype)
    is_writable = bool(array.flags.writeable) or not is_versioned  # The older kind cannot say that it is not.
    return Foreign(number, array.ctypes.data, dtype, array.shape, array.strides, is_writable, _Unread(array))
