"""A workspace on a GPU: it sends what the generated code queues, and moves feeds, fetches and faults."""

from __future__ import annotations

import base64
import functools
import time
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from graphc.gpu.cards import Card
from graphc.graph.dtypes import Array, DType
from graphc.graph.nodes import OpKind
from graphc.passes.plan.scalars import Role
from graphc.runtime.cuda.sending import Kernels, Queue
from graphc.runtime.execution.workspace import Host, Regions, Workspace, fail
from graphc.tracing.device_arrays import DeviceArray, uploaded
from graphc.tracing.reference import REFERENCE
from graphc.tracing.tensor import Tensor

if TYPE_CHECKING:
    from graphc.runtime.execution.executable import Code

T = TypeVar("T")
TO_THE_CARD, FROM_THE_CARD = "copies to the card", "copies from the card"


class DeviceCode:
    """What the workspaces of one Executable share on the card."""

    def __init__(self, card: Card, plan: dict[str, Any]) -> None:
        self.card, self.kernels = card, Kernels(card, plan.get("ptx", ""), plan["kernels"])
        constants = np.frombuffer(base64.b64decode(plan["constants"]), np.uint8)
        self.constants = uploaded(card, constants) if constants.size else None

    def workspace(self, code: Code) -> Workspace:
        return DeviceWorkspace(code, self)


class _Run:
    """What the code calls back. Apart from the workspace, so that no cycle keeps a dropped one's memory."""

    def __init__(self, cells: Array, code: Code, device: DeviceCode) -> None:
        plan, card = code.plan, device.card
        self.cells, self.card, self.device, self.is_exact = cells, card, device, bool(code.fence)
        self.report = functools.partial(fail, plan["faults"], code.locations)
        self.culprits = [len(fault[3]) for fault in plan["faults"]]
        self.has_checks, self.downloads = plan["has checks"], code.downloads
        self.queue = Queue(
            card, device.kernels, plan["queue words"], has_products=plan["has products"], captures=not code.is_piece
        )
        self.answers = np.zeros(plan["record words"], np.int64)
        self.record = uploaded(card, self.answers) if self.answers.size else None
        self.may_be_faulted = False
        self.feeds = [(DType[name].numpy, rank) for name, rank in plan["feeds"]]
        given = [number for number, kind, *_ in plan["cells"] if kind == "given"]
        self.given = slice(min(given, default=0), max(given, default=-1) + 1)
        self.fetch_cells = {details[0]: number for number, kind, *details in plan["cells"] if kind == Role.FETCH}
        self.fetch_count, self.fetches = plan["fetch count"], list[Any]()
        self.held: list[object] = []  # Memory that commands in the queue may use.
        self.entry = code.bind(cells.ctypes.data)
        self.copies = Counter[str]()  # For a profile: the nanoseconds so far, each way.
        self.is_timed = any(kind == "timed" for _, kind, *_ in plan["cells"])

    def __call__(self, arrays: tuple[Any, ...]) -> list[Array] | None:
        self.queue.words[0], self.fetches = 0, [None] * self.fetch_count
        try:
            if (sizes := self._take(arrays)) is None:
                return None
            if self.may_be_faulted:
                self._clear_record()
            self.may_be_faulted = self.has_checks
            if self.entry(arrays) is None:
                return None
            self.queue.send(sizes)
            results = self._finish()
            self.may_be_faulted = False
            return results
        finally:
            self.held.clear()
            self.fetches = []

    def _take(self, arrays: tuple[Any, ...]) -> tuple[Any, ...] | None:
        words, shapes, card = list[int](), [], self.card
        for array, (dtype, rank) in zip(arrays, self.feeds, strict=True):
            if isinstance(array, Tensor):
                array = array.array
            if type(array) not in (DeviceArray, np.ndarray) or array.dtype != dtype or len(array.shape) != rank:
                return None
            is_here = type(array) is DeviceArray and array.card is card
            array = array.for_kernels() if is_here else self.copying(TO_THE_CARD, uploaded, card, array)
            self.held.append(array)
            words += (array.address, *array.shape)
            shapes.append(array.shape)
        self.cells[self.given] = words
        return tuple(shapes)

    def _clear_record(self) -> None:
        assert self.record is not None
        self.card.call("cuMemsetD8Async", self.record.address, 0, self.record.nbytes, self.card.stream)

    def _finish(self) -> list[Array]:
        if not self.downloads:
            if self.has_checks:
                self.download([], [])
            return self.fetches
        results = [np.empty(fetch.shape, fetch.dtype) for fetch in self.fetches]
        if results or self.has_checks:
            self.download([fetch.address for fetch in self.fetches], results)
        return results

    def download(self, addresses: list[int], arrays: list[Array]) -> None:
        """After all that is queued, and in the same wait as the record. Raises if a check has failed."""
        self.queue.send()
        if self.record is None:
            return self.copying(FROM_THE_CARD, self.card.download, addresses, arrays)
        self.copying(FROM_THE_CARD, self.card.download, [self.record.address, *addresses], [self.answers, *arrays])
        if number := self.answers.item(0):
            self.report((number - 1, *self.answers[1 : 1 + self.culprits[number - 1]].tolist()))

    def copying(self, way: str, copy: Callable[..., T], *arguments: Any) -> T:
        if not self.is_timed:
            return copy(*arguments)
        self.card.synchronize()
        began, result = time.perf_counter_ns(), copy(*arguments)
        self.card.synchronize()
        self.copies[way] += time.perf_counter_ns() - began
        return result

    def wait(self, nothing: tuple[()]) -> None:
        self.download([], [])

    def fail(self, report: tuple[int, ...]) -> None:
        """A check of the host's has failed, but one on the card may have come first."""
        if self.has_checks:
            self.download([], [])
        self.report(report)

    def new_fetch(self, position: int, dtype: DType, shape: tuple[int, ...]) -> None:
        fetch = self.fetches[position] = DeviceArray.empty(self.card, shape, dtype, exactly=self.is_exact)
        self.cells[self.fetch_cells[position]] = fetch.address

    def grow(self, regions: Regions, request: tuple[int, int]) -> None:
        self.queue.send()  # Its commands may use the old memory, which any thread may be given next.
        regions.grow(request)

    def timed(self, fields: tuple[int, ...]) -> None:
        """Send one step's commands between two events."""
        card, (spent, count, first, last) = self.card, fields
        events = [card.call("cuEventCreate", 0) for _ in range(2)]
        card.call("cuEventRecord", events[0], card.stream)
        self.queue.send()
        card.call("cuEventRecord", events[1], card.stream)
        card.call("cuEventSynchronize", events[1])
        nanoseconds = max(round(1e6 * card.call("cuEventElapsedTime", *events)), 1)
        for event in events:
            card.call("cuEventDestroy", event)
        ended = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        self.cells[[spent, count]] += nanoseconds, 1
        self.cells[[first, last]] = ended - nanoseconds, ended


