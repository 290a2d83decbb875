"""Calling SciPy's LAPACK and BLAS from compiled code, on each matrix of a batch."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from graphc.graph.dtypes import DType
from graphc.graph.errors import UnsupportedError
from graphc.graph.sizes import Size, ceil_div, max_size, product
from graphc.graph.types import TensorType
from graphc.passes.cpu.tuning import CACHE_LINE, CpuTuning
from graphc.runtime.cpu.extern.kernel import ExternKernel, StridedArray, Task
from graphc.runtime.loops.lir import Val, ValLike, call, lift, loop, maximum, minimum, scratch, table
from graphc.utils.threads import limit_blas, thread_count

_PREFIXES = {DType.float32: "s", DType.float64: "d", DType.complex64: "c", DType.complex128: "z"}
_BAND = 8  # Rows that are copied together, so that a transposing copy uses whole cache lines on both sides.


@functools.cache
def _capsules(library: str) -> Any:
    """The function table of `scipy.linalg.cython_<library>`, without the 0.2 s that importing its package takes."""
    import importlib.machinery
    import importlib.util

    import scipy

    name = f"scipy.linalg.cython_{library}"
    if name in sys.modules:
        return sys.modules[name].__pyx_capi__
    spec = importlib.machinery.PathFinder.find_spec(name, [os.path.join(path, "linalg") for path in scipy.__path__])
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.pop(name, None)  # Left there, it would not become an attribute of the package when that is imported.
    return module.__pyx_capi__


def address_of(symbol: str) -> int:
    library, _, name = symbol.partition("_")
    capsule = _capsules(library)[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    require_narrow_integers(name, (signature := get_name(capsule)).decode())
    _share_cores(library)
    return int(get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature))


def require_narrow_integers(name: str, signature: str) -> None:
    """SciPy can be built with 64-bit ones, which would read and write past those that compiled code passes."""
    if "int *" not in re.split(r"[(),] ?", signature):
        raise UnsupportedError(
            f"compiled code calls LAPACK with 32-bit integers, but this SciPy's {name} is {signature}; "
            "install a SciPy that was built without ILP64"
        )


@functools.cache
def _share_cores(library: str) -> None:
    """The pool waits while LAPACK uses threads of its own, which must be no more than the pool's."""
    limit_blas(thread_count(), numpys_too=False)


@dataclass(frozen=True)
class Matrix:
    """A strided matrix; a vector has one column. An element is a list: its real part, then any imaginary part."""

    dtype: DType
    address: Val
    rows: Val
    columns: Val
    row_stride: Val
    column_stride: Val

    @property
    def parts(self) -> int:
        return 1 + self.dtype.is_complex

    def at(self, row: ValLike, column: ValLike = 0) -> Val:
        offset = self.row_stride * row + self.column_stride * column
        return self.address.view(self.dtype.real) + offset * self.parts

    def __call__(self, row: ValLike, column: ValLike = 0) -> list[Val]:
        address = self.at(row, column)
        return [address[part] for part in range(self.parts)]

    def corner(self, row: ValLike, column: ValLike) -> Matrix:
        """The part from this element on."""
        return replace(self, address=self.at(row, column), rows=self.rows - row, columns=self.columns - column)

    def fill(self, element: Callable[[Val, Val], Sequence[ValLike]]) -> None:
        """Set each element to `element(row, column)`. A Matrix is such a function, so this also copies."""
        for first in loop(0, self.rows, _BAND):
            last = minimum(first + _BAND, self.rows)
            for column in loop(self.columns):
                for row in loop(first, last):
                    address = self.at(row, column)
                    for part, value in enumerate(element(row, column)):
                        address[part] = value


def _by_reference(arguments: Sequence[Matrix | ValLike | str]) -> list[Val]:
    """Fortran's form of arguments: a Matrix becomes its address and leading dimension, and an integer a pointer."""
    pointers = []
    for argument in arguments:
        if isinstance(argument, Matrix):
            pointers += _by_reference([argument.address, argument.column_stride])
        elif isinstance(argument, str):
            pointers.append(table(argument.encode(), DType.uint8))
        elif isinstance(argument, Val) and argument.type.is_pointer:
            pointers.append(argument)
        else:
            pointers.append(scratch(DType.int32, 1))
            pointers[-1][0] = minimum(lift(argument), 2**31 - 1).to(DType.int32)
    return pointers


