"""The NumPy meaning of every primitive: eager mode, the constant folder, and the oracle of the compiler's tests."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.accuracy import AccuracyLimits
from graphc.graph.dtypes import Array, DType, as_dtype
from graphc.graph.errors import CHECK_ERRORS, ShapeError, located
from graphc.graph.nodes import OpKind
from graphc.tracing.mode import mode
from graphc.tracing.reference_products import contract, innermost_axis

# `REFERENCE[primitive](*arrays, **attrs)`
REFERENCE: dict[OpKind, Callable[..., Any]] = {}

_ACCURACY = AccuracyLimits()
_LARGE = 1 << 14  # Elements, from which a few calls that run at full speed beat one that does not.
_COMBINE: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def neutral(combiner: str, dtype: DType) -> Any:
    """What a reduction of no elements gives."""
    if combiner in ("add", "mul"):
        return int(combiner == "mul")
    if dtype.is_integer:
        return np.iinfo(dtype.numpy).min if combiner == "max" else np.iinfo(dtype.numpy).max
    return combiner == "min" if dtype is DType.bool else np.inf if combiner == "min" else -np.inf


def check_message(message: str, culprits: Sequence[object]) -> str:
    """Fill in a `check` op's message. This is not `str.format`, since the text may come from a file."""
    pieces = message.split("{}", len(culprits))
    return "".join(piece + str(culprit) for piece, culprit in zip(pieces[:-1], culprits, strict=False)) + pieces[-1]


def _wide(x: Array) -> Array:
    """Half precision computes in float32."""
    return x.astype(np.float32) if x.dtype.itemsize == 2 and x.dtype.kind not in "iu" else x


def _in_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    def compute(*arrays: Array, **attrs: Any) -> Any:
        for x in arrays:
            if x.itemsize == 2:
                return function(*map(_wide, arrays), **attrs)
        return function(*arrays, **attrs)

    vars(compute)["without_halves"] = function
    return compute


def reference_for(kind: OpKind, has_halves: bool) -> Callable[..., Any]:
    """`REFERENCE[kind]`, without the widening if no operand needs it."""
    function = REFERENCE[kind]
    return function if has_halves else getattr(function, "without_halves", function)


def _erf(x: Array) -> Any:
    from scipy.special import erf

    return erf(x)


def _pow(x: Array, y: Array) -> Any:
    if x.dtype.kind == "f" and y.size == 1 and y.item() == 0.5:  # NumPy takes a root, which differs at -0.0 and -inf.
        return np.where(x == -np.inf, np.inf, np.power(x, y) + 0)
    if x.dtype.kind != "i":
        return np.power(x, y)
    inverted = np.where(np.abs(x) == 1, np.power(x, y & 1), 0)
    return np.where(y < 0, inverted, np.power(x, np.maximum(y, 0)))


def _complex(x: Array, y: Array) -> Array:
    result = np.empty(np.broadcast_shapes(x.shape, y.shape), np.result_type(x.dtype, np.complex64))
    result.real, result.imag = x, y
    return result