class _DeviceHost(Host):
    def __init__(self, cells: Array, code: Code, run: _Run) -> None:
        super().__init__(cells, code)
        self.run = run

    def take(self, addresses: list[int], arrays: list[Array]) -> None:
        self.run.download(addresses, arrays)

    def results(self, arrays: list[Array], attrs: dict[str, Any]) -> list[Array]:
        if "attrs" not in attrs:
            return super().results(arrays, attrs)
        with np.errstate(all="ignore"):
            found = REFERENCE[OpKind.by_name[attrs["function"]]](*arrays, **attrs["attrs"])
        pairs = zip(found if isinstance(found, list) else [found], attrs["types"], strict=True)
        return [np.asarray(array, type.dtype.numpy, order="C") for array, type in pairs]

    def give(self, address: int, result: Array) -> None:
        self.run.copying(TO_THE_CARD, self.run.card.upload, address, result)


class DeviceWorkspace(Workspace):
    def __init__(self, code: Code, device: DeviceCode) -> None:
        self._device = device
        super().__init__(code)
        run = self._run
        words = {"queue": run.queue.address, "answers": run.answers.ctypes.data}
        words |= {"record": getattr(run.record, "address", 0), "constants": getattr(device.constants, "address", 0)}
        for number, kind, *_ in code.plan["cells"]:
            if kind in words:
                self.cells[number] = words[kind]
        self.copies = run.copies
        self.call = cast("Callable[[tuple[Any, ...]], list[Array] | None]", run)

    def objects(self, code: Code, regions: Regions) -> dict[str, Callable[..., object]]:
        run = self._run = _Run(self.cells, code, self._device)
        return super().objects(code, regions) | {
            "new fetch": lambda position, name: functools.partial(run.new_fetch, position, DType[name]),
            "grow": lambda: functools.partial(run.grow, regions),
            "fail": lambda: run.fail,
            "host": lambda: _DeviceHost(self.cells, code, run).call,
            "wait": lambda: run.wait,
            "send": lambda: lambda nothing: run.queue.send(),
            "timed": lambda: run.timed,
        }
