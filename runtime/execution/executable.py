"""Compiled code, linked into this process, and the runs that it makes on a VariableStore."""

from __future__ import annotations

import contextlib
import ctypes
import operator
import weakref
from collections.abc import Callable, Mapping
from typing import Any, cast

from graphc.graph.dtypes import Array
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.graph.forking import COMPILING, new_lock
from graphc.graph.sizes import Atom
from graphc.graph.types import TensorType
from graphc.passes.program.extract import Inputs, Source
from graphc.runtime import jit
from graphc.runtime.compiler import compile_source
from graphc.runtime.execution import collector
from graphc.runtime.execution.prepared import GivenWeights, Pending
from graphc.runtime.execution.store import STARTUP_HINTS, Variables, VariableStore
from graphc.runtime.execution.workspace import Workspace
from graphc.runtime.host.python_calls import ENTRY
from graphc.runtime.options import Options
from graphc.tracing.device_arrays import address_of, card_of, empty_on, moved_to
from graphc.tracing.tensor import Tensor
from graphc.utils.signals import collector_paused

_LARGE_MODEL = 16 << 20
_METH_O = 8
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class Code:
    """What the workspaces of one Executable share."""

    def __init__(self, source: Source, options: Options, sample: Mapping[Atom, int] | None) -> None:
        if not options.is_piece:  # Those are many and small, and a collection visits the whole heap.
            collector.collect_if_due()
        collector.note_buffer(sum(array.nbytes for array in source.pooled))
        weights = [type.numel * type.dtype.itemsize for type in Inputs.of(source.program).reads.values()]
        is_large = not options.is_piece and cast(int, sum(weights)) >= _LARGE_MODEL
        if is_large:
            collector.trim()
        with COMPILING, collector_paused():
            entry = compile_source(source, options, sample)
        library = jit.link(entry.code, entry.plan["imports"], [ENTRY], entry.plan["objects"])
        if is_large:
            collector.trim()
        self.plan, self.pooled, self.locations, self.fence = entry.plan, source.pooled, source.locations, options.fence
        self.backend, self.shares_memory = options.backend, options.is_piece and not options.fence
        if self.fence:
            self.pooled = [self.backend.fenced_copy(array, self.fence) for array in self.pooled]
        self.downloads, self.is_piece, self.card = options.downloads, options.is_piece, self.backend.card
        self.new_workspace: Callable[[Code], Workspace] = Workspace
        if self.card is not None:
            from graphc.runtime.execution.device_workspace import DeviceCode

            self.new_workspace, self.shares_memory = DeviceCode(self.card, self.plan).workspace, False
            self.pooled = [moved_to(self.card, array) for array in self.pooled]
        self.definition = _MethodDef(b"graphc_entry", library[ENTRY], _METH_O, None)
        self.pin = (library, self.definition, self.pooled)

    def bind(self, cells: int) -> Callable[[tuple[Any, ...]], list[Array] | None]:
        """The entry point as a built-in function. It holds `pin`, since it needs its definition until it is freed."""
        return _new_function(ctypes.addressof(self.definition), cells, id(self.pin))  # type: ignore[no-any-return]


