"""Replacing each use of a weight by ops on its narrow form."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.framework.program import Program
from graphc.framework.variables import Parameter, Persistent, declared_variable, with_value
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.graph.nodes import Op, Value
from graphc.graph.types import TensorType
from graphc.nn.functional.quantized import dequantize_linear, dynamic_parameters, quantize_linear
from graphc.nn.functional.straight_through import straight_through
from graphc.passes.program.rules import rewrite_ops
from graphc.quantization import rounding
from graphc.quantization.calibration import observed_ranges
from graphc.quantization.choice import Choice
from graphc.quantization.formats import Blocks, Narrow, Plain
from graphc.quantization.weights import Weights
from graphc.runtime.execution.parking import parkable_copy
from graphc.tracing import core
from graphc.tracing.bind import apply
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor


class Scheme(NamedTuple):
    bits: int
    tied_bits: int
    half: DType | None  # For 16 bits.
    block: int | None  # Weights of a matrix's row that share a scale, if not all do.
    weights_only: bool

    @property
    def rounds_tensors(self) -> bool:
        """Whether inputs are rounded to one grid, which samples can fix."""
        return not (self.half or self.block or self.weights_only)


class Source(NamedTuple):
    program: Program
    keys: Mapping[str, str]  # For each name of a variable, what all the model's Programs know it by.
    samples: Iterable[Mapping[str, Any]] | None


class _Weight(NamedTuple):
    """What the uses that share their codes have in common."""

    key: str
    computed: Value | None  # Unless it is the variable itself.
    summed: tuple[int, ...]
    is_matrix: bool


class Converter:
    def __init__(self, scheme: Scheme, arrays: Mapping[str, Array], choice: Choice) -> None:
        self.scheme, self.arrays, self.choice = scheme, arrays, choice
        self.made: dict[str, Tensor] = {}  # The new variables, by their keys.
        self._weights: dict[Op, _Weight] = {}
        self._readers: dict[_Weight, Callable[[], Array]] = {}

    def converted(self, sources: Sequence[Source]) -> list[Program]:
        """The Programs of one model, with variables that have values of their own."""
        found = [self._find_weights(source) for source in sources]
        self.choice.check(self.arrays, has_weights=bool(self._weights))
        tied = self._join_tied()
        narrow = {each: self._narrowed(each, each in tied) for each in dict.fromkeys(self._weights.values())}
        return [self._rewritten(each, narrow, source.samples) for each, source in zip(found, sources, strict=True)]

    def _find_weights(self, source: Source) -> Weights:
        _require_inference(source.program)
        own, keys = source.program.copy(), source.keys
        own.variables |= {name: _snapshot(name, own.variables[name], self.arrays[key]) for name, key in keys.items()}
        own.startup = None

        def key_of(value: Value) -> str:
            return keys.get(str(value.name), f"constant_{value.name}")

        weights = Weights.laid_open(own, lambda value: self.choice.takes(key_of(value)))
        for op, (value, summed, _) in weights.uses.items():
            key = key_of(first := weights.stored(value)[0])
            weight = _Weight(key, None if first is value and key in self.arrays else value, summed, _takes_matrix(op))
            self._weights[op], self._readers[weight] = weight, functools.partial(weights.array, value)
        return weights

    def _array(self, weight: _Weight) -> Array:
        array = self._readers[weight]()
        if not weight.is_matrix:
            return array
        depth = math.prod(array.shape[axis] for axis in weight.summed)
        return array.reshape(depth, -1).T if weight.summed[0] == 0 else array.reshape(-1, depth)

    def _join_tied(self) -> set[_Weight]:
        """The tables that are output layers too. An exporter may have given that a transposed copy, which goes."""
        tables = {each: self._array(each) for op, each in self._weights.items() if op.kind is prim.gather}
        tied = set()
        for op, weight in self._weights.items():
            if tables and weight.is_matrix and op.kind is prim.contract:
                matrix = self._array(weight)
                for table in (each for each in tables if each == weight or np.array_equal(tables[each], matrix)):
                    self._weights[op] = table
                    tied.add(table)
        return tied

    def _narrowed(self, weight: _Weight, is_tied: bool) -> Narrow:
        scheme, key, array = self.scheme, weight.key, self._array(weight)
        _require_range(key, array, scheme.half or DType.float32)
        if scheme.half:
            return Plain(*self._variables(key, codes=array.astype(scheme.half.numpy)))
        if scheme.block and weight.is_matrix:
            bits = scheme.tied_bits if is_tied else scheme.bits
            codes, scales, zeros, columns = rounding.by_block(array, bits, scheme.block)
            parts = self._variables(key, codes=codes, scales=scales, zeros=zeros, columns=columns)
            return Blocks._make([*parts, bits, not scheme.weights_only])
        codes, scales = rounding.by_channel(array, (1,) if weight.is_matrix else weight.summed)
        return Plain(*self._variables(key, codes=codes, scales=scales))

    def _variables(self, key: str, **arrays: Array) -> list[Tensor]:
        for prefix in itertools.chain([key], (f"{key}_{k}" for k in itertools.count(1))):
            names = [f"{prefix}.{part}" for part in arrays]
            if not any(name in self.arrays or name in self.made for name in names):
                break
        for name, array in zip(names, arrays.values(), strict=True):
            variable = declared_variable(name, TensorType.of(array), is_parameter=False)
            self.made[name] = with_value(variable, parkable_copy(None, array))
        return [self.made[name] for name in names]

    def _grid(self, key: str, low: float, high: float) -> list[Tensor]:
        """The scale, and the zero point unless that is 0, as after a relu."""
        scale = np.float32((high - low) / 255) or np.float32(1)
        zero = np.array(min(round(-low / scale), 255), np.uint8)
        return self._variables(key, input_scale=np.array(scale), **({"input_zero": zero} if zero else {}))

    def _rewritten(
        self, weights: Weights, narrow: Mapping[_Weight, Narrow], samples: Iterable[Mapping[str, Any]] | None
    ) -> Program:
        uses = weights.uses
        rounded = {op: 1 - uses[op].operand for op in uses if self.scheme.rounds_tensors and _has_integer_form(op)}
        ranges = {} if samples is None else observed_ranges(weights.program, rounded, samples)
        users = {op.inputs[operand]: op for op, operand in reversed(rounded.items())}
        grids = {value: self._grid(self._weights[users[value]].key, *limits) for value, limits in ranges.items()}

        def rule(op: Op, inputs: list[Tensor]) -> Tensor | None:
            if op not in uses:
                return None
            weight, place, type = narrow[self._weights[op]], 1 - uses[op].operand, op.results[0].type
            if op.kind is prim.gather:
                return core.cast(weight.rows(inputs[1]), type.dtype)
            x, is_matrix = core.cast(inputs[place], DType.float32), _takes_matrix(op)
            if is_matrix:
                depth = op.attrs["depth"]
                x = core.flatten_axes(x, range(depth) if place else range(x.ndim - depth, x.ndim))
            if op in rounded:
                x = _rounded(x, grids.get(op.inputs[place]), per_row=is_matrix)
            if isinstance(weight, Plain) and not is_matrix:
                y = apply(op.kind, *([weight.whole(), x] if place else [x, weight.whole()]), **op.attrs)
            else:
                y = core.move_axes(weight.times(x), [x.ndim - 1], [0]) if place else weight.times(x)
            return core.cast(core.reshape(y, type.shape), type.dtype)

        result = rewrite_ops(weights.program, rule)
        weights.drop_unused(result)
        return result


def _takes_matrix(op: Op) -> bool:
    return op.kind is prim.gather or (op.kind is prim.contract and not op.attrs["batch"])


def _has_integer_form(op: Op) -> bool:
    """Whether it pays to round the op's input too. For a depthwise convolution it does not."""
    if op.kind.name == "conv":
        return op.attrs["groups"] == 1 or op.inputs[1].type.shape[1] != 1
    return op.kind is prim.contract and _takes_matrix(op)


