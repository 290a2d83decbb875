"""The interpreter of eager mode."""

from __future__ import annotations

import marshal
from collections.abc import Callable, Sequence
from typing import Any, cast

from graphc.eager.cases import Case
from graphc.eager.jobs import JOBS, remember
from graphc.eager.observing import OBSERVERS, Event, clock, report
from graphc.eager.warming import BUDGET, Policy, policy
from graphc.eager.work import elements
from graphc.gpu.cards import Card
from graphc.graph import primitives as prim
from graphc.graph.arrays import quiet
from graphc.graph.dtypes import DType
from graphc.graph.errors import GraphcError, user_location
from graphc.graph.nodes import Block, OpKind, Primitive
from graphc.graph.types import TensorType
from graphc.tracing.composite import Composite
from graphc.tracing.eager import NumpyInterpreter, values_of
from graphc.tracing.mode import mode
from graphc.tracing.placement import card_of_tensor, common_card
from graphc.tracing.places import GPU_IS_USED
from graphc.tracing.tape import EagerValue, TapeEntry
from graphc.tracing.tensor import Tensor

_SMALL = 1 << 12  # Elements, for which NumPy's arithmetic is as quick as a kernel.
_new = object.__new__


def _settings(attrs: dict[str, Any]) -> bytes | str:
    """A composite's attributes as a key, in which 1 is not 1.0, nor 0.0 -0.0."""
    try:
        return marshal.dumps(attrs, 2)
    except ValueError:
        return repr(attrs)


def _is_pure(kind: Primitive) -> bool:
    return not kind.effectful and kind not in (prim.fail_if, prim.read_size)


def _note_if_small(type: TensorType) -> bool:
    if type not in JOBS:
        is_small = type.rank > 0 and elements([type]) <= _SMALL and policy() is not Policy.NATIVE
        remember(type, is_small and type.dtype in (DType.float32, DType.float64))
    return bool(JOBS.get(type))


def _card_for(kind: OpKind, operands: Sequence[Tensor]) -> Card | None:
    """A composite of numbers alone, as a random one is, makes its tensor where the public op is running."""
    card = common_card(operands)
    if card is None and mode.device and isinstance(kind, Composite) and not any(x.ndim for x in operands):
        return mode.device[0]
    return card


def _has_device_array(*items: object) -> bool:
    return any(isinstance(item, Tensor) and card_of_tensor(item) for item in items)


class EagerInterpreter(NumpyInterpreter):
    takes_wholes = True

    @property
    def writes_in_place(self) -> bool:
        return not OBSERVERS

    def bind(
        self, kind: OpKind, operands: Sequence[Tensor], attrs: dict[str, Any], blocks: Sequence[Block] = ()
    ) -> list[Tensor]:
        if not operands or blocks:
            return super().bind(kind, operands, attrs, blocks)
        card = _card_for(kind, operands) if GPU_IS_USED else None
        key: list[Any] = [kind, mode.grad_enabled, card]
        if type(kind) is not Primitive:
            key += (mode.default_dtype, _settings(attrs) if attrs else None)
        elif attrs:
            key += attrs.items()
        values: list[Any] = []
        arrays = []
        for x in operands:
            value = x.value
            if not isinstance(value, EagerValue):
                (value,) = values_of([x])
            array = value.array
            values.append(value)
            arrays.append(array)
            key += (value.type, array.strides, value.stop_gradient, x.is_parameter)
        case = JOBS.get(tuple(key)) or self._new_case(tuple(key), kind, operands, values, attrs, card)
        if case is None:
            return super().bind(kind, operands, attrs)
        if not case.is_one_entry:
            return cast(Composite[..., Any], kind).expand(operands, attrs)
        began, results = OBSERVERS and clock(), None
        if run := case.run or (case.is_worth_compiling and case.warm(arrays)):
            try:
                results = run(arrays)
            except GraphcError:
                pass  # NumPy raises it again, at the line of this call.
            else:
                if results is None:
                    results = case.after_refusal(arrays)
                else:
                    BUDGET.credit += case.earnings
                if results is not None and not case.result_orders:
                    case.learn(results)
        if results is None:
            results = case.on_numpy(operands, arrays)
        if began:
            ended, location = clock(), user_location()
            report(Event(case.name, location, began, ended, bool(case.run), arrays, results, attrs))
        if len(results) == 1:
            tensor = _new(Tensor)
            tensor.value = value = EagerValue(results[0], case.results[0])
            made, tensors = [value], [tensor]
        else:
            made = list(map(EagerValue, results, case.results))
            tensors = list(map(Tensor, made))
        if case.is_tracked:
            entry = TapeEntry(case.taping or case.start_taping(values), values, made)
            if began:
                entry.location = location
        return tensors

    def shortcut(self, function: Callable[..., Any], x: Tensor, y: Any) -> Tensor | None:
        """For small floating-point operands without a gradient, `bind` would take several times as long as NumPy."""
        first = x.value
        if type(first) is not EagerValue or OBSERVERS or (GPU_IS_USED and _has_device_array(x, y)):
            return None
        is_stopped = first.stop_gradient
        if type(y) is not float:
            second = y.value if isinstance(y, Tensor) else None
            if type(second) is not EagerValue or second.type != first.type:
                return None
            y, is_stopped = second.array, is_stopped and second.stop_gradient
        if (not is_stopped and mode.grad_enabled) or not (JOBS.get(first.type) or _note_if_small(first.type)):
            return None
        tensor = _new(Tensor)
        tensor.value = EagerValue(quiet().run(function, first.array, y), first.type)
        return tensor

    @staticmethod
    def _new_case(
        key: tuple[Any, ...],
        kind: OpKind,
        operands: Sequence[Tensor],
        values: list[EagerValue],
        attrs: dict[str, Any],
        card: Card | None,
    ) -> Case | None:
        """None leaves the op to the reference, which also words the error if the op refuses its operands."""
        if key in JOBS or not (isinstance(kind, Composite) or (isinstance(kind, Primitive) and _is_pure(kind))):
            return None
        policy()  # A wrong setting is no fault of the operands.
        try:
            case = Case(kind, operands, values, attrs, card)
        except (GraphcError, TypeError):  # The second is Python's, if it needs the value of a tensor that is traced.
            case = None
        remember(key, case)
        return case


EAGER = EagerInterpreter()