class Executable:
    """Immutable, and safe to run from many threads: each run borrows a workspace."""

    def __init__(
        self,
        source: Source,
        options: Options,
        sample: Mapping[Atom, int] | None = None,
        variables: Mapping[str, Tensor] | None = None,
    ) -> None:
        """Without `variables`, a store has each under the name that the graph gives it."""
        self.code = Code(source, options, sample)
        self.inputs = Inputs.of(source.program).only(*self.code.plan["inputs"])
        self.reads = self.inputs.reads
        self.writes = {name: value.type for name, value in source.program.updates.items()}
        self.variables = {name: x for name, x in (variables or {}).items() if name in self.reads or name in self.writes}
        self.is_bare = not (self.reads or self.writes or self.code.plan["recipes"])
        self.idle: list[Workspace] = []

    def run(self, arrays: tuple[Any, ...], store: Variables) -> list[Array] | None:
        """One native call. Returns None, having done nothing, if the arrays are not what the code expects."""
        try:
            workspace = self.idle.pop()
        except IndexError:
            workspace = self.code.new_workspace(self.code)
        try:
            if self.is_bare:
                return workspace.call(arrays)
            if isinstance(store, GivenWeights) or not (self.reads or self.writes):
                return self._run_with(workspace, arrays, store if isinstance(store, GivenWeights) else {})
            if not self.writes:
                return self._reading_run(workspace, arrays, store)
            with store.lock:
                if store.readers:
                    store.wait_for_readers()
                if store.lent:
                    store.recall(store.lent)
                if store.supplied:
                    store.forget_supplied(self.writes)
                if workspace.layout is not store.layout:
                    return self._first_run(workspace, arrays, store)
                watchers = store.watchers
                if watchers.by_source:
                    watchers.changing(workspace.written)
                if workspace.changes != watchers.changes:
                    return self._preparing_run(workspace, arrays, store)
                return workspace.call(arrays)
        finally:
            self.idle.append(workspace)

    def shrink(self) -> None:
        """Free the working memory of the workspaces that no run has borrowed. What they prepared stays."""
        taken: list[Workspace] = []
        try:
            with contextlib.suppress(IndexError):
                while True:
                    taken.append(self.idle.pop())
                    taken[-1].free()
        finally:
            self.idle += taken

    def _reading_run(self, workspace: Workspace, arrays: tuple[Any, ...], store: VariableStore) -> list[Array] | None:
        reading = new_lock()
        try:
            with reading:
                with store.lock:
                    if workspace.layout is not store.layout:
                        self._bind(workspace, store, self._keys(store), {})
                        workspace.layout = store.layout
                    if workspace.changes != store.watchers.changes and self._request(workspace, store):
                        return self._preparing_run(workspace, arrays, store)
                    store.readers.add(reading)
                return workspace.call(arrays)
        finally:
            store.readers.discard(reading)

    def _request(self, workspace: Workspace, store: VariableStore) -> Pending:
        store.watchers.changing(workspace.exposed)
        pending = workspace.preparations.request(workspace.exposed)
        store.watchers.watch(pending)
        workspace.changes = -1 if pending else store.watchers.changes
        return pending

    def _preparing_run(self, workspace: Workspace, arrays: tuple[Any, ...], store: VariableStore) -> list[Array] | None:
        """Under the store's lock, so that no other run sees half of what this one prepares."""
        pending = self._request(workspace, store)
        try:
            return workspace.call(arrays)
        finally:
            workspace.preparations.settle(pending)

    def _run_with(
        self, workspace: Workspace, arrays: tuple[Any, ...], given: Mapping[str, Array]
    ) -> list[Array] | None:
        weights, preparations = [given[name] for name in workspace.states], workspace.preparations
        if workspace.given is not None and all(map(operator.is_, map(operator.call, workspace.given), weights)):
            return workspace.call(arrays)
        workspace.given = None
        for cell, weight in zip(workspace.states.values(), weights, strict=True):
            workspace.cells[cell] = address_of(weight)
        preparations.bind(given, GivenWeights.registry, are_fixed=True)
        pending = preparations.request()
        results = workspace.call(arrays)
        if preparations.settle(pending):
            GivenWeights.registry.update({made.key: made for _, made, _ in pending})
            # If another thread made the same meanwhile, the next call takes whichever was registered last.
            workspace.given = None if pending else list(map(weakref.ref, weights))
        return results

    def _first_run(self, workspace: Workspace, arrays: tuple[Any, ...], store: VariableStore) -> list[Array] | None:
        """A run that may create variables. They appear in the VariableStore only if it succeeds."""
        keys = self._keys(store)
        store.recall(store.lent)
        fresh = {
            key: empty_on(self.code.card, type.shape, type.dtype.numpy)  # type: ignore[arg-type]
            for name, type in self.writes.items()
            if name not in self.reads
            and ((key := keys[name]) not in store.arrays or TensorType.of(store.arrays[key]) != type)
        }
        self._bind(workspace, store, keys, fresh)
        store.replacing(fresh)
        store.watchers.changing(workspace.written)
        pending = self._request(workspace, store)
        returned: list[list[Array] | None] = []
        try:
            returned.extend(map(workspace.call, [arrays]))  # An interrupt right after the call finds its result here.
        finally:
            if returned and returned[0] is not None:
                workspace.layout = store.layout
                store.arrays.update(fresh)
            workspace.preparations.settle(pending)
        return returned[0]

    def _keys(self, store: VariableStore) -> dict[str, str]:
        return {name: name for name in (*self.reads, *self.writes)} | store.guests.keys(self.variables, self.writes)

    def _bind(self, workspace: Workspace, store: VariableStore, keys: dict[str, str], fresh: dict[str, Array]) -> None:
        for key in keys.values():
            if key in store.arrays and key not in fresh and card_of(store.arrays[key]) is not self.code.card:
                store.move(key, self.code.card)
        held = store.arrays | fresh
        arrays = {name: held[key] for name, key in keys.items() if key in held}
        for name, type in self.reads.items():
            if name not in arrays:
                raise located(ArgumentError, f"the Scope has no variable {name!r}", *STARTUP_HINTS)
            if TensorType.of(arrays[name]) != type:
                raise located(
                    ShapeError, f"{name!r} is {TensorType.of(arrays[name])} in the Scope, but {type} in the Program"
                )
        workspace.layout, workspace.bound = None, [arrays[name] for name in workspace.states]
        exposed = (name for name, key in keys.items() if getattr(store.shared(key), "is_exposed", False))
        workspace.exposed, workspace.written = (
            {id(arrays[name]) for name in names} for names in (exposed, self.writes)
        )
        for cell, array in zip(workspace.states.values(), workspace.bound, strict=True):
            workspace.cells[cell] = address_of(array)
        workspace.changes = -1
        workspace.preparations.bind(arrays, store.watchers.registry)
