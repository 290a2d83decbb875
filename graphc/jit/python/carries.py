"""Recording a loop's body. What it changes is found by tracing it, again and again, until it changes nothing new."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from types import CellType
from typing import Any, Self

from graphc.graph import edit
from graphc.graph.dtypes import DType
from graphc.graph.liveness import defined_symbols
from graphc.graph.nodes import Block, Value
from graphc.graph.sizes import Size
from graphc.graph.types import symbols_in
from graphc.jit.python import merging, numbers, rows
from graphc.jit.python.doubts import Rows, Unknown
from graphc.jit.python.guards import ABSENT
from graphc.jit.python.journal import content_of, refill
from graphc.jit.python.statements import RESULT
from graphc.jit.python.tracer import refuse, tracer
from graphc.ops.manipulation.positions import true_positions
from graphc.tracing import control_flow, core
from graphc.tracing.bind import current_frame, read, snapshot
from graphc.tracing.mode import mode, using
from graphc.tracing.recorder import Frame
from graphc.tracing.tensor import Tensor

_MOST_PASSES = 12
Tensors = list[Tensor]


@dataclass
class _Form:
    """How the carries make up the state of one step."""

    builds: dict[int, tuple[Any, merging.Build]] = field(
        default_factory=dict
    )  # By the id of the cell or the container.
    examples: Tensors = field(default_factory=list)  # Only their types count.
    stops: list[bool] = field(default_factory=list)
    appended: dict[int, tuple[list[Any], Rows]] = field(default_factory=dict)  # Lists that a scan's results extend.
    lifted: set[Tensor] = field(default_factory=set)  # Written in place, with what needs a gradient.


class _Wider(BaseException):
    """The form was not wide enough."""


def _frame() -> Frame:
    frame = current_frame()
    assert frame is not None
    return frame


class Recording:
    def __init__(self, step: Callable[[], None], state: dict[str, Any], key: Hashable) -> None:
        self._step, self._state, self._key = step, state, key
        self._form, self._grad_enabled, self._scans = _Form(), mode.grad_enabled, False
        self._before_writes: dict[Tensor, Value] = {}
        self._kinds: list[type] = []  # Of the items that each list of `appended` gets.
        self._items: list[list[Any]] = []
        self.has_differentiable_rows = False

    def repeat(self) -> Self:
        """As a `while`, in which a list's rows are a carry that grows."""

        def test(carries: Tensors) -> Tensor:
            is_carried = id(self._state) in self._form.builds
            return numbers.as_tensor(
                self._form.builds[id(self._state)][1](merging.Results(carries))["goes on"] if is_carried else True
            )

        self._finish(self._widening(lambda first: control_flow.while_loop(test, lambda x: self._pass(x)[0], first)))
        return self

    def count_steps(self) -> Any:
        """Run the loop for its last index alone."""
        with tracer.using(is_quiet=True), tracer.journal.region():
            index = self.repeat()._state["index"]
        for tensor, value in self._before_writes.items():
            _frame().write(tensor, value)
        self._form = _Form()
        return index

    def scan(self, length: Size) -> None:
        self._scans = True
        carries, stacked = self._widening(
            lambda first: control_flow.scan(lambda x, _: self._pass(x), first, [], length=length)
        )
        self._finish(carries)
        for position, (items, _) in enumerate(self._form.appended.values()):
            whole, counts = stacked[2 * position : 2 * position + 2]
            with using(grad_enabled=True):
                flat = core.reshape(whole, [length * whole.sizes[1], *whole.sizes[2:]])
                if rows.has_rows(self._items[position]):
                    is_used = core.iota(whole.sizes[1]) < core.insert_axes(counts, [1])
                    flat = core.gather(flat, true_positions(is_used))
            tracer.journal.touch(items)
            list.append(items, new := Rows(flat, self._kinds[position]))
            tracer.copies.link(new, [x for x in self._items[position] if isinstance(x, Tensor | Rows)])

    def _widening(self, record: Callable[[Tensors], Any]) -> Any:
        for _ in range(_MOST_PASSES):
            try:
                with using(grad_enabled=True):
                    found = record(self._first_carries())
            except _Wider:
                continue
            op = _frame().block.ops[-1]
            count, body = op.attrs.get("carries", len(op.results)), op.blocks[-1]
            for result, inner in zip(op.results, [*body.params[:count], *body.results[count:]], strict=True):
                if inner.stop_gradient:
                    edit.set_stop_gradient(result, True)
            return found
        refuse("the variables of a loop that depends on a tensor keep changing their kind")

    def _contents(self, tensors: Tensors) -> list[Any]:
        results = merging.Results(tensors)
        return [build(results) for _, build in self._form.builds.values()]

    def _finish(self, carries: Tensors) -> None:
        for (holder, _), content in zip(self._form.builds.values(), self._contents(carries), strict=True):
            tracer.journal.touch(holder)
            refill(holder, content)

    def _at_entry(self, holder: Any) -> Any:
        content = content_of(holder)
        if not isinstance(holder, CellType) or not (content is ABSENT or type(content) is Unknown):
            return content
        name = tracer.journal.names[id(holder)]
        if name == RESULT or (self._key, name, "is read") in tracer.lessons:
            return ABSENT
        return Unknown(f"{name!r} is not set yet", (self._key, name, "is read"))  # Most such are temporaries.

    def _first_carries(self) -> Tensors:
        form, merger = self._form, merging.Merger([block := Block()], trusts=True)
        with tracer.journal.recent():
            contents = self._contents([Tensor(block.add_param(x.type)) for x in form.examples])
            for (holder, _), general in zip(form.builds.values(), contents, strict=True):
                merger.content(holder, general, self._at_entry(holder))
        if len(merger.leaves) != len(form.examples):
            refuse("the variables of a loop that depends on a tensor do not fit their first values")
        found = [leaf.tensor(1) for leaf in merger.leaves]
        return [
            leaf.placeholder(like) if x is None else snapshot(x)
            for leaf, x, like in zip(merger.leaves, found, form.examples, strict=True)
        ]

    def _pass(self, carries: Tensors) -> tuple[Tensors, Tensors]:
        form, frame, journal = self._form, _frame(), tracer.journal
        for carry, stop in zip(carries, form.stops, strict=True):
            edit.set_stop_gradient(carry.graph_value, stop)
        for tensor in form.lifted:
            edit.set_stop_gradient(frame.capture(tensor), False)
        with journal.recent():
            with journal.region() as changes, using(grad_enabled=self._grad_enabled):
                self._finish(carries)
                for items, marker in form.appended.values():
                    journal.touch(items)
                    list.append(items, marker)
                self._step()
            appended = dict(form.appended)
            for key, (holder, content) in changes.items():
                if self._scans and key not in form.builds and type(holder) is list and _extends(content, holder):
                    appended.setdefault(key, (holder, Rows(None, Tensor)))
            holders = {key: holder for key, (holder, _) in (form.builds | changes).items() if key not in appended}
            starts = dict(zip(form.builds, self._contents(carries), strict=True))
            merger = merging.Merger([frame.block], list(holders.values()), (self._key, "peel"))
            wider = _Form(appended=appended)
            for key, holder in holders.items():
                start = starts[key] if key in starts else self._at_entry(holder)
                wider.builds[key] = (
                    holder,
                    merger.content(holder, start, changes[key][1] if key in changes else content_of(holder)),
                )
        firsts, nexts = ([leaf.tensor(side) for leaf in merger.leaves] for side in (0, 1))
        wider.examples = [first if first is not None else last for first, last in zip(firsts, nexts, strict=True)]  # type: ignore[misc]
        wider.stops = [
            all(x is None or read(x).stop_gradient for x in pair) for pair in zip(firsts, nexts, strict=True)
        ]
        written = list(frame.writes.values())
        wider.lifted = form.lifted | {
            x for x, value in written if not value.stop_gradient and frame.capture(x).stop_gradient
        }
        is_same = [getattr(x, "value", None) for x in firsts] == [x.value for x in carries] and not merger.is_lossy
        if not is_same or (wider.builds.keys(), wider.stops, wider.lifted, appended.keys()) != (
            form.builds.keys(),
            form.stops,
            form.lifted,
            form.appended.keys(),
        ):
            self._form = wider
            raise _Wider
        for carry, x in zip(carries, nexts, strict=True) if self._scans else ():
            if x is not None and any(
                control_flow.may_change(*sizes, frame.block) for sizes in zip(carry.sizes, x.sizes, strict=True)
            ):
                refuse("a variable changes its shape in a loop that depends on a tensor")
        assert frame.parent is not None
        self._before_writes = {x: frame.parent.read_handle(x) for x, _ in written}
        self.has_differentiable_rows = any(
            leaf.are_rows and not stop for leaf, stop in zip(merger.leaves, form.stops, strict=True)
        )
        self._items = [_added(changes[key][1], items, marker) for key, (items, marker) in appended.items()]
        self._kinds = [rows.common_kind(items) or Tensor for items in self._items]
        _require_unwritten([x for items in self._items for x in items], frame)
        results = [
            leaf.placeholder(carry) if x is None else x
            for leaf, x, carry in zip(merger.leaves, nexts, carries, strict=True)
        ]
        return results, [part for items in self._items for part in _padded(items, frame.block)]


