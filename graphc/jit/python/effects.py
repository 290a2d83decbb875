"""The statements that do after a run what the function did to the things outside it, and that build its result."""

from __future__ import annotations

import itertools
import math
import types
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.framework.buffers import replace_buffer
from graphc.graph import primitives as prim
from graphc.graph.sizes import Size
from graphc.jit.python import calls, sequences, text
from graphc.jit.python.doubts import Maybe, Rows, resolved
from graphc.jit.python.guards import ABSENT
from graphc.jit.python.journal import CONTAINERS, base_of, content_of, refill
from graphc.jit.python.numbers import Number
from graphc.jit.python.outside import Shadow, is_fixed, is_value
from graphc.jit.python.tracer import refuse, tracer
from graphc.tracing import aliases, core, staging
from graphc.tracing.bind import apply, read, rebind
from graphc.tracing.layouts import Layout
from graphc.tracing.mode import using
from graphc.tracing.tensor import Tensor


class Effects:
    def __init__(self) -> None:
        self.outputs: list[Tensor] = []
        self._lines: list[str] = []
        self._names: dict[int, tuple[str, object]] = {}
        self._tensors: dict[Tensor, str] = {}

    def statements(self, result: object) -> list[str]:
        for code, value in tracer.later:
            self._lines.append(code.format(self._name(value)))
        for shadow in list(tracer.outside.shadows.values()):
            if shadow.is_changed:
                self._write_back(shadow)
        returned = self._name(result)
        return [*self._tensor_writes(), *self._tensor_definitions(), *self._lines, f"return {returned}"]

    def _call(self, function: object, *arguments: str) -> str:
        return f"{tracer.guards.constant(function)}({', '.join(arguments)})"

    def _output(self, x: Tensor) -> str:
        with using(grad_enabled=True):
            self.outputs.append(apply(prim.identity, x))
        return f"results[{len(self.outputs) - 1}]"

    def _define(self, thing: object, expression: str | None) -> str:
        name = f"r{len(self._names)}"
        self._names[id(thing)] = name, thing
        self._lines += [] if expression is None else [f"{name} = {expression}"]
        return name

    def _name(self, thing: Any) -> str:
        """An expression for what it is in a later call."""
        thing, guards = resolved(thing), tracer.guards
        if id(thing) in self._names:
            return self._names[id(thing)][0]
        if id(thing) in tracer.outside.sources:
            given = tracer.inputs.by_handle.get(thing) if isinstance(thing, Tensor) else None
            return given.source.name if given else tracer.outside.sources[id(thing)].name
        if is_value(thing) or is_fixed(thing):
            return guards.constant(thing)
        if isinstance(thing, Tensor):
            return self._tensors.setdefault(thing, self._define(thing, None))
        if isinstance(thing, Number):
            return (
                thing.source.name if thing.is_known else self._define(thing, f"{self._output(thing.tensor())}.item()")
            )
        if isinstance(thing, text.Text):
            parts = [
                guards.constant(x) if isinstance(x, str) else self._call(text.shown, *map(self._name, x))
                for x in thing.parts
            ]
            return f"''.join([{', '.join(parts)}])"
        if isinstance(thing, sequences.Counted):
            return self._name(thing.settled())
        if isinstance(thing, tuple):
            items = f"({self._listed(thing)})"
            return items if type(thing) is tuple else self._call(tuple.__new__, guards.constant(type(thing)), items)
        if isinstance(thing, slice):
            return f"slice({self._listed([thing.start, thing.stop, thing.step])})"
        if isinstance(thing, types.MethodType):
            return self._call(types.MethodType, self._name(thing.__func__), self._name(thing.__self__))
        if type(thing) is np.ndarray and not thing.dtype.hasobject:
            return self._define(thing, f"{guards.constant(thing)}.copy()")
        return self._rebuilt(thing)

    def _listed(self, items: Sequence[Any]) -> str:
        return "".join(f"{self._expanded(item) if type(item) is Rows else self._name(item)}, " for item in items)

    def _expanded(self, rows: Rows) -> str:
        whole = self._output(resolved(rows).tensor)
        if rows.lengths is not None:
            return f"*{self._call(_cut, whole, self._output(rows.lengths))}"
        return f"*{self._call(_unstacked, whole)}" if rows.kind is Tensor else f"*{whole}.tolist()"

    def _rebuilt(self, thing: Any) -> str:
        kind, constant = type(thing), tracer.guards.constant
        base = calls.plain_base(kind)
        if base is None or any(vars(owner).get("__slots__") for owner in kind.__mro__):
            refuse(f"a {kind.__name__} that it has made outlives the call")
        name = self._define(thing, self._call(base.__new__, constant(kind)))
        if base in (deque, defaultdict):
            first = self._listed([(), thing.maxlen] if base is deque else [thing.default_factory])
            self._lines.append(self._call(base.__init__, name, first))
        if base in CONTAINERS:
            self._refill(name, thing, {})
        if kind.__dictoffset__:
            self._refill(f"object.__getattribute__({name}, '__dict__')", object.__getattribute__(thing, "__dict__"), {})
        return name

    def _refill(self, name: str, holder: Any, first: Any, shadow: Shadow | None = None) -> None:
        content = content_of(holder)
        if isinstance(holder, dict):
            places = {key: position for position, key in enumerate(first)}
            in_order = itertools.takewhile(
                lambda pair: pair[0] < pair[1] < math.inf,
                itertools.pairwise([-1, *(places.get(key, math.inf) for key in content)]),
            )
            staying = set(list(content)[: len(list(in_order))])
            for key in first:
                item = content[key] if key in staying else ABSENT
                if item is ABSENT or type(item) is Maybe:
                    condition = "" if item is ABSENT else f"if {self._name(item.is_absent)}: "
                    self._lines.append(condition + self._call(base_of(holder).__delitem__, name, self._name(key)))
            for key, item in content.items():
                if key not in staying or item is not first[key]:
                    self._set_entry(name, holder, key, item, shadow)
        elif isinstance(holder, types.CellType):
            self._lines.append(self._call(refill, name, "ABSENT" if content is ABSENT else self._name(content)))
        else:
            self._lines.append(self._call(refill, name, f"[{self._listed(content)}]"))

    def _set_entry(self, name: str, holder: Any, key: object, item: Any, shadow: Shadow | None) -> None:
        condition = f"if not {self._name(item.is_absent)}: " if type(item) is Maybe else ""
        index, value = self._name(key), self._name(item.value if type(item) is Maybe else item)
        if isinstance(holder, set):
            self._lines.append(condition + self._call(set.add, name, index))
            return
        if shadow is not None and shadow.owner is not None:
            self._lines.append(
                condition + self._call(type.__setattr__, tracer.guards.constant(shadow.owner), index, value)
            )
            return
        if shadow is not None and shadow.source.path.endswith("._buffers") and value != tracer.guards.constant(None):
            value = self._call(replace_buffer, f"{name}.get({index})", value)
        self._lines.append(condition + self._call(base_of(holder).__setitem__, name, index, value))

    def _write_back(self, shadow: Shadow) -> None:
        name, holder = shadow.source.name, shadow.stand_in
        if shadow.is_open:
            self._refill(name, holder, shadow.first, shadow)
        for key, item in shadow.writes.items():
            self._set_entry(name, holder, key, item, shadow)
        if shadow.tail:
            self._lines.append(self._call(base_of(holder).extend, name, f"[{self._listed(shadow.tail)}]"))

    def _tensor_writes(self) -> list[str]:
        lines, untracked = [], []
        for handle, given in list(tracer.inputs.by_handle.items()):
            name, stop = given.source.name, read(handle).stop_gradient
            if given.is_tracked:
                lines.append(self._call(_write_tracked, name, self._output(tracer.sharing.unstopped(handle))))
            elif given.is_written:
                untracked.append(f"{name}: {self._output(core.detach(handle))}")
            if stop != (given.first.stop_gradient and not given.is_tracked):
                lines.append(f"{name}.stop_gradient = {stop}")
        return [self._call(staging.assign_all, f"{{{', '.join(untracked)}}}")] * bool(untracked) + lines

    def _tensor_definitions(self) -> list[str]:
        """Tensors that share their elements in the trace do so afterwards too."""
        sharing, lines, roots = tracer.sharing, [], dict[Tensor, str]()
        counts = Counter(map(sharing.root, self._tensors))
        for x, name in self._tensors.items():
            root, layout = sharing.root(x), sharing.layout(x)
            given, is_stopped = tracer.inputs.by_handle.get(root), read(x).stop_gradient
            if not is_stopped and x not in sharing.views and sharing.is_leaf(x):
                refuse("a leaf that it has made outlives the call, and would get no gradient")
            is_shared = given is not None or counts[root] > 1
            if given is not None and not given.is_packed:
                refuse(f"a view of {given.source.path}, which is not contiguous, outlives the call")
            if not is_shared or layout is None or not all(map(tracer.inputs.knows, _sizes(layout))):
                lines.append(f"{name} = {self._output(x)}")
                continue
            whole = roots[root] = roots.get(root) or (given.source.name if given else self._output(root))
            is_apart = sharing.root(x, of_history=True) is not root or is_stopped
            if is_apart and not is_stopped:
                refuse("a view with a history of its own outlives the call")
            shape, strides = (f"({''.join(f'{tracer.inputs.expression(n)}, ' for n in part)})" for part in layout[1:3])
            place = self._call(
                Layout, tracer.guards.constant(layout.dtype), shape, strides, tracer.inputs.expression(layout.offset)
            )
            lines.append(f"{name} = {whole if x is root else self._call(aliases.view_at, whole, place, str(is_apart))}")
        return lines


def _sizes(layout: Layout) -> list[Size]:
    return [*layout.shape, *layout.strides, layout.offset]


def _unstacked(rows: Tensor) -> list[Tensor]:
    with using(grad_enabled=True):
        return list(rows.unstack())


def _cut(whole: Tensor, lengths: Tensor) -> list[Tensor]:
    with using(grad_enabled=True):
        return list(whole.split(lengths.tolist())) if lengths.shape[0] else []


def _write_tracked(x: Tensor, new: Tensor) -> None:
    with using(grad_enabled=True):
        rebind(x, new)


def require_apart() -> None:
    """A write to one input must not show in another, and a reshape must be a view of one just as it was."""
    every, guards = list(tracer.inputs.by_handle.values()), tracer.guards
    for given in every if tracer.sharing.written_at else ():
        if given.is_reshaped:
            given.is_packed  # noqa: B018 (It adds the guard.)
    written = [given.source.name for given in every if given.is_written]
    if written and len(every) > 1:
        listed = (f"({', '.join(names)},)" for names in (written, [given.source.name for given in every]))
        if guards.settle(
            f"{guards.constant(aliases.overlap)}({', '.join(listed)})", "which tensors share their elements"
        ):
            refuse("it writes to a tensor that shares its elements with another that it uses")
