"""What ops cost on NumPy and to compile, counted from their types. The figures are those of one core of a server."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import UnsupportedError
from graphc.graph.nodes import Block, OpKind, Primitive
from graphc.graph.types import TensorType
from graphc.tracing.composite import Composite, Routine

# All in nanoseconds. Those for NumPy are on the low side, since compiling is paid for with a share of them.
_DISPATCH = 8_000
_SCRIPTED_DISPATCH = 2_000
_NATIVE_CALL = 1_000
_NATIVE_ELEMENT = 0.1  # Of an operand or a result.
_MULTIPLY_ADD = 0.017
_SIMPLE_ELEMENT = 0.4
_RANDOM_BITS_ELEMENT = 0.2  # NumPy draws them in pieces that stay in its cache.
_ROW_ELEMENT = 7.0  # Of a sparse update.
_SELECTED_ELEMENT = 3.0
_GROUPED_WINDOW_ELEMENT = 1.0
_FILTER_ELEMENT = 1.5  # NumPy transposes a convolution's weights at each call.
_POOLED_ELEMENT = 2.0  # NumPy is slow over short axes.
_ELEMENT: dict[OpKind, float] = {
    **dict.fromkeys([prim.exp, prim.log, prim.sin, prim.cos, prim.tanh, prim.reduce, prim.pad, prim.select], 0.7),
    **dict.fromkeys([prim.gather, prim.expm1, prim.log1p, prim.atan2, prim.cumulate], 1.5),
    prim.erf: 6,
    prim.scatter: 3,
    prim.argsort: 10,
    prim.fft: 4,
    prim.recur: 10,
    prim.pow_: 0,  # NumPy looks at the exponent, which a kernel only gets when it runs.
}
_COMPILING = 15_000_000
_COMPILING_AN_OP = 900_000
_COMPILING_A_PRODUCT = 22_000_000
_COMPILING_A_WINDOW = 7_000_000
_COMPILING_A_WIDE_CONVOLUTION = 45_000_000  # Its filters are packed, or evaluated for Winograd's method.
_WIDE_DEPTH = 3 * 3 * 32

# They make no new elements.
VIEWS = frozenset(
    [prim.identity, prim.detach, prim.anew, prim.assign, prim.check, prim.bitcast, prim.real, prim.imag]
) | {prim.reshape, prim.transpose, prim.broadcast, prim.flip, prim.slice_, prim.window}
_FUSED = {prim.constant, prim.size, prim.iota, prim.pad, prim.concat, prim.gather, prim.scatter, prim.reduce}


def elements(types: Sequence[TensorType]) -> int:
    return sum([math.prod(cast("tuple[int, ...]", type.shape)) for type in types])


@dataclass
class Work:
    time: float = 0  # On NumPy.
    native: float = 0  # What a kernel takes too, apart from its products.
    products: float = 0  # The part of `time` that is multiply-adds.
    drawing: float = 0  # The part that is drawing random bits, which a derivative does only once.
    compiling: float = _COMPILING
    packing: float = 0  # The part of that which a derivative has only once.
    computes: bool = False  # Whether it does more than view its operands.
    multiplies: bool = False
    gathers: bool = False
    factorises: bool = False
    has_images: bool = False  # Whether it slides windows over operands whose channels come first.
    is_strided: bool = False  # Whether those windows skip positions.
    is_repeatable: bool = True  # Whether its derivative may do it again, as it may not a sort or a factorisation.

    @property
    def is_small(self) -> bool:
        """Whether dispatching is much of it."""
        return self.native < 2 * _DISPATCH

    @property
    def convolves(self) -> bool:
        return self.multiplies and self.has_images

    @property
    def pools(self) -> bool:
        return self.has_images and not self.multiplies

    @property
    def _compiling_derivative(self) -> float:
        """That of a strided convolution has a product for each phase."""
        copies = 4 if self.convolves and self.is_strided else 2
        return copies * (self.compiling - _COMPILING - self.packing) + self.packing + _COMPILING_AN_OP

    @property
    def gain(self) -> float:
        """What a kernel is likely to save. Unlike NumPy's, its products use all threads."""
        return self.time - self.native - self.products / 2

    @property
    def sure_gain(self) -> float:
        """What it saves even on one thread."""
        return max(self.time - self.native - self.products, 0)

    @staticmethod
    def of(kind: OpKind, inputs: Sequence[TensorType], attrs: dict[str, Any], results: Sequence[TensorType]) -> Work:
        work = Work()
        work._count(kind, inputs, attrs, results)
        work.native = _NATIVE_CALL + _NATIVE_ELEMENT * elements([*inputs, *results])
        if isinstance(kind, Primitive):  # Its one dispatch stays.
            work.time -= _DISPATCH
        return work

    @staticmethod
    def of_script(block: Block) -> Work:
        """Primitives that call NumPy directly. Most have the same code as another, which is compiled once."""
        work = Work()
        work._count_block(block)
        work.time -= (_DISPATCH - _SCRIPTED_DISPATCH) * len(block.ops)
        work.native = _NATIVE_CALL + _NATIVE_ELEMENT * elements([y.type for op in block.ops for y in op.results])
        work.compiling = _COMPILING + _COMPILING_A_PRODUCT + _COMPILING_AN_OP * len(block.ops)
        return work

    @staticmethod
    def of_derivatives(steps: Sequence[Work]) -> Work:
        """A derivative is about twice the work, and the walk costs three dispatches a step."""
        return Work(
            time=sum((5 if work.pools else 2) * work.time - work.drawing + 3 * _DISPATCH for work in steps),
            native=_NATIVE_CALL + sum(work.native for work in steps),
            products=sum(2 * work.products for work in steps),
            compiling=_COMPILING + sum(work._compiling_derivative for work in steps),
            factorises=any(work.factorises for work in steps),
        )

    @staticmethod
    def of_update(parameters: Sequence[TensorType], gradients: Sequence[TensorType], passes: int) -> Work:
        """An optimizer's step, which goes over each gradient so many times. Rows have to be scattered too."""
        count, rows = elements(gradients), elements([g for g, x in zip(gradients, parameters, strict=True) if g != x])
        each, each_shape = 1 + 0.25 * passes, 3 + 0.5 * passes  # As so many ops to compile.
        return Work(
            time=passes * count * _SIMPLE_ELEMENT + rows * _ROW_ELEMENT + (passes + 6) * len(parameters) * _DISPATCH,
            native=count * 4 * _NATIVE_ELEMENT + len(parameters) * _DISPATCH,
            compiling=_COMPILING + _COMPILING_AN_OP * (10 + each * len(parameters) + each_shape * len(set(parameters))),
        )

    def scaled(self, factor: float) -> Work:
        return replace(
            self, **{name: getattr(self, name) * factor for name in ("time", "native", "products", "drawing")}
        )

    def the_first_time(self) -> Work:
        """On NumPy, new sizes also mean tracing, which takes about twice as long as a small run."""
        return replace(self, time=self.time + 2 * min(self.time, 50 * _DISPATCH))

    def _count(
        self, kind: OpKind, inputs: Sequence[TensorType], attrs: dict[str, Any], results: Sequence[TensorType]
    ) -> None:
        if isinstance(kind, Routine) and kind.shortcut:
            self.time += 4 * _DISPATCH + elements(inputs[-1:]) * _SELECTED_ELEMENT
            self.compiling += _COMPILING_A_PRODUCT
            self.computes, self.is_repeatable = True, False
            return
        if isinstance(kind, Composite):
            self.has_images |= attrs.get("channel_last") is False
            self.is_strided |= max(attrs.get("strides", [1])) > 1
            self._count_block(kind.body(inputs, attrs))
            return
        assert isinstance(kind, Primitive)
        if attrs.get("defines"):
            raise UnsupportedError("the sizes depend on the values of the operands")
        self.time += _DISPATCH
        self.compiling += _COMPILING_A_WINDOW * (kind is prim.window)
        if kind in VIEWS or kind is prim.scan:
            return
        self.computes = True
        self.compiling += _COMPILING_AN_OP
        if kind is prim.contract:
            self._count_product(inputs, attrs, results)
            return
        self.gathers |= kind is prim.gather
        self.factorises |= kind in prim.FACTORISATIONS
        self.is_repeatable &= kind.elementwise or kind in _FUSED
        if kind.elementwise and results[0].dtype is DType.uint64:
            self.time += (time := elements(results) * _RANDOM_BITS_ELEMENT)
            self.drawing += time
            return
        counted = inputs[:1] if kind is prim.reduce else inputs[1:2] if kind is prim.scatter else results
        is_pooling = kind is prim.reduce and self.has_images
        self.time += elements(counted) * (_POOLED_ELEMENT if is_pooling else _ELEMENT.get(kind, _SIMPLE_ELEMENT))
        if kind is prim.scatter:
            self.time += elements(results) * _SIMPLE_ELEMENT

    def _count_product(
        self, inputs: Sequence[TensorType], attrs: dict[str, Any], results: Sequence[TensorType]
    ) -> None:
        x = inputs[0]
        depth = math.prod(cast(tuple[int, ...], x.shape[x.rank - attrs["depth"] :]))
        products = elements(results) * depth * _MULTIPLY_ADD
        window = _GROUPED_WINDOW_ELEMENT if attrs["batch"] else _SIMPLE_ELEMENT  # NumPy goes through the windows.
        gathered = elements([x]) * window + elements(inputs[1:]) * _FILTER_ELEMENT if attrs["depth"] > 1 else 0
        self.time += products + gathered + elements([*inputs, *results]) * _SIMPLE_ELEMENT / 2
        self.products += products
        packing = _COMPILING_A_WIDE_CONVOLUTION * (attrs["depth"] > 1 and depth >= _WIDE_DEPTH)
        self.compiling, self.packing = self.compiling + _COMPILING_A_PRODUCT + packing, self.packing + packing
        self.multiplies = True

    def _count_block(self, block: Block) -> None:
        for op in block.ops:
            self._count(op.kind, [x.type for x in op.inputs], op.attrs, [y.type for y in op.results])
            time, products = self.time, self.products
            for inner in op.blocks:
                self._count_block(inner)
            if op.kind is prim.scan and isinstance(steps := op.attrs["length"], int):  # Its body compiles once.
                self.time += (self.time - time) * (steps - 1)
                self.products += (self.products - products) * (steps - 1)