def _rounded(x: Tensor, grid: Sequence[Tensor] | None, per_row: bool) -> Tensor:
    """`x` on a grid of 256 points, which by default is chosen at each run."""
    # The `abs` tells the passes that rounding keeps the order, so that it may come before a relu or a pooling.
    scale, zero = (abs(grid[0]), grid[1] if grid[1:] else None) if grid else dynamic_parameters(x, per_row=per_row)
    return straight_through(x, dequantize_linear(quantize_linear(x, scale, zero), scale, zero))


def _require_inference(program: Program) -> None:
    for op in program.block.walk():
        if op.group or op.kind is prim.gradient:
            hint = "hint: quantize program.clone(for_test=True), taken before any gradient is asked for"
            raise located(UnsupportedError, f"the Program trains or differentiates, at {op.location}", hint)


def _require_range(key: str, weight: Array, dtype: DType) -> None:
    with np.errstate(all="ignore"):
        extremes = np.array([weight.min(), weight.max()])
        if not np.isfinite(extremes.astype(dtype.numpy)).all():
            found = max(map(float, extremes), key=abs)
            message = f"the weight {key!r} holds {found}, which is not a finite {dtype.label}"
            raise located(ArgumentError, message, f"hint: skip=[{key!r}] leaves it as it is")


def _snapshot(name: str, variable: Tensor, array: Array) -> Tensor:
    """A frozen variable that borrows the array, so that only one that is kept is ever copied."""
    snapshot = (Parameter if variable.is_parameter else Persistent)(EagerValue(array))
    snapshot.state_name, snapshot.stop_gradient = name, True
    return snapshot
