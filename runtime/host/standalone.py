"""The entry points for C: open, run and close. A handle is the cells, and the C library stands in for Python."""

from __future__ import annotations

import enum
import itertools
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from graphc.graph.dtypes import DType
from graphc.graph.errors import CheckError, Location
from graphc.graph.sizes import Size
from graphc.graph.types import MAX_RANK, TensorType
from graphc.passes.plan.scalars import Role
from graphc.runtime.host.backend import Backend
from graphc.runtime.host.caller import Caller, Interface
from graphc.runtime.host.cells import Cells
from graphc.runtime.host.messages import c_string, write_message
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import BYTES, I32, I64, WORDS, Val

ALIGNMENT = 64
_TENSOR_WORDS = 2 + MAX_RANK  # Its elements' address, its rank and its shape.
_CALLBACKS = ("grow", "fail", "poll")


class Status(enum.IntEnum):
    OK = 0
    BAD_SHAPE = 1
    BAD_INDEX = 2
    BAD_VALUE = 3
    NO_MEMORY = 4
    BAD_WEIGHTS = 5
    BAD_PROCESSOR = 6


_STATUS_OF = {CheckError.SHAPE: Status.BAD_SHAPE, CheckError.INDEX: Status.BAD_INDEX}


class WeightsFile(NamedTuple):
    header: bytes
    size: int
    offsets: Mapping[tuple[Role, Any], int]  # Of each variable and each large constant.


class StandaloneBackend(Backend):
    """One whose code can bring along all that it needs."""

    @abstractmethod
    def emit_check(self, refuse: Callable[[str], None]) -> None:
        """Build code that any machine of the family can run, and that refuses one which lacks what the kernels use."""

    @abstractmethod
    def emit_start(self, cells: Cells, threads: Val, allocate: Callable[[Val], Val]) -> None:
        """Build code that fills the cells which `resource` would."""

    @abstractmethod
    def emit_stop(self, cells: Cells) -> None:
        """Build code that undoes that, also if it never ran."""


def _allocate(size: lir.ValLike) -> Val:
    address: Val = lir.call("aligned_alloc", BYTES, ALIGNMENT, (lir.lift(size) + ALIGNMENT) & -ALIGNMENT)
    return address.view(I64)


def _free(address: Val) -> None:
    lir.call("free", None, address.view(BYTES))


