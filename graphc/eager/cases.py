"""One op on operands of given types and orders: how to compute it, and how to put it on the tape."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from graphc.eager.jobs import JOBS, Declare, Job, family_of, remember
from graphc.eager.on_card import without_kernel
from graphc.eager.orders import Order
from graphc.eager.pullbacks import Pullback
from graphc.eager.warming import Policy
from graphc.eager.work import Work, elements
from graphc.gpu.cards import Card
from graphc.graph.arrays import quiet
from graphc.graph.dtypes import Array
from graphc.graph.nodes import OpKind, Primitive
from graphc.graph.sizes import Size
from graphc.graph.types import TensorType
from graphc.tracing.bind import bind
from graphc.tracing.composite import VJP, Composite, Routine
from graphc.tracing.eager import NUMPY, as_array
from graphc.tracing.interpreter import infer_types
from graphc.tracing.mode import mode, using
from graphc.tracing.placement import sent_to
from graphc.tracing.reference import reference_for
from graphc.tracing.tape import EagerValue, Taping
from graphc.tracing.tensor import Tensor

# The attributes that hold sizes, in each op that has one of these names. Any other is fixed in a kernel.
SIZE_ATTRIBUTES = frozenset(["count", "counts", "height", "sections", "shape", "size", "sizes", "start", "starts"])
_ENDLESS = 1e13  # Nanoseconds. NumPy says what is wrong with such sizes.
_MOST_PARTS = 8  # Operands or results. More are the steps of a loop, whose every length would need a kernel.
_SMALL = 1 << 12  # Elements, up to which dispatching is all the work.
_LARGE_IMAGES = 1 << 17  # Elements. Such a layer repays a kernel of its own, which is faster if its channels are few.
LEAST_PACKED = 1 << 14  # Elements of a weight whose packed form is worth keeping.


def without_sizes(item: Any, sizes: list[int]) -> Any:
    """A size or a shape, as a family has it. Sizes of 0 and 1 stay, since ops treat them apart."""
    if type(item) is not tuple:
        return without_sizes((item,), sizes)[0]
    outline = []
    for size in item:
        if is_free := type(size) is int and size > 1:
            sizes.append(size)
        outline.append(... if is_free else size)
    return tuple(outline)


def with_sizes(item: Any, sizes: Iterator[Size]) -> Any:
    if type(item) is tuple:
        return tuple([with_sizes(size, sizes) for size in item])
    return next(sizes) if item is ... else item


def typed(outlines: Iterable[TensorType], sizes: Iterator[Size]) -> list[TensorType]:
    return [TensorType(dtype, with_sizes(shape, sizes)) for dtype, shape in outlines]


class Case(Job):
    """Raises a `GraphcError` if the op refuses the operands."""

    taping: Taping | None = None
    results: Sequence[TensorType] = ()  # Those of a composite are known after its first run.
    result_orders: Sequence[Order] = ()

    def __init__(
        self,
        kind: OpKind,
        operands: Sequence[Tensor],
        values: list[EagerValue],
        attrs: dict[str, Any],
        card: Card | None = None,
    ) -> None:
        self.kind, self.attrs, self.name, self.card = kind, attrs, kind.name, card
        self.types, self.orders = [value.type for value in values], [Order.of(value.array) for value in values]
        self.tracked = tuple(mode.grad_enabled and not value.stop_gradient for value in values)
        self.is_tracked = any(self.tracked)
        self._find_family(operands)
        self.work = self._counted()
        self.weight = self.weight if self.work.multiplies and card is None else None
        self._reference: Callable[..., Any] | None = None
        if isinstance(kind, Primitive):
            reference = reference_for(kind, any(type.dtype.is_half for type in self.types))
            self._reference = functools.partial(reference, **attrs) if attrs else reference
            self._dtype = self.results[0].dtype.numpy
        is_forced = self.family.policy is Policy.NATIVE
        self.is_worth_compiling = self.work.computes and (is_forced or self.work.gain > 0) and self.work.time < _ENDLESS
        self.is_worth_compiling &= len(operands) <= _MOST_PARTS
        self._flows_and_reads: tuple[Any, ...] = ()
        self.is_one_entry = True  # Otherwise the ops inside go on the tape.
        if self.is_tracked and isinstance(kind, Composite) and kind not in VJP:
            self.is_one_entry = self.work.is_repeatable
            self._pullback = Pullback(functools.partial(kind.expand, attrs=attrs), self.types, self.tracked)
            if self.is_one_entry and self.tracked not in self.family.facts:
                self.family.facts[self.tracked] = self._pullback.flows_and_reads()
            self._flows_and_reads = self.family.facts.get(self.tracked, ())

    def _find_family(self, operands: Sequence[Tensor]) -> None:
        sizes: list[int] = []
        self.outlines = [self._outline(x, type, sizes) for x, type in zip(operands, self.types, strict=True)]
        self._attr_outline = {k: without_sizes(v, sizes) if k in SIZE_ATTRIBUTES else v for k, v in self.attrs.items()}
        self.sizes, self.weight = tuple(sizes), self._largest_weight(operands)
        packing = self.weight is not None and (self.weight, self.is_tracked)
        key = (self.kind, repr(self._attr_outline), mode.default_dtype, packing, *self.outlines, *self.orders)
        self.family = family_of(key, self.card)

    def _outline(self, x: Tensor, type: TensorType, sizes: list[int]) -> TensorType:
        """A weight's sizes are fixed, but on the CPU not the channels of a thin filter, unless it is to stay packed.

        A network has dozens of pointwise and depthwise layers, most of them too quick to repay a kernel of its own.
        """
        if not x.is_parameter or type.rank < 2:
            return TensorType(type.dtype, without_sizes(type.shape, sizes))
        is_thin = type.rank > 2 and (type.shape[1] == 1 or set(type.shape[2:]) == {1})
        is_quick = is_thin and self.card is None and elements(self.types[:1]) < _LARGE_IMAGES
        if is_quick and (self.is_tracked or x.array.size < LEAST_PACKED):
            return TensorType(type.dtype, without_sizes(type.shape[:2], sizes) + type.shape[2:])
        return type

    def _largest_weight(self, operands: Sequence[Tensor]) -> int | None:
        found = [
            (x.array.size, position)
            for position, x in enumerate(operands)
            if x.is_parameter and x.ndim > 1 and self.outlines[position] == self.types[position]
            if self.orders[position].is_plain and x.array.flags.aligned
        ]
        return max(found)[1] if found and max(found)[0] >= LEAST_PACKED else None

    def _counted(self) -> Work:
        """Tracing a composite takes longer than a small one's run, so jobs of like size share one count."""
        if isinstance(self.kind, Primitive):
            self.results = infer_types(self.kind, self.types, self.attrs)
            return Work.of(self.kind, self.types, self.attrs, self.results)
        count = max(elements(self.types) + (0 if self.types[0].rank else math.prod(self.sizes)), _SMALL)
        if count.bit_length() not in self.family.facts:
            work = Work.of(self.kind, self.types, self.attrs, infer_types(self.kind, self.types, self.attrs))
            self.family.facts[count.bit_length()] = work, count
        work, counted = self.family.facts[count.bit_length()]
        return cast(Work, work if count == counted else work.scaled(count / counted))

    @property
    def keeps_weight(self) -> bool:
        return not self.is_tracked or self.family.reuses_weights

    @property
    def gains_by_script(self) -> bool:
        """A view would be copied, and a selection has a better way than its definition."""
        return super().gains_by_script and self.work.computes and self.work.is_repeatable

    def with_sizes(self, sizes: Iterator[Size]) -> tuple[list[TensorType], dict[str, Any]]:
        types = typed(self.outlines, sizes)
        return types, {k: with_sizes(v, sizes) if k in SIZE_ATTRIBUTES else v for k, v in self._attr_outline.items()}

    def record(self, sizes: Sequence[Size], declare: Declare) -> tuple[list[tuple[Tensor, Order]], None]:
        types, attrs = self.with_sizes(iter(sizes))
        operands = list(map(declare, types, self.orders))
        kind = self.kind
        is_expanded = isinstance(kind, Composite) and not isinstance(kind, Routine)
        results = (
            cast(Composite[..., Any], kind).expand(operands, attrs) if is_expanded else bind(kind, *operands, **attrs)
        )
        return [(y, self._order_for(y.type)) for y in results], None

    def _order_for(self, result: TensorType) -> Order:
        """A rule that NumPy's results are made to follow too, so that no op sees a change when another turns native."""
        if self.work.convolves and result.rank > 2:
            return Order((0, *range(2, result.rank), 1)).fitted(result.shape)
        alike = [k for k, type in enumerate(self.outlines) if type.rank == result.rank and not self.orders[k].repeated]
        if self.work.multiplies or not alike:
            return Order.row_major(result.rank)
        fullest = min(alike, key=lambda k: self.outlines[k].shape.count(1))
        return self.orders[fullest].fitted(result.shape)

    def on_numpy(self, operands: Sequence[Tensor], arrays: list[Array]) -> list[Array]:
        """On a card, op by op."""
        if self._reference is None and self.result_orders and (script := self.scripted()):
            return cast("list[Array]", script(arrays))
        if self._reference is not None and self.card is not None:
            results = computed_on_card(cast(Primitive, self.kind), self.card, arrays, self.attrs, self.results)
        elif self._reference is None:
            with using(interpreter=NUMPY, grad_enabled=False):
                results = [y.array for y in cast(Composite[..., Any], self.kind).expand(operands, self.attrs)]
        else:
            found = quiet().run(self._reference, *arrays)
            if type(found) is np.ndarray and found.dtype is self._dtype:
                results = [found]
            else:
                found = found if isinstance(found, list) else [found]
                results = [as_array(array, t.dtype.numpy) for array, t in zip(found, self.results, strict=True)]
        if not self.result_orders:
            self.learn(results)
        if self.card is not None:
            return [sent_to(self.card, array) for array in results]
        for position in self._misplaced:
            results[position] = self.result_orders[position].imposed(results[position])
        return results

    def learn(self, results: Sequence[Array]) -> None:
        """From its first run."""
        self.results = [TensorType.of(array) for array in results]
        found = [Order.of(array) for array in results]
        orders = list(map(self._order_for, self.results)) if self.work.computes else found
        self._misplaced = [k for k, order in enumerate(found) if order.axes != orders[k].axes and not order.repeated]
        self.result_orders = orders

    def start_taping(self, values: list[EagerValue]) -> Taping:
        is_narrow = max(len(values), len(self.results)) <= _MOST_PARTS
        taping = (CaseTaping if is_narrow else Taping)(
            self.kind, values, self.attrs, self.results, *self._flows_and_reads
        )
        taping.derivative = self._pullback if self._flows_and_reads else None
        if isinstance(taping, CaseTaping):
            taping.case, taping.stands_alone = self, self.work.convolves
            taping.ends_stretch = self.work.multiplies or (self.work.gathers and not self.work.is_small)
        self.taping = taping
        return taping


def computed_on_card(
    kind: Primitive, card: Card, arrays: Sequence[Array], attrs: dict[str, Any], types: Sequence[TensorType]
) -> list[Array]:
    """A primitive's results. It always gets a kernel: one for these very sizes, if its family has none that fits."""
    if (results := without_kernel(kind, card, arrays, attrs, types)) is not None:
        return results
    values = list(map(EagerValue, arrays))
    key = (card, kind, *attrs.items(), *((value.type, value.array.strides) for value in values))
    if (case := JOBS.get(key)) is None:
        remember(key, case := Case(kind, list(map(Tensor, values)), values, attrs, card))
    run = case.run or case.warm(arrays)
    results = run and run(arrays)
    if results is None:
        results = case.compile_alone()(arrays)
    assert results is not None
    return results


class CaseTaping(Taping):
    """Of an entry that may be part of a stretch."""

    __slots__ = ("case", "ends_stretch", "stands_alone")
    case: Case
    ends_stretch: bool  # Of the backward pass.
    stands_alone: bool  # A convolution's derivative takes long to compile, and gains little from its neighbours.