def _expm1(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.expm1(x)
    return np.where(x.real < 1, np.expm1(x), np.exp(x) - 1)  # NumPy's own overflows early, and then has a NaN part.


def _log1p(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.log1p(x)
    # NumPy's own adds the 1 first, which rounds a small real part away.
    far, excess = np.log(_complex(x.real + 1, x.imag)), x.real * (x.real + 2) + x.imag * x.imag
    return _complex(np.where(np.abs(excess) < 0.5, np.log1p(excess) / 2, far.real), far.imag)


def _cast(x: Array, *, dtype: DType) -> Array:
    if dtype is DType.bool:
        return np.not_equal(x, 0)
    if x.dtype.kind == "c" and not dtype.is_complex:
        x = x.real
    if x.dtype.kind == "f" and dtype.is_integer:
        if dtype is DType.uint64:  # The upper half of its range has the bits of negative int64.
            x = np.where((x >= 2.0**63) & (x < 2.0**64), x - 2.0**64, x)
        whole = np.where(np.abs(x) < 2.0**63, x, 0).astype(np.int64)
        x = np.where(x >= 2.0**63, 2**63 - 1, np.where(x <= -(2.0**63), -(2**63), whole))
    return (x.astype(np.float32) if dtype is DType.bfloat16 else x).astype(dtype.numpy)


def _select(mask: Array, x: Array, y: Array) -> Any:
    """`np.where` branches, which takes several times as long on a mask without a pattern, such as `relu`'s."""
    if mask.size < _LARGE or x.dtype != y.dtype or x.dtype.kind != "f":
        return np.where(mask, x, y)
    first, second = (side.view(f"u{x.itemsize}") for side in (x, y))
    chosen = (first ^ second) * mask
    chosen ^= second
    return chosen.view(x.dtype)


def _iota(*, length: int) -> Array:
    if length >= 2**60:  # NumPy refuses most of these, and gives an empty array for the longest.
        raise located(ShapeError, f"no tensor can hold {length} elements", at=mode.location)
    return np.arange(length)


def _lattice(starts: Sequence[int], shape: Sequence[int], steps: Sequence[int]) -> tuple[Any, ...]:
    return (*(slice(a, a + n * step, step) for a, n, step in zip(starts, shape, steps, strict=True)), ...)


def _pad(x: Array, fill: Array, *, starts: Sequence[int], shape: Sequence[int], steps: Sequence[int]) -> Array:
    result = np.full_like(x, fill, shape=shape, order="C" if 0 in x.strides else "K")
    result[_lattice(starts, x.shape, steps)] = x
    return result


def _window(x: Array, *, axis: int, length: int, stride: int, dilation: int) -> Array:
    count, step = (x.shape[axis] - (length - 1) * dilation - 1) // stride + 1, x.strides[axis]
    shape = (*x.shape[:axis], count, length, *x.shape[axis + 1 :])
    strides = (*x.strides[:axis], step * stride, step * dilation, *x.strides[axis + 1 :])
    raw = x.view(np.uint16) if as_dtype(x.dtype) is DType.bfloat16 else x
    return np.lib.stride_tricks.as_strided(raw, shape, strides, writeable=False).view(x.dtype)


def _clamped(x: Array, indices: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(np.maximum(np.minimum(i.astype(np.int64), n - 1), 0) for i, n in zip(indices, x.shape, strict=False))


def _scatter(x: Array, updates: Array, *indices: Array, mode: str) -> Array:
    is_long = np.broadcast(*indices).size > _ACCURACY.longest_chain or _ACCURACY.is_crowded(x.size, updates.size)
    result = np.array(x, np.float64 if is_long and mode == "add" and x.dtype == np.float32 else x.dtype)
    if mode == "set":
        result[_clamped(x, indices)] = np.array(updates, order="C")
    else:
        _COMBINE[mode].at(result, _clamped(x, indices), np.asarray(updates, result.dtype))
    return result


def _reduce(x: Array, *, mode: str, axes: tuple[int, ...]) -> Any:
    # NumPy sums pairwise along the last axis only, so the others need a wider accumulator, or to become the last.
    wide = np.result_type(x.dtype, np.float64) if mode == "add" and x.dtype.kind in "fc" else x.dtype
    count = math.prod(x.shape[axis] for axis in axes)
    if mode == "add" and x.dtype.kind in "fc" and wide == x.dtype and count > _ACCURACY.longest_sum:
        rows = np.moveaxis(x, axes, range(-len(axes), 0))
        return np.ascontiguousarray(rows).reshape(*rows.shape[: -len(axes)], count).sum(-1)
    reduce = functools.partial(_COMBINE[mode].reduce, dtype=wide, initial=neutral(mode, as_dtype(x.dtype)))
    if len(axes) > 1 and x.size >= _LARGE:
        innermost = innermost_axis(x, axes)
        if abs(x.strides[innermost]) > x.itemsize and count >= 8 * x.shape[innermost]:
            # Until it is left out, NumPy's inner loop has only the axes inside it, such as a few channels.
            x = reduce(x, tuple(axis for axis in axes if axis != innermost), keepdims=True)
    return reduce(x, axes)


def _cumulate(x: Array, *, mode: str, axis: int) -> Any:
    return _COMBINE[mode].accumulate(x, axis, np.result_type(x.dtype, np.float64) if x.dtype.kind in "fc" else x.dtype)


def _recur(x: Array, factors: Array, *, axis: int) -> Any:
    """By doubling: after each step, an element has the terms of twice as many before it."""
    totals, factors = (np.moveaxis(array, axis, 0).copy() for array in (x, factors))
    for reach in (1 << step for step in range((len(totals) - 1).bit_length())):
        totals[reach:] += factors[reach:] * totals[:-reach]
        factors[reach:] *= factors[:-reach]
    return np.moveaxis(totals, 0, axis)


def _fft(x: Array, *, axis: int, inverse: bool) -> Any:
    import scipy.fft  # Unlike NumPy's, it transforms several lines at once.

    if not x.size:
        return x.copy()
    return scipy.fft.ifft(x, axis=axis, norm="forward") if inverse else scipy.fft.fft(x, axis=axis)


def _fail_if(failed: Array, *culprits: Array, error: str, message: str) -> list[Array]:
    if failed:
        raise located(CHECK_ERRORS[error], check_message(message, [c.item() for c in culprits]), at=mode.location)
    return []


def _check(x: Array, failed: Array, *culprits: Array, error: str, message: str) -> Array:
    _fail_if(failed, *culprits, error=error, message=message)
    return x


_COMPUTING: dict[Any, Callable[..., Any]] = {
    prim.neg: np.negative,
    prim.abs_: np.abs,
    prim.floor: np.floor,
    prim.round_: np.rint,
    prim.sqrt: np.sqrt,
    prim.exp: np.exp,
    prim.expm1: _expm1,
    prim.log: np.log,
    prim.log1p: _log1p,
    prim.sin: np.sin,
    prim.cos: np.cos,
    prim.tanh: np.tanh,
    prim.erf: _erf,
    prim.add: np.add,
    prim.sub: np.subtract,
    prim.mul: np.multiply,
    prim.div: np.divide,
    prim.floordiv: np.floor_divide,
    prim.mod: np.mod,
    prim.pow_: _pow,
    prim.atan2: np.arctan2,
    prim.max_: np.maximum,
    prim.min_: np.minimum,
    prim.not_: np.invert,
    prim.and_: np.bitwise_and,
    prim.or_: np.bitwise_or,
    prim.xor: np.bitwise_xor,
    prim.shl: np.left_shift,
    prim.shr: np.right_shift,
    prim.eq: np.equal,
    prim.lt: np.less,
    prim.le: np.less_equal,
    prim.real: np.real,
    prim.imag: np.imag,
    prim.complex_: _complex,
    prim.cast: _cast,
    prim.scatter: _scatter,
    prim.reduce: _reduce,
    prim.cumulate: _cumulate,
    prim.recur: _recur,
    prim.fft: _fft,
    prim.argsort: lambda x: np.argsort(x, kind="stable"),
    prim.contract: contract,
}

REFERENCE.update({primitive: _in_float32(function) for primitive, function in _COMPUTING.items()})
REFERENCE.update(
    {
        prim.constant: lambda *, value: value,
        prim.size: lambda *, value: value,
        prim.iota: _iota,
        prim.identity: lambda x: x,
        prim.detach: lambda x: x,
        prim.anew: lambda x: x,
        prim.assign: lambda new, old, updated=0: new,
        prim.select: _select,
        prim.bitcast: lambda x, *, dtype: x.view(dtype.numpy),
        prim.reshape: lambda x, *, shape: x.reshape(shape),
        prim.transpose: lambda x, *, perm: x.transpose(perm),
        prim.broadcast: lambda x, *, shape: np.broadcast_to(x, shape),
        prim.flip: lambda x, *, axes: np.flip(x, axes),
        prim.slice_: lambda x, *, starts, shape, steps: x[_lattice(starts, shape, steps)],
        prim.pad: _pad,
        prim.window: _window,
        prim.concat: lambda *parts, axis: np.concatenate(parts, axis),
        prim.gather: lambda x, *indices: x[_clamped(x, indices)],
        prim.check: _check,
        prim.fail_if: _fail_if,
    }
)