def _extends(content: Sequence[Any], before: Sequence[Any]) -> bool:
    return len(content) > len(before) and all(a is b for a, b in zip(content, before, strict=False))


def _added(content: list[Any], items: list[Any], marker: Rows) -> list[Any]:
    if not _extends(content, [*items, marker]):
        refuse("a loop does more to a list than to append")
    return content[len(items) + 1 :]


def _require_unwritten(items: list[Any], frame: Frame) -> None:
    """Eagerly the list would hold the tensor itself, and so show a later step's write to it."""
    written = {
        key
        for x in tracer.sharing.written_at
        if x.graph_block is frame.block
        for key in tracer.copies.originals(x)
        if key != id(x)
    }
    reached = {key for item in items for key in tracer.copies.originals(item)}
    if not frame.writes.keys().isdisjoint(reached) or (
        written and any(isinstance(item, Tensor | Rows) for item in items)
    ):
        refuse("a loop may write to a tensor that it has appended")


def _padded(items: list[Any], body: Block) -> Tensors:
    """One step's rows, as many as it could give, and how many it does."""
    whole, most = rows.stacked(items), rows.most(items)
    if most is None:
        refuse("a step of a loop appends a number of items that has no bound")
    if any(symbols_in(whole.sizes[1:]).intersection(defined_symbols(op)) for op in body.ops):
        refuse("a loop appends tensors whose sizes it computes")
    return [core.pad_axis(whole, 0, 0, most), core.scalar(whole.sizes[0], DType.int64)]
