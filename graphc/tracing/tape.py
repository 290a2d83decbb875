"""What an eager tensor holds: its elements, and the history that its gradient follows."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from graphc.graph.dtypes import Array
from graphc.graph.nodes import SERIALS, OpKind, stops_gradient
from graphc.graph.types import TensorType

if TYPE_CHECKING:
    from graphc.tracing.tensor import Tensor


class EagerValue:
    """Elements that never change. `producer` is the step that made them, if a gradient may be asked for."""

    __slots__ = ("array", "identity", "index", "leaf", "producer", "stop_gradient", "type")

    def __init__(self, array: Array, type: TensorType | None = None) -> None:
        self.array, self.type = array, type or TensorType.of(array)
        self.producer: TapeEntry | None = None
        self.index = 0
        self.stop_gradient = True
        self.identity = next(SERIALS)
        self.leaf: weakref.ref[Tensor] | None = None  # The tensor whose `.grad` gets this value's gradient.


class Watch:
    """Who wants the gradient of a result that is no leaf."""

    def __init__(self) -> None:
        self.hooks: dict[object, Callable[[Tensor], Tensor | None]] = {}
        self.keeper: Callable[[], Tensor | None] = lambda: None  # A weak reference, once `retain_grads` is called.


class TapeEntry:
    """One eager op, as the backward pass needs it. It does not point at its results' values: without a cycle, a
    dropped tape is freed at once."""

    __slots__ = ("attrs", "inputs", "kind", "results", "serial", "watches")

    def __init__(
        self, kind: OpKind, inputs: Sequence[EagerValue], attrs: dict[str, Any], results: Sequence[EagerValue]
    ) -> None:
        self.kind, self.inputs, self.attrs = kind, inputs, attrs
        self.results: Sequence[Array] = [result.array for result in results]
        self.serial = next(SERIALS)
        self.watches: dict[int, Watch] = {}
        for index, result in enumerate(results):
            self._link(result, index)

    def _link(self, result: EagerValue, index: int) -> EagerValue:
        if not stops_gradient(self.kind, self.inputs, self.attrs, index, result.type.dtype):
            result.stop_gradient, result.producer, result.index = False, self, index
        return result

    def outputs(self) -> list[EagerValue]:
        """The results with their history, so that a derivative that uses them can be differentiated in turn."""
        return [self._link(EagerValue(array), index) for index, array in enumerate(self.results)]

    def free(self) -> None:
        self.inputs, self.results, self.attrs, self.watches = (), (), {}, {}
