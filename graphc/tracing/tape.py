"""What an eager tensor holds: its elements, and the history that its gradient follows."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from graphc.graph.dtypes import Array
from graphc.graph.errors import CompilerError, Location
from graphc.graph.nodes import SERIALS, OpKind, stops_gradient
from graphc.graph.types import TensorType
from graphc.tracing.storage import unborrowed

if TYPE_CHECKING:
    from graphc.tracing.tensor import Tensor

_new = object.__new__


class History:
    """A value without its elements, which is all that the tape needs of most. It outlasts untracked writes."""

    __slots__ = ("identity", "index", "leaf", "producer", "stop_gradient", "type")

    def __init__(self, type: TensorType) -> None:
        self.type = type
        self.producer: TapeEntry | None = None  # The step that made it, if a gradient may be asked for.
        self.index = 0
        self.stop_gradient = True
        self.identity = next(SERIALS)
        self.leaf: weakref.ref[Tensor] | None = None  # The tensor whose `.grad` gets this value's gradient.

    def given_to(self, value: EagerValue) -> EagerValue:
        value.producer, value.index, value.stop_gradient = self.producer, self.index, self.stop_gradient
        value.identity, value.leaf, value.shared = self.identity, self.leaf, self
        return value

    def holding(self, array: Array | None) -> EagerValue:
        return self.given_to(NotSaved(self.type) if array is None else EagerValue(array, self.type))


class Stopped(History):
    """An operand that had `stop_gradient` when it was used. For any other, a later change does not count."""

    __slots__ = ()


class EagerValue(History):
    """Elements that never change, with their history."""

    __slots__ = ("array", "shared")

    def __init__(self, array: Array, type: TensorType | None = None) -> None:
        self.array, self.type = array, type or TensorType.of(array)
        self.producer, self.index, self.stop_gradient, self.identity, self.leaf = None, 0, True, next(SERIALS), None
        self.shared: History | None = None

    @property
    def history(self) -> History:
        """The one object that stands for it on the tape."""
        if self.shared is None:
            shared = _new(History)
            shared.producer, shared.index, shared.stop_gradient = self.producer, self.index, self.stop_gradient
            shared.identity, shared.leaf, shared.type = self.identity, self.leaf, self.type
            self.shared = shared
        return self.shared

    def set_stop_gradient(self, stop: bool, holder: Tensor) -> None:
        for history in (self, self.shared or self):
            history.stop_gradient = stop
            if history.producer is None:
                history.leaf = weakref.ref(holder)

    def frozen(self) -> EagerValue:
        """Itself, unless its elements are memory that others may write to."""
        return self


class NotSaved(EagerValue):
    """What a derivative gets for an operand or a result whose elements it does not need."""

    __slots__ = ()

    def __init__(self, type: TensorType) -> None:
        self.type = type

    def __getattr__(self, name: str) -> Any:
        raise CompilerError(f"a derivative reads a {self.type} that `saves` does not list for its op")


# From whether each operand needs a gradient, and the attributes: the operands that the derivative reads, and whether
# it reads the results. An op that is not listed saves everything.
Saving: TypeAlias = Callable[[Sequence[bool], dict[str, Any]], tuple[Container[int], bool]]
SAVED: dict[OpKind, Saving] = {}


def saves(*kinds: OpKind, operands: Container[int] = (), results: bool = False) -> None:
    """Say that the derivatives of these ops read no more than this."""
    SAVED.update(dict.fromkeys(kinds, lambda needs, attrs: (operands, results)))


def other_factor(needs: Sequence[bool], attrs: dict[str, Any]) -> tuple[Container[int], bool]:
    """What a product saves."""
    return [1 - position for position in (0, 1) if needs[position]], False


class Watch:
    """Who wants the gradient of a result that is no leaf."""

    def __init__(self) -> None:
        self.hooks: dict[object, Callable[[Tensor], Tensor | None]] = {}
        self.keeper: Callable[[], Tensor | None] = lambda: None  # A weak reference, once `retain_grads` is called.
        self.kept_after: Container[object] = ()  # The hooks that it had by then.


class Taping:
    """What all entries of one op on operands of one type have in common."""

    __slots__ = ("attrs", "derivative", "flows", "kind", "reads", "results", "stopped")

    def __init__(
        self,
        kind: OpKind,
        inputs: Sequence[History],
        attrs: dict[str, Any],
        results: Sequence[TensorType],
        flows: Sequence[bool] | None = None,
        reads: Sequence[bool] | None = None,
    ) -> None:
        """`flows` says which results have a gradient, and `reads` which operands and results the derivative reads."""
        self.kind, self.attrs, self.results = kind, attrs, results
        self.stopped = [Stopped(value.type) if value.stop_gradient else None for value in inputs]
        if flows is None:
            flows = [not stops_gradient(kind, inputs, attrs, k, type.dtype) for k, type in enumerate(results)]
        if reads is None:
            needs = [not value.stop_gradient for value in inputs]
            read, reads_results = SAVED[kind](needs, attrs) if kind in SAVED else (range(len(inputs)), True)
            reads = [position in read for position in range(len(inputs))] + [reads_results] * len(results)
        self.flows, self.reads = flows, [position for position, is_read in enumerate(reads) if is_read]
        # For a composite without a rule: from the operands, the results' gradients and the needs, the gradients.
        self.derivative: Callable[[list[Tensor], list[Tensor | None], list[bool]], Sequence[Any]] | None = None


class TapeEntry:
    """One eager op, as the backward pass needs it. It does not point at its results' values: without a cycle, a
    dropped tape is freed at once."""

    __slots__ = ("attrs", "inputs", "keys", "kind", "location", "results", "saved", "serial", "taping", "watches")
    location: Location  # Only while a debugging tool is on.

    def __init__(self, taping: Taping, inputs: list[EagerValue], results: list[EagerValue]) -> None:
        self.taping, self.kind, self.attrs, self.results = taping, taping.kind, taping.attrs, taping.results
        self.serial = next(SERIALS)
        self.watches: dict[int, Watch] = {}
        self.inputs: list[History] = []
        self.keys: list[int | None] = []  # The identity of each result that has a gradient.
        position = 0  # Each op comes through here, and counting is quicker than `zip`.
        for stopped in taping.stopped:
            self.inputs.append(stopped or inputs[position].shared or inputs[position].history)
            position += 1
        saved: list[Array | None] = [None] * (position + len(results))
        self.saved: Sequence[Array | None] = saved  # For each operand, then each result.
        values = inputs + results
        for position in taping.reads:
            array = values[position].array
            saved[position] = array if array.base is None else unborrowed(array)
        position = 0
        for flows in taping.flows:
            result = results[position]
            if flows:
                result.stop_gradient, result.producer, result.index = False, self, position
            self.keys.append(result.identity if flows else None)
            position += 1  # noqa: SIM113

    def operands(self) -> list[EagerValue]:
        operands = [history.holding(array) for history, array in zip(self.inputs, self.saved, strict=False)]
        for operand, history in zip(operands, self.inputs, strict=True):
            operand.stop_gradient = type(history) is Stopped
        return operands

    def outputs(self) -> list[EagerValue]:
        """The results with their history, so that a derivative that uses them can be differentiated in turn."""
        outputs = []
        for index, (type, key) in enumerate(zip(self.results, self.keys, strict=True)):
            history, array = History(type), self.saved[len(self.inputs) + index]
            if array is not None and key is not None:
                history.stop_gradient, history.producer, history.index, history.identity = False, self, index, key
            outputs.append(history.holding(array))
        return outputs

    def free(self) -> None:
        self.results, self.inputs, self.saved, self.attrs, self.watches = (), [], [], {}, {}
        self.taping = _FREED


class _Opaque(OpKind):
    """A step of the tape that Python code differentiates. No Program holds one, so its name is not registered."""

    def __init__(self) -> None:
        self.name = "opaque"

    def passes_gradient(self, inputs: Sequence[TensorType], attrs: dict[str, Any], index: int) -> bool:
        return True


OPAQUE = _Opaque()  # Its attribute `backward(gradients, needs)` gives the operands' gradients.
saves(OPAQUE)
_FREED = Taping(OPAQUE, (), {}, ())


def step_history(kind: OpKind, inputs: Sequence[EagerValue], attrs: dict[str, Any], type: TensorType) -> History:
    """The history of an op's one result, whose elements are not at hand and whose derivative does not read them."""
    result = History(type).holding(None)
    result.shared = None
    if not all(value.stop_gradient for value in inputs):
        TapeEntry(Taping(kind, inputs, attrs, [type]), list(inputs), [result])
    return result.history
