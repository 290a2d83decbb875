"""Replacing each use of a weight by ops on its narrow form."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc.framework.program import Program
from graphc.framework.variables import Parameter, Persistent, declared_variable, with_value
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ArgumentError, located
from graphc.graph.nodes import Op, Value
from graphc.graph.types import TensorType
from graphc.nn.functional.quantized import dequantize_linear, dynamic_parameters, quantize_linear
from graphc.ops.linalg import matmul
from graphc.passes.program.rules import rewrite_ops
from graphc.quantization import rounding
from graphc.quantization.calibration import observed_ranges
from graphc.quantization.weights import Use, Weights
from graphc.routines.block_weights import block_dequantize, block_matmul
from graphc.tracing import core
from graphc.tracing.bind import apply
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor


@dataclasses.dataclass(frozen=True)
class Scheme:
    bits: int
    half: DType | None  # For 16 bits.
    block: int | None  # Weights of a matrix's row that share a scale, if not all do.
    weights_only: bool


class Converter:
    """It converts Programs that share their weights. A variable's key is what all of them know it by."""

    def __init__(self, scheme: Scheme, arrays: Mapping[str, Array], is_chosen: Callable[[str], bool]) -> None:
        self.scheme, self.arrays, self.is_chosen = scheme, arrays, is_chosen
        self.made: dict[str, Tensor] = {}  # The new variables, by their keys.
        self._narrow: dict[object, list[Tensor]] = {}

    def converted(
        self, program: Program, keys: Mapping[str, str], samples: Iterable[Mapping[str, Any]] | None
    ) -> Program:
        """A Program whose variables have values of their own. `keys` has the key for each name of one."""
        own = program.copy()
        own.variables |= {name: _snapshot(name, own.variables[name], self.arrays[key]) for name, key in keys.items()}
        own.startup = None
        weights = Weights.laid_open(own, lambda name: self.is_chosen(keys.get(name, name)))
        rounded = {op: 1 - use.operand for op, use in weights.uses.items() if self._rounds_input(op)}
        ranges = {} if samples is None else observed_ranges(weights.program, rounded, samples)
        grids: dict[Value, list[Tensor]] = {}

        def rule(op: Op, inputs: list[Tensor]) -> Tensor | None:
            if (use := weights.uses.get(op)) is None:
                return None
            source = weights.stored(use.weight)[0]
            key, is_matrix = keys.get(str(source.name), f"constant_{source.name}"), _takes_matrix(op)
            # Programs share a variable, but each has its own Values.
            shared = (key if source is use.weight else use.weight, use.summed, is_matrix)
            if shared not in self._narrow:
                self._narrow[shared] = self._stored(key, weights.array(use.weight), use.summed, is_matrix)
            parts, x, value = self._narrow[shared], inputs[1 - use.operand], op.inputs[1 - use.operand]
            if op.kind is prim.gather:
                result = self._rows(parts, x)
            else:
                if value in ranges and value not in grids:
                    grids[value] = self._variables(key, _grid(*ranges[value]))
                grid = grids.get(value, []) if op in rounded else None
                multiply = self._product if is_matrix else self._with_whole_weight
                result = multiply(op, use, core.cast(x, DType.float32), parts, grid)
            return core.cast(result, op.results[0].type.dtype)

        result = rewrite_ops(weights.program, rule)
        weights.drop_unused(result)
        return result

    def _rounds_input(self, op: Op) -> bool:
        """Whether the op becomes one of two int8 tensors. A depthwise convolution would gain nothing."""
        if self.scheme.half or self.scheme.block or self.scheme.weights_only:
            return False
        if op.kind.name == "conv":
            return op.attrs["groups"] == 1 or op.inputs[1].type.shape[1] != 1
        return op.kind is prim.contract and _takes_matrix(op)

    def _stored(self, key: str, weight: Array, summed: tuple[int, ...], is_matrix: bool) -> list[Tensor]:
        """A matrix is stored with a row for each result, so that a table and a tied output layer are one."""
        scheme = self.scheme
        _require_range(key, weight, scheme.half or DType.float32)
        if is_matrix:
            depth = math.prod(weight.shape[axis] for axis in summed)
            weight, summed = weight.reshape(depth, -1).T if summed[0] == 0 else weight.reshape(-1, depth), (1,)
        if scheme.half:
            return self._variables(key, {scheme.half.label: weight.astype(scheme.half.numpy, "C")})
        arrays = (
            rounding.by_block(weight, scheme.bits, scheme.block)
            if is_matrix and scheme.block
            else rounding.by_channel(weight, summed)
        )
        return self._variables(key, dict(zip(("codes", "scales", "zeros", "columns"), arrays, strict=False)))

    def _variables(self, key: str, arrays: Mapping[str, Array]) -> list[Tensor]:
        prefixes = itertools.chain([key], (f"{key}_{k}" for k in itertools.count(1)))
        for prefix in prefixes:
            names = [f"{prefix}.{part}" for part in arrays]
            if not any(name in self.arrays or name in self.made for name in names):
                break
        for name, array in zip(names, arrays.values(), strict=True):
            variable = declared_variable(name, TensorType.of(array), is_parameter=False)
            self.made[name] = with_value(variable, np.asarray(array, order="C"))
        return [self.made[name] for name in names]

    def _decoded(self, parts: Sequence[Tensor]) -> Tensor:
        return core.cast(parts[0], DType.float32) if self.scheme.half else dequantize_linear(parts[0], parts[1])

    def _rows(self, parts: Sequence[Tensor], ids: Tensor) -> Tensor:
        rows = [core.gather(part, ids) for part in parts[:3]]
        if not self.scheme.block:
            return self._decoded(rows)
        return core.slice_axis(block_dequantize(*rows, bits=self.scheme.bits), ids.ndim, 0, parts[3].count) * parts[3]

    def _product(self, op: Op, use: Use, x: Tensor, parts: Sequence[Tensor], grid: Sequence[Tensor] | None) -> Tensor:
        depth = op.attrs["depth"]
        kept = x.ndim - depth
        x = core.flatten_axes(x, range(kept, x.ndim) if use.operand else range(depth))
        if self.scheme.block:
            y = block_matmul(x * parts[3], *parts[:3], bits=self.scheme.bits, rounds_x=not self.scheme.weights_only)
        else:
            y = matmul(_rounded(x, grid, per_row=True), self._decoded(parts), transpose_y=True)
        return core.reshape(y if use.operand else core.move_axes(y, [kept], [0]), op.results[0].type.shape)

    def _with_whole_weight(
        self, op: Op, use: Use, x: Tensor, parts: Sequence[Tensor], grid: Sequence[Tensor] | None
    ) -> Tensor:
        operands = [_rounded(x, grid, per_row=False), self._decoded(parts)]
        return apply(op.kind, *(operands if use.operand else operands[::-1]), **op.attrs)


def _takes_matrix(op: Op) -> bool:
    return op.kind is prim.gather or (op.kind is prim.contract and not op.attrs["batch"])


def _rounded(x: Tensor, grid: Sequence[Tensor] | None, per_row: bool) -> Tensor:
    """`x` on a grid of 256 points. For an empty `grid`, that is chosen at each run."""
    if grid is None:
        return x
    scale, zero = grid or dynamic_parameters(x, per_row=per_row)
    return dequantize_linear(quantize_linear(x, scale, zero), scale, zero)


def _grid(low: float, high: float) -> dict[str, Array]:
    scale = np.float32((high - low) / 255) or np.float32(1)
    return {"input_scale": np.array(scale), "input_zero": np.array(min(round(-low / scale), 255), np.uint8)}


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
