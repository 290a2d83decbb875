"""Finding the op that first makes a NaN or an infinity, by replaying a run on the interpreter before it happens.

An infinity that was written down, as in a mask, is nobody's fault, nor is what arithmetic hands on of it. One that
an op makes is a fault unless it is only ever tested or selected away, as in `where(x > 0, log(x), 0)`.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from graphc.eager.observing import OBSERVERS, Event
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType, as_dtype
from graphc.graph.errors import GraphcError, Location, located
from graphc.graph.nodes import SERIALS, Block, Op, OpKind, Value
from graphc.graph.types import TensorType
from graphc.runtime.execution.runner import Runner
from graphc.tracing.bind import on_numpy
from graphc.tracing.device_arrays import on_host
from graphc.tracing.host_calls import dropped_output
from graphc.tracing.mode import using
from graphc.tracing.replay import replay
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

_Fault = tuple[int, GraphcError]  # Its place in time, and its report.
_DISCARDING = (prim.slice_, prim.gather, prim.scatter)


class NonFiniteError(GraphcError, FloatingPointError):
    """An op made a NaN or an infinity, or was fed a NaN, while `find_nans` was on."""


@contextmanager
def find_nans(enabled: bool = True) -> Iterator[None]:
    """Inside a `with` block, in any thread, a run that makes a NaN or an infinity raises `NonFiniteError` instead.

    The error names the first op to make one, and its line; the run changes no variable. Runs are far slower meanwhile.
    An eager op, a step of its backward pass and an optimizer's step raise at once.
    """
    previous = Runner.finds_nans
    switch(enabled)
    try:
        yield
    finally:
        switch(previous)


def switch(enabled: bool) -> None:
    Runner.set_finding_nans(enabled)
    OBSERVERS[:] = [other for other in OBSERVERS if not isinstance(other, _EagerFinder)] + [_EagerFinder()] * enabled


class _EagerFinder:
    """It cannot see ahead, so what an op makes is a fault even if it will be selected away."""

    sees_each_op = True

    def __init__(self) -> None:
        self._written = weakref.WeakValueDictionary[int, Array]()  # Arrays whose NaNs came from a number.

    def note(self, event: Event) -> None:
        found = [array for array in event.results if not _is_finite(on_host(array))]
        if not found:
            return
        suspects, operands = list(map(on_host, found)), list(map(on_host, event.operands))
        pairs = zip(event.operands, operands, strict=True)
        given = [x for own, x in pairs if x.ndim and id(own) not in self._written and _has_nan(x)]
        if given and any(map(_has_nan, suspects)):
            raise _report(f"the op {event.name} was given", given, operands, event.location)
        if _is_written(operands, event.attrs or {}, suspects):
            self._written.update({id(array): array for array in found})
        else:
            raise _report(f"the op {event.name} made", suspects, operands, event.location)


def search(runner: Runner, arrays: Sequence[Array], state: Mapping[str, Array]) -> None:
    """Raise a `NonFiniteError` if a run on these feeds and variables would go wrong."""
    feeds = {name: array for (name, _), array in zip(runner.inputs.feeds, arrays, strict=True)}
    program, copies, tracker = runner.meaning, dict[Value, Value](), _Tracker()
    block = edit.copy_block(program.block, Block(), copies)
    block.results += [copies.get(value, value) for value in program.updates.values()]
    _instrument(block, tracker, runner.source.pooled)

    def supply(op: Op) -> Tensor:
        return Tensor(EagerValue(on_host((feeds if op.kind is prim.data else state)[op.attrs["name"]])))

    with on_numpy(), using(grad_enabled=False), np.errstate(all="ignore"), dropped_output():
        tracker.report(tracker.faults_in([result.array for result in replay(block, [], source=supply)]))


def _instrument(block: Block, tracker: _Tracker, pooled: Sequence[Array]) -> None:
    """Follow each op with one that shows its operands and results to the tracker."""
    for op in block.ops:
        if op.kind is prim.pooled:
            edit.redefine(op, {"value": pooled[op.attrs["index"]]}, prim.constant)
        for inner in op.blocks:
            _instrument(inner, tracker, pooled)
        for result in op.results:
            result.stop_gradient = False  # Or the replay would detach it.
    edit.insert_after(
        block, {op: [Op(tracker, [*op.inputs, *op.results], {"op": op}, (), op.location)] for op in block.ops}
    )


class _Tracker(OpKind):
    """The kind of the inserted ops. It has no name in the IR, and exists for one replay."""

    def __init__(self) -> None:
        self.name = "track"
        # By id: each array with a NaN or an infinity, and when and how that came about, if it was a fault.
        self.blame: dict[int, tuple[Array, _Fault | None]] = {}
        self.latest: _Fault | None = None

    def evaluate(self, tensors: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        op: Op = attrs["op"]
        arrays = [tensor.array for tensor in tensors]
        operands, results = arrays[: len(op.inputs)], arrays[len(op.inputs) :]
        suspects = [array for array in results if not _is_finite(array)]
        inherited = self.faults_in(_passed_on(op, operands))
        if op.blocks:  # The ops inside have been looked at.
            for array in suspects:
                self.blame.setdefault(id(array), (array, self.latest))
        elif suspects:
            fault = min(inherited, default=None) or _fault_of(op, operands, suspects)
            self.latest = fault or self.latest
            self.blame.update({id(array): (array, fault) for array in suspects})
        elif op.kind not in _DISCARDING and any(result.dtype != bool for result in results):
            self.report(inherited)
        return []

    def faults_in(self, arrays: Sequence[Array]) -> list[_Fault]:
        """An array that no op made is a row that a `scan` took, so the latest fault is the likeliest."""
        suspects = (array for array in arrays if id(array) in self.blame or not _is_finite(array))
        return [fault for array in suspects if (fault := self.blame.get(id(array), (array, self.latest))[1])]

    def report(self, faults: Sequence[_Fault]) -> None:
        if faults:
            raise min(faults)[1]


def _passed_on(op: Op, operands: Sequence[Array]) -> list[Array]:
    """The operands that can hand a fault on: neither literals, nor what a `select` takes only finite elements of."""
    counts = [value.block is not None for value in op.inputs]
    if op.kind is prim.select:
        for position, chosen in ((1, operands[0]), (2, ~operands[0])):
            counts[position] &= bool((chosen & ~np.isfinite(operands[position])).any())
    return list(itertools.compress(operands, counts))


def _fault_of(op: Op, operands: Sequence[Array], suspects: Sequence[Array]) -> _Fault | None:
    """What to say about an op with results that are not finite, whose operands are blameless."""
    if op.kind in (prim.data, prim.state):
        if not any(map(_has_nan, suspects)):
            return None
        what = f"the {'feed' if op.kind is prim.data else 'variable'} {op.attrs['name']!r} already holds"
    elif op.kind is prim.constant or _is_written(operands, op.attrs, suspects):
        return None
    else:
        what = f"the op {op.kind}{', added for training,' * bool(op.group)} made"
    return next(SERIALS), _report(what, suspects, operands, op.location)


def _is_written(operands: Sequence[Array], attrs: Mapping[str, Any], suspects: Sequence[Array]) -> bool:
    """Whether an op only hands on the NaN, or else the infinity, that its results have."""
    written = [*operands, *(np.asarray(item) for item in attrs.values() if isinstance(item, float))]
    return any((np.isnan if any(map(_has_nan, suspects)) else np.isinf)(x).any() for x in written)


def _has_nan(array: Array) -> bool:
    return bool(np.isnan(array).any())


def _report(what: str, suspects: Sequence[Array], operands: Sequence[Array], location: Location) -> GraphcError:
    with_nan = next(filter(_has_nan, suspects), None)
    array = suspects[0] if with_nan is None else with_nan
    wrong = np.isinf(array) if with_nan is None else np.isnan(array)
    index = tuple(map(int, np.unravel_index(wrong.argmax(), array.shape)))
    message = f"{what} {'an infinity' if with_nan is None else 'NaN'} in {wrong.sum()} of {array.size} elements"
    details = [f"result: {TensorType.of(array)}, first at {list(index)}"]
    for position, x in enumerate(operands):
        there = f"; {x[index]!s} there" if x.ndim and x.shape == array.shape else ""
        details.append(f"operand {position}: {_summary(x)}{there}")
    return located(NonFiniteError, message, *details, at=location)


def _is_finite(array: Array) -> bool:
    return not as_dtype(array.dtype).is_inexact or bool(np.isfinite(array).all())


def _summary(array: Array) -> str:
    type = TensorType.of(array)
    if array.size == 0 or type.dtype.is_complex or type.dtype is DType.bool:
        return str(type)
    low, high = float(array.min()), float(array.max())
    return f"{type}, {low:g}" if low == high else f"{type}, from {low:g} to {high:g}"


switch(Runner.finds_nans)