class CCaller(Caller):
    def __init__(
        self, name: str, backend: StandaloneBackend, weights: WeightsFile, locations: Sequence[Location]
    ) -> None:
        self.name, self.backend, self.weights, self.locations = name, backend, weights, locations
        self.exports = [f"{name}_{action}" for action in ("open", "run", "close")]
        self.interface: Interface

    def define_entry(self, module: lir.Module, cells: Cells, interface: Interface, run: Callable[[], None]) -> None:
        self.interface, (opening, running, closing) = interface, self.exports
        with module.function(running, [WORDS, WORDS, WORDS, BYTES], I32) as (cells.base, inputs, outputs, message):
            with cells.function("run"):
                run()
            with cells.function("take_feeds"):
                self.take_feeds(cells, interface)
            self._run(cells, inputs, outputs, message)
        with module.function("graphc_invoke", [I64, WORDS, I64], WORDS) as (callback, cells.base, _):
            self._answer(cells, callback)  # Its numbers are the first cells.
        with module.function(closing, [WORDS]) as (cells.base,):
            self._close(cells)
        with module.function("prepare", [WORDS, BYTES, I64, BYTES], I32) as (cells.base, path, threads, message):
            self._prepare(cells, path, threads, message)
        known = set(module.functions)
        with module.function(opening, [WORDS, BYTES, I32, BYTES], I32) as (handle, path, threads, message):
            self._open(len(cells.numbers), handle, path, threads.to(DType.int64), message)
        module.portable = module.functions.keys() - known | {closing}

    def make_fetch(self, cells: Cells, position: int, type: TensorType, size: Size, is_late: bool) -> Val:
        cells.reserve(region := f"fetch {position}", size)
        for axis, extent in enumerate(type.shape):
            cells.at("fetched size", position, axis)[0] = cells.size(extent)
        return cells.get("region", region)

    def before_long_work(self, cells: Cells) -> None:
        """There is no lock to release."""

    def feed(self, cells: Cells, position: int, name: str, type: TensorType) -> tuple[Val, Val]:
        tensor, is_empty = cells.get("inputs").view(WORDS) + position * _TENSOR_WORDS, lir.const(False, lir.BOOL)

        def refuse_if(condition: Val, *reason: str | Val) -> None:
            with lir.when(condition, rarely=True):
                self.refuse(cells, f"the input {name!r} has ", *reason)
                lir.give(0)

        refuse_if(tensor[1] != type.rank, "rank ", tensor[1], f", not {type.rank}")
        for axis in range(type.rank):
            refuse_if(tensor[2 + axis] < 0, "size ", tensor[2 + axis], f" on axis {axis}")
            is_empty |= tensor[2 + axis] == 0
        refuse_if((tensor[0] == 0) & ~is_empty, "no data")
        return tensor[0], tensor + 2

    def refuse(self, cells: Cells, *reason: str | Val) -> None:
        self._report(cells, Status.BAD_SHAPE, *reason)

    def _report(self, cells: Cells, status: Status, *parts: str | Val) -> None:
        cells.at("status")[0] = int(status)
        write_message(cells.get("message").view(BYTES), parts)

    def _run(self, cells: Cells, inputs: Val, outputs: Val, message: Val) -> None:
        cells.at("inputs")[0], cells.at("message")[0] = inputs.view(I64), message.view(I64)
        for function in ("take_feeds", "run"):
            with lir.when(lir.call(function, I64, cells.base) == 0):
                lir.give(cells.get("status").to(DType.int32))
        for position, (_, type) in enumerate(self.interface.plan.fetches):
            sizes = (cells.get("fetched size", position, axis) for axis in range(type.rank))
            for word, number in enumerate([cells.get("region", f"fetch {position}"), lir.lift(type.rank), *sizes]):
                outputs[position * _TENSOR_WORDS + word] = number
            for kind in ("region", "capacity"):  # The next run writes elsewhere, so that it can be fed this result.
                own, spare = cells.at(kind, f"fetch {position}"), cells.at(kind, f"last fetch {position}")
                own[0], spare[0] = spare[0], own[0]
        lir.give(int(Status.OK))

    def _answer(self, cells: Cells, callback: Val) -> None:
        with lir.when(callback == _CALLBACKS.index("grow")):
            capacity, size = cells.base[0], cells.base[1]
            for region in _regions(cells):
                with lir.when(capacity == cells.index("capacity", region)):
                    _free(cells.get("region", region))
                    cells.at("region", region)[0] = address = _allocate(size)
                    cells.base[capacity] = lir.select(address == 0, 0, size)
                    with lir.when(address != 0):
                        lir.give(cells.base)
            self._report(cells, Status.NO_MEMORY, "there is no memory for the tensors of these sizes")
            lir.give(0)
        with lir.when(callback == _CALLBACKS.index("fail")):
            for number, (error, text, origin, dtypes) in enumerate(self.interface.faults):
                culprits = [cells.base[1 + k].view(DType[dtype]) for k, dtype in enumerate(dtypes)]
                pieces = f"{self.locations[origin].call}: {text}".split("{}", len(culprits))
                with lir.when(cells.base[0] == number):
                    parts = [part for pair in zip(pieces, [*culprits, ""], strict=False) for part in pair]
                    self._report(cells, _STATUS_OF.get(error, Status.BAD_VALUE), *cast("list[str | Val]", parts))
            lir.give(0)
        lir.give(cells.base)

    def _close(self, cells: Cells) -> None:
        with lir.when(cells.base.view(I64) != 0):
            self.backend.emit_stop(cells)
            for region in (*_regions(cells), "weights"):
                _free(cells.get("region", region))
            _free(cells.base.view(I64))

    def _open(self, count: int, handle: Val, path: Val, threads: Val, message: Val) -> None:
        def refuse(reason: str) -> None:
            write_message(message, [reason], portable=True)
            lir.give(int(Status.BAD_PROCESSOR))

        handle[0] = 0
        self.backend.emit_check(refuse)
        base = lir.call("calloc", WORDS, count, 8)
        with lir.when(base.view(I64) == 0):
            write_message(message, ["there is no memory for the model"], portable=True)
            lir.give(int(Status.NO_MEMORY))
        status = lir.call("prepare", I32, base, path, threads, message)
        with lir.when(status != 0):
            lir.call(self.exports[2], None, base)
            lir.give(status)
        handle[0] = base.view(I64)
        lir.give(int(Status.OK))

    def _prepare(self, cells: Cells, path: Val, threads: Val, message: Val) -> None:
        def fail_if(condition: Val, status: Status, *reason: str | Val) -> None:
            with lir.when(condition):
                write_message(message, reason)
                lir.give(int(status))

        def allocate(size: lir.ValLike) -> Val:
            fail_if((address := _allocate(size)) == 0, Status.NO_MEMORY, "there is no memory for the model")
            return address

        header, size, offsets = self.weights
        kept = list(itertools.accumulate(cast("list[int]", cells.memory.kept.slots), initial=size))
        cells.at("region", "weights")[0] = memory = allocate(kept[-1] + 1)
        fail_if(path.view(I64) == 0, Status.BAD_WEIGHTS, "the path of the weights is null")
        file = lir.call("fopen", BYTES, path, c_string("rb"))
        fail_if(file.view(I64) == 0, Status.BAD_WEIGHTS, "cannot open ", path)
        length = lir.call("fread", I64, memory.view(BYTES), 1, size + 1, file)
        lir.call("fclose", I32, file)
        fail_if(length != size, Status.BAD_WEIGHTS, path, f" does not have the {size} bytes of this model's weights")
        difference = lir.call("memcmp", I32, memory.view(BYTES), lir.table(header, DType.uint8), len(header))
        fail_if(difference != 0, Status.BAD_WEIGHTS, path, " does not hold the weights that this code was built with")
        places: dict[Any, int] = {**offsets, **{("kept", slot): start for slot, start in enumerate(kept)}}
        placed = [number for key, cell in cells.numbers.items() if key in places for number in (cell, places[key])]
        table = lir.table(b"".join(number.to_bytes(8, "little") for number in placed), DType.int64)
        for pair in lir.loop(0, len(placed), 2):
            cells.base[table[pair]] = memory + table[pair + 1]
        for key in [key for key in cells.numbers if key[0] in ("stale", *_CALLBACKS)]:
            cells.at(*key)[0] = 1 if key[0] == "stale" else _CALLBACKS.index(str(key[0]))
        self.backend.emit_start(cells, threads, allocate)
        lir.give(int(Status.OK))


def _regions(cells: Cells) -> list[Hashable]:
    return [key[1] for key in cells.numbers if key[0] == "capacity"]