def lapack(dtype: DType, name: str, *arguments: Matrix | ValLike | str) -> Val:
    """Call the LAPACK routine for `dtype`, with `info` appended. Returns whether it failed."""
    info = scratch(DType.int32, 1)
    call(f"lapack_{_PREFIXES[dtype]}{name}", None, *_by_reference(arguments), info)
    return info[0] != 0


def trsm(a: Matrix, b: Matrix, *, upper: bool, unit: bool = False) -> None:
    """Replace `b` by the solution of a triangular system. Unlike LAPACK's own solver, this takes a singular one."""
    one = scratch(a.dtype.real, 2)
    one[0], one[1] = 1, 0
    options = ("L", "U" if upper else "L", "N", "U" if unit else "N")
    call(f"blas_{_PREFIXES[a.dtype]}trsm", None, *_by_reference([*options, b.rows, b.columns, one, a, b]))


class Space(NamedTuple):
    """A column-major matrix, or a vector, in an ExternKernel's scratch memory."""

    dtype: DType
    rows: Size
    columns: Size = 1

    @property
    def leading_dimension(self) -> Size:
        """An odd number of cache lines, so that the elements of a row do not compete for one cache set."""
        line = CACHE_LINE // self.dtype.itemsize
        return (self.rows + line - 1) // (2 * line) * (2 * line) + line


def batch_offset(operand: StridedArray, batch_axes: int, index: Val) -> Val:
    """Where the element at a flat `index` of the leading axes starts."""
    offset = lift(0)
    for axis in reversed(range(1, batch_axes)):
        size = maximum(operand.shape[axis], 1) if operand.shape[axis].literal is None else operand.shape[axis]
        offset, index = offset + index % size * operand.strides[axis], index // size
    return offset + index * operand.strides[0] if batch_axes else offset


def _matrix(operand: StridedArray, dtype: DType, batch_axes: int, index: Val) -> Matrix:
    shape, strides = [*operand.shape[batch_axes:], lift(1)], [*operand.strides[batch_axes:], lift(0)]
    start = operand.address.view(dtype.real) + batch_offset(operand, batch_axes, index) * (1 + dtype.is_complex)
    return Matrix(dtype, start, shape[0], shape[1], strides[0], strides[1])


def per_matrix(
    tuning: CpuTuning,
    body: Callable[..., None],
    inputs: Sequence[TensorType],
    outputs: Sequence[TensorType],
    *spaces: Space,
) -> ExternKernel:
    """A ExternKernel that runs `body(*inputs, *outputs, *spaces)`, each a Matrix, for every index of the batch."""
    batch_axes = inputs[0].rank - 2
    count, sides = product(inputs[0].shape[:-2]), [size for type in inputs for size in type.shape[-2:]]
    work = sides[0] * sides[1] * (sides[0] + sides[-1]) + 256
    per_task = tuning.lapack_task_work // work + 1 if isinstance(work, int) else 1
    starts: list[Size] = [0]
    for space in spaces:
        starts.append(starts[-1] + space.leading_dimension * space.columns * space.dtype.itemsize)

    def task(job: Task) -> None:
        held = [
            Matrix(
                space.dtype,
                job.scratch + job.size(start),
                *map(job.size, (space.rows, space.columns, 1, space.leading_dimension)),
            )
            for space, start in zip(spaces, starts, strict=False)
        ]
        operands = list(zip([*job.inputs, *job.outputs], [*inputs, *outputs], strict=True))
        first = job.task * per_task
        for index in loop(first, minimum(first + per_task, job.size(count))):
            body(*(_matrix(operand, type.dtype, batch_axes, index) for operand, type in operands), *held)

    large = max_size(functools.reduce(max_size, sides) - tuning.threaded_order, 0)
    return ExternKernel(task, ceil_div(count, per_task), count * work, starts[-1], large)
