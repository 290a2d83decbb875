"""The reference interpreter: it computes each primitive in NumPy, and puts it on the tape."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.arrays import quiet
from graphc.graph.dtypes import Array
from graphc.graph.errors import GraphcError
from graphc.graph.nodes import Block, OpKind, Primitive
from graphc.graph.types import TensorType
from graphc.tracing import aliases
from graphc.tracing.interpreter import Interpreter, at_users_line, infer_types
from graphc.tracing.mode import mode
from graphc.tracing.placement import common_card, sent_to
from graphc.tracing.places import GPU_IS_USED
from graphc.tracing.reference import reference_for
from graphc.tracing.tape import EagerValue, TapeEntry, Taping
from graphc.tracing.tensor import Tensor

_stops_gradient = operator.attrgetter("stop_gradient")


_on_card: list[Callable[..., list[Array]]] = []


def set_on_card(compute: Callable[..., list[Array]]) -> None:
    """Choose what computes a primitive on a card's arrays. `graphc.eager` does, which lies above the compiler."""
    _on_card[:] = [compute]


def as_array(result: Any, dtype: Any) -> Array:
    return result if type(result) is np.ndarray and result.dtype is dtype else quiet().run(np.asarray, result, dtype)


class _Compound(Protocol):
    """An op that is no primitive, and so computes itself."""

    def evaluate(self, operands: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]: ...


class NumpyInterpreter(Interpreter):
    def bind(
        self, kind: OpKind, operands: Sequence[Tensor], attrs: dict[str, Any], blocks: Sequence[Block] = ()
    ) -> list[Tensor]:
        if not isinstance(kind, Primitive):
            return cast(_Compound, kind).evaluate(operands, attrs)
        inputs = values_of(operands)
        arrays = [value.array for value in inputs]
        try:
            if inputs:
                types, has_halves = _prepared(kind, tuple(attrs.items()), *[value.type for value in inputs])
            else:  # A source's attribute may be an array, which is no key.
                types, has_halves = infer_types(kind, (), attrs), False
        except GraphcError as error:
            raise at_users_line(error, inputs) from None
        if GPU_IS_USED and (card := common_card(operands)):
            made = _on_card[0](kind, card, arrays, attrs, types)
            return _with_history(kind, inputs, attrs, list(map(EagerValue, made, types)))
        outputs = quiet().run(reference_for(kind, has_halves), *arrays, **attrs)
        if GPU_IS_USED and kind is prim.iota and mode.device:  # What is computed from it is then computed there.
            return [Tensor(EagerValue(sent_to(mode.device[0], outputs), types[0]))]
        if isinstance(outputs, list):
            results = [EagerValue(as_array(a, t.dtype.numpy), t) for a, t in zip(outputs, types, strict=True)]
        else:
            result = EagerValue(as_array(outputs, types[0].dtype.numpy), types[0])
            if not mode.grad_enabled:
                return [Tensor(result)]
            results = [result]
        return _with_history(kind, inputs, attrs, results)

    def rebind(self, tensor: Tensor, new: Tensor) -> None:
        aliases.write(tensor.resident(), values_of([new])[0])


NUMPY = NumpyInterpreter()


@functools.lru_cache(maxsize=4096)
def _prepared(
    kind: OpKind, attrs: tuple[tuple[str, Any], ...], *inputs: TensorType
) -> tuple[Sequence[TensorType], bool]:
    """A type rule costs more than a small op's arithmetic, and a training loop asks it the same things every step."""
    return infer_types(kind, inputs, dict(attrs)), any(type.dtype.is_half for type in inputs)


def values_of(operands: Sequence[Tensor]) -> list[EagerValue]:
    return [x.value if isinstance(x.value, EagerValue) else _from_scope(x) for x in operands]


def _from_scope(variable: Tensor) -> EagerValue:
    resident = variable.resident()
    return resident.value if isinstance(resident.value, EagerValue) else EagerValue(variable.array)  # That raises.


def taped(kind: OpKind, operands: Sequence[Tensor], attrs: dict[str, Any], arrays: Sequence[Array]) -> list[Tensor]:
    """Wrap eager results, remembering how they were made if a gradient may be asked for."""
    return _with_history(kind, values_of(operands), attrs, [EagerValue(array) for array in arrays])


def _with_history(
    kind: OpKind, inputs: list[EagerValue], attrs: dict[str, Any], results: list[EagerValue]
) -> list[Tensor]:
    if mode.grad_enabled and not all(map(_stops_gradient, inputs)):
        TapeEntry(Taping(kind, inputs, attrs, [result.type for result in results]), inputs, results)
    return list(map(Tensor, results))
