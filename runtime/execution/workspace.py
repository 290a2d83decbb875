"""A workspace: the memory of one run at a time, and the Python functions that its native code calls back."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.graph.arrays import ALIGNMENT
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import CHECK_ERRORS, located
from graphc.graph.types import TensorType
from graphc.passes.plan.scalars import Role
from graphc.runtime.execution import collector
from graphc.runtime.execution.blocks import pooled_empty
from graphc.runtime.execution.prepared import Preparations
from graphc.tracing.device_arrays import address_of
from graphc.tracing.host_calls import call_host
from graphc.tracing.reference import check_message

if TYPE_CHECKING:
    from graphc.runtime.execution.executable import Code

_BYTE = np.dtype(np.uint8)
_LEAST_BORROWED = 256 << 10


class _Recycler:
    """Makes large fetches in the memory of earlier ones that the caller has dropped, which saves the page faults."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.blocks: list[tuple[Array, int]] = []

    def __call__(self, shape: tuple[int, ...]) -> Array:
        size = math.prod(shape) * self.dtype.itemsize + ALIGNMENT
        for block in self.blocks:
            # Only the tuple and this call refer to a free block: every view of it has it as its base.
            if sys.getrefcount(block[0]) == 2 and size <= len(block[0]) <= 2 * size:
                return np.ndarray(shape, self.dtype, *block)
        memory = np.empty(size, _BYTE)
        collector.note_buffer(size)
        self.blocks = [(memory, -memory.ctypes.data % ALIGNMENT), *self.blocks[:1]]
        return np.ndarray(shape, self.dtype, *self.blocks[0])


class Regions:
    def __init__(self, cells: Array, code: Code) -> None:
        numbers = {tuple(key): number for number, *key in code.plan["cells"]}
        self.address_cells = {n: numbers["region", key[1]] for key, n in numbers.items() if key[0] == "capacity"}
        self.cells, self.backend, self.fence = cells, code.backend, code.fence
        self.arrays: dict[int, Array] = {}
        self.shares_memory = code.shares_memory
        self.borrowed: list[int] = []  # The cells of those that go back to the pool after the run.

    def grow(self, request: tuple[int, int]) -> None:
        cell, size = request
        if size < 0:
            raise MemoryError("the run needs a tensor that is too large for any memory")
        self.cells[cell], had_memory = 0, self.arrays.pop(cell, None) is not None
        size += size // 4 if had_memory and not self.fence else 0  # What grew once tends to grow again.
        if self.shares_memory and size >= _LEAST_BORROWED:
            self.borrowed.append(cell)
            array = pooled_empty(_BYTE, (size,))
        else:
            array = self.backend.empty((size,), _BYTE, self.fence)
            collector.note_buffer(size)
        self.arrays[cell] = array
        self.cells[self.address_cells[cell]], self.cells[cell] = address_of(array), size

    def give_back(self) -> None:
        while self.borrowed:
            self.cells[cell := self.borrowed.pop()] = 0
            self.arrays.pop(cell, None)

    def free(self) -> None:
        self.borrowed += self.arrays
        self.give_back()


class Host:
    def __init__(self, cells: Array, code: Code) -> None:
        passed = sorted((details[0], number) for number, kind, *details in code.plan["cells"] if kind == "passed")
        self.cells, self.passed, self.calls = cells, [number for _, number in passed], code.plan["host calls"]

    def call(self, request: tuple[int]) -> None:
        """The function gets copies, since a traceback may keep them for longer than the run keeps its memory."""
        (attrs, described, count), numbers, places = self.calls[request[0]], map(self.cells.item, self.passed), []
        for dtype, rank in described:
            address, *shape = itertools.islice(numbers, 1 + rank)
            places.append((address, TensorType(DType[dtype], tuple(shape))))
        arrays = [np.empty(type.shape, type.dtype.numpy) for _, type in places[:count]]  # type: ignore[type-var]
        self.take([address for address, _ in places[:count]], arrays)
        results = self.results(arrays, attrs | {"types": [type for _, type in places[count:]]})
        for result, (address, _) in zip(results, places[count:], strict=True):
            self.give(address, result)

    def take(self, addresses: list[int], arrays: list[Array]) -> None:
        for array, address in zip(arrays, addresses, strict=True):
            ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def results(self, arrays: list[Array], attrs: dict[str, Any]) -> list[Array]:
        return call_host(*arrays, **attrs)

    def give(self, address: int, result: Array) -> None:
        ctypes.memmove(address, result.ctypes.data, result.nbytes)


def fail(faults: list[Any], locations: list[Any], report: tuple[int, ...]) -> None:
    error, message, origin, dtypes = faults[report[0]]
    culprits = [np.int64(bits).view(dtype).item() for bits, dtype in zip(report[1:], dtypes, strict=True)]
    raise located(CHECK_ERRORS[error], check_message(message, culprits), at=locations[origin])


def _poll(nothing: tuple[()]) -> None:
    """Entering any Python function runs the pending signal handlers."""


class Workspace:
    def __init__(self, code: Code) -> None:
        self.cells = np.zeros(code.plan["cell count"], np.int64)
        self.states: dict[str, int] = {}
        self.layout: object = None  # The VariableStore's, when the addresses of its arrays were taken.
        self.bound: list[Array] = []
        self.written: set[int] = set()  # The ids of those that a run writes to.
        self.exposed: set[int] = set()  # Of those that others may write to at any time, as through DLPack.
        self.preparations = Preparations(self.cells, code)
        self.changes = -1  # The count of the store's Watchers, when all those were last known to be fresh.
        self.given: list[weakref.ref[Array]] | None = None  # The weights that they are fresh for, without a store.
        self.held: list[object] = [code.pin]
        self.copies: dict[str, int] = {}  # Of timed code on a GPU: the nanoseconds that it has spent on each kind.
        regions = Regions(self.cells, code)
        self.borrowed, self.give_back, self.free = regions.borrowed, regions.give_back, regions.free
        objects = self.objects(code, regions)
        for number, kind, *details in code.plan["cells"]:
            if kind in objects:
                self.held.append(objects[kind](*details))
                self.cells[number] = id(self.held[-1])
            elif (resource := code.backend.resource(kind)) is not None:
                self.cells[number] = resource
            elif kind == Role.POOLED:
                self.cells[number] = address_of(code.pooled[details[0]])
            elif kind == Role.STATE:
                self.states[details[0]] = number
        self.call = code.bind(self.cells.ctypes.data)

    def objects(self, code: Code, regions: Regions) -> dict[str, Callable[..., object]]:
        """By the kind of a cell: what makes the object that it refers to, from the cell's details."""
        objects: dict[str, Callable[..., object]] = {
            "none": lambda: None,
            "ndarray": lambda: np.ndarray,
            "dtype": lambda name: DType[name].numpy,
            "empty": lambda position, name: functools.partial(np.empty, dtype=DType[name].numpy),
            "recycled": lambda position, name: _Recycler(DType[name].numpy),
            "grow": lambda: regions.grow,
            "fail": lambda: functools.partial(fail, code.plan["faults"], code.locations),
            "host": lambda: Host(self.cells, code).call,
            "poll": lambda: _poll,
            "prepared": lambda: self.preparations.park_sources,
        }
        if code.shares_memory:
            objects["recycled"] = lambda position, name: functools.partial(pooled_empty, DType[name].numpy)
        if code.fence:
            objects["empty"] = objects["recycled"] = lambda position, name: functools.partial(
                code.backend.empty, dtype=DType[name].numpy, fence=code.fence
            )
        return objects
