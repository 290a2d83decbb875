"""A function of arrays as native code."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphc.eager.jobs import Job, Run, taker
from graphc.eager.orders import Order
from graphc.eager.patterns import Pattern
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.graph import Graph
from graphc.graph.sizes import atoms_of, symbol_near
from graphc.graph.types import TensorType
from graphc.passes.program.extract import extract
from graphc.runtime.execution.executable import Executable
from graphc.runtime.execution.workspace import Workspace
from graphc.runtime.options import Options
from graphc.tracing import core
from graphc.tracing.bind import apply, on_numpy, read, recording
from graphc.tracing.device_arrays import DeviceArray
from graphc.tracing.mode import using
from graphc.tracing.placement import sent_to
from graphc.tracing.replay import CALLER
from graphc.tracing.tensor import Tensor

_SIZES = "sizes"  # An empty feed, whose shape gives the symbols their values.
_MOST_PACKED_BYTES = 1 << 30

# By a kernel's id and that of a weight's array, for as long as that lives: its bytes, and a workspace that packed it.
_packed: dict[tuple[int, int], tuple[int, object, list[Workspace]]] = {}


class Kernel:
    def __init__(self, job: Job, pattern: Pattern) -> None:
        self.pattern = pattern
        self._orders, self._weight = list[Order](), job.weight if job.keeps_weight else None
        with on_numpy():
            program = Graph()
            with recording(program), using(grad_enabled=False, group=0, location=CALLER):
                symbols = [symbol_near(f"n{k}", size) for k, size in enumerate(pattern.typical)]
                apply(prim.data, name=_SIZES, type=TensorType(DType.bool, (0, *symbols)))
                results, self.notes = job.record(pattern.sizes(symbols), self._declare)
                fetches = [read(apply(prim.identity, core.transpose(y, order.axes))) for y, order in results]
            options = replace(Options.from_environment(card=job.card), is_piece=True)
            values = pattern.match(job.sizes) if job.was_refused else None  # The code assumes what holds for these.
            sample = {a: n for size, n in zip(symbols, values, strict=True) for a in atoms_of(size)} if values else None
            executable = Executable(extract(program, fetches, {}), options, sample)
        self._code, self._idle = executable.code, list[Workspace]()
        names = [name for name, _ in executable.inputs.feeds]
        self._takes_sizes = _SIZES in names
        fed = [int(name) for name in names if name != _SIZES]
        self._take = taker(fed)
        self._arranged = [
            (k, order) for k, order in enumerate(map(self._orders.__getitem__, fed)) if not order.is_plain
        ]
        self._weight = self._weight if executable.reads else None
        self._restored = [(k, order.inverse) for k, (_, order) in enumerate(results) if not order.is_plain]

    def _declare(self, type: TensorType, order: Order) -> Tensor:
        """The next array of a call. A weight is state to the compiler, which then packs it apart from the run."""
        stored = tuple(1 if axis in order.repeated else type.shape[axis] for axis in order.axes)
        source = prim.state if len(self._orders) == self._weight else prim.data
        x = apply(source, name=str(len(self._orders)), type=TensorType(type.dtype, stored))
        self._orders.append(order)
        return core.broadcast(core.transpose(x, order.inverse), type.shape)

    def bound(self, symbols: Sequence[int]) -> Run:
        """For one value of each symbol."""
        sizes = np.empty((0, *symbols), bool) if self._takes_sizes else None
        return functools.partial(self._run_fenced if self._code.fence else self._run, sizes)

    def _run(self, sizes: Array | None, arrays: Sequence[Any]) -> list[Array] | None:
        feeds: Any = self._take(arrays)
        if card := self._code.card:
            feeds = [sent_to(card, array) for array in feeds]
        if self._arranged:
            feeds = list(feeds)
            for position, order in self._arranged:
                feeds[position] = order.stored(feeds[position])
        feeds = tuple(feeds) if sizes is None else (sizes, *feeds)
        weight = None if self._weight is None else arrays[self._weight]
        idle = self._idle if weight is None else self._workspaces_for(weight)
        try:
            workspace = idle.pop()
        except IndexError:
            workspace = self._workspace_with(weight)
        results = workspace.call(feeds)
        if results is None:
            results = workspace.call(tuple(map(self._conformed, feeds)))
        if card:
            workspace.free()
        elif workspace.borrowed:
            workspace.give_back()
        idle.append(workspace)
        if results:
            for position, axes in self._restored:
                results[position] = results[position].transpose(axes)
        return results

    def _run_fenced(self, sizes: Array | None, arrays: Sequence[Any]) -> list[Array] | None:
        return self._run(sizes, [x if x is None else self._fenced(x, position) for position, x in enumerate(arrays)])

    def _fenced(self, array: Array, position: int) -> Array:
        order = self._orders[position]
        copy = self._code.backend.fenced_copy(order.stored(array), self._code.fence)
        return copy.transpose(order.inverse)

    def _conformed(self, array: Array) -> Array:
        if isinstance(array, DeviceArray) and array.card is self._code.card:
            return array
        return np.require(array, array.dtype.type, ["C", "A", "E"])

    def _workspaces_for(self, weight: Array) -> list[Workspace]:
        """An eager array never changes, so what was packed of it holds for as long as it lives."""
        key = (id(self), id(weight))
        if key not in _packed:
            if weight.nbytes + sum(size for size, _, _ in list(_packed.values())) > _MOST_PACKED_BYTES:
                return []
            forget = functools.partial(_packed.pop, key)
            _packed[key] = (weight.nbytes, (weakref.ref(weight, forget), weakref.ref(self, forget)), [])
        return _packed[key][2]

    def _workspace_with(self, weight: Any) -> Workspace:
        workspace = self._code.new_workspace(self._code)
        for cell in workspace.states.values():
            workspace.cells[cell] = weight.ctypes.data
        workspace.preparations.bind(dict.fromkeys(workspace.states, weight), None)
        workspace.preparations.request()
        return workspace
