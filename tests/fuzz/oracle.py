"""What the interpreter gives, and how far from it a correct result may be.

No fixed tolerance fits a random Program. So it is also interpreted with noise wherever compiled code is free to round
differently, and the spread of those results bounds the error of each element. Exact ops get no noise and no slack.
"""

import collections
import contextlib
import functools
import itertools

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.accuracy import AccuracyLimits
from graphc.passes.program.autodiff import expanded, has_gradients
from graphc.tracing.reference import REFERENCE
from graphc.tracing.replay import interpret

APPROXIMATE = [prim.exp, prim.expm1, prim.log, prim.log1p, prim.sin, prim.cos, prim.tanh, prim.erf, prim.pow_]
APPROXIMATE += [prim.atan2]
ROUNDED = [prim.add, prim.sub, prim.mul, prim.div, prim.sqrt, prim.abs_]
COMBINING = [prim.reduce, prim.cumulate, prim.contract, prim.scatter]
FACTORISING = [prim.solve, prim.solve_lower, prim.potrf, prim.geqrf, prim.gesdd, prim.heevd]
NOISE_IN_ULPS, SLACK = 6, 8


def widened(x):
    return np.asarray(x, np.complex128 if x.dtype.kind == "c" else np.float64)


def is_inexact(x):
    return x.dtype.kind not in "biu"


def _is_coarse(x):
    return (widened(x) * 16 == np.round(widened(x) * 16)).all()


def _error_scale(kind, reference, result, operands, attrs):
    """What the rounding error of each element is proportional to: 0 if it is exact, infinite if it is unspecified."""
    magnitude, mode = np.abs(widened(result)), attrs.get("mode", "add")
    finite = np.where(np.isfinite(magnitude), magnitude, np.inf if result.dtype.kind == "c" else 0)
    if kind in FACTORISING:
        return np.max(magnitude, initial=0) * 30 + finite
    if kind in (prim.max_, prim.min_) or mode in ("max", "min", "set"):
        return 0 * finite
    if kind in COMBINING and mode == "add":
        bound = reference(*(np.abs(widened(x)) if is_inexact(x) else x for x in operands), **attrs)
        is_exact = (bound < 2**15) & all(_is_coarse(x) for x in operands)
        terms = reference(*(np.ones(x.shape) if is_inexact(x) else x for x in operands), **attrs)
        in_turn = (
            terms if kind is prim.scatter else np.minimum(terms, AccuracyLimits().longest_sum)
        )  # Equal terms drift.
        bound = bound * (1 + in_turn / 256)
        return np.where(is_exact | (np.isnan(magnitude) & (finite == 0)), 0, np.where(bound < 1e38, bound, np.inf))
    if kind in COMBINING:  # A product may overflow in one order and not in another.
        logs = [np.abs(np.log(np.abs(widened(x)) + (x == 0))) if is_inexact(x) else x for x in operands]
        bound = reference(*logs, **attrs | {"mode": "add"})
        return np.where(bound < 80, finite * (1 + bound), np.inf)
    if result.dtype.kind == "c":
        return np.where(magnitude < 1e18, finite + (kind in APPROXIMATE), np.inf) * (8 if kind is prim.pow_ else 1)
    return finite if kind in APPROXIMATE or operands[0].dtype.kind == "c" else 0 * finite


def _perturbed(kind, reference, draw, disturbed, *operands, **attrs):
    if kind is prim.pow_ and disturbed and operands[0].dtype.kind == "f" and draw(()) < 0:
        base, exponent = operands  # Of a negative base there is a power only if the exponent happens to be whole.
        is_near = np.abs(exponent - np.round(exponent)) < 1e-3 * np.abs(exponent)
        operands = (base, np.where((base < 0) & is_near, np.round(exponent), exponent))
    results = reference(*operands, **attrs)
    if kind is prim.bitcast:  # The bits of a NaN are unspecified.
        bits = (draw(results.shape) * 0.9 * 2.0 ** (8 * results.itemsize - 1)).astype(f"i{results.itemsize}")
        return np.where(operands[0] != operands[0], np.asarray(bits).view(results.dtype), results)

    def with_noise(result):
        result = np.asarray(result)
        if not is_inexact(result):
            return result
        narrow = any(is_inexact(x) and x.real.dtype.itemsize < 8 for x in operands)
        unit = NOISE_IN_ULPS * np.finfo(np.float32 if narrow else np.float64).eps
        scale, noise = _error_scale(kind, reference, result, operands, attrs), draw(result.shape)
        if kind in ROUNDED and disturbed and not _is_coarse(result):  # Other operands may round the other way.
            scale = scale + np.where(np.isfinite(result), np.abs(widened(result)), 0) / NOISE_IN_ULPS
        disturbed.update([kind] if np.any(scale) else [])
        if result.dtype.kind == "c":
            noise = noise + 1j * draw(result.shape)
        anything = np.where(noise.real > 0.9, np.nan, 1e3 * noise)
        noisy = np.where(np.isfinite(scale), np.where(scale == 0, result, result + unit * scale * noise), anything)
        if kind in COMBINING:  # A sum that is within its error of 0 may be just that, which mere noise never hits.
            noisy = np.where((np.abs(widened(result)) < unit * scale) & (noise.real < -0.9), 0, noisy)
        if result.dtype.kind == "f" and kind in (*COMBINING, *FACTORISING, prim.max_, prim.min_):
            noisy = np.where(noisy == 0, 0 * noise, noisy)  # So is the sign of such a zero.
        return noisy.astype(np.float32) if narrow and result.dtype.kind == "f" else noisy

    return [with_noise(result) for result in results] if isinstance(results, list) else with_noise(results)


def _unless_misdirected(reference, draw, earlier, calls, x, updates, *indices, mode):
    """If noise moves a scatter's indices, other roundings may send its updates to places that no sample did."""
    seen, result = earlier[next(calls)], reference(x, updates, *indices, mode=mode)
    seen.add(tuple(index.tobytes() for index in indices))
    if len(seen) == 1:
        return result
    return np.full_like(result, np.nan) if is_inexact(result) else (draw(result.shape) > 0).astype(result.dtype)


def _wide_contract(*operands, narrow=REFERENCE[prim.contract], **attrs):
    """BLAS's long sums are less accurate than compiled ones."""
    y, first = operands[1], attrs["batch"]
    if y.dtype == np.float64 and np.prod(y.shape[first : first + attrs["depth"]]) > 4 * AccuracyLimits().longest_sum:
        return narrow(*(x.astype(np.longdouble) for x in operands), **attrs).astype(np.float64)
    return narrow(*(widened(x) if is_inexact(x) else x for x in operands), **attrs)


@contextlib.contextmanager
def _references(draw, scattered):
    saved, disturbed = dict(REFERENCE), set()
    REFERENCE[prim.contract] = _wide_contract
    for kind in (*APPROXIMATE, *ROUNDED, *COMBINING, *FACTORISING, prim.max_, prim.min_, prim.bitcast) if draw else ():
        REFERENCE[kind] = functools.partial(_perturbed, kind, REFERENCE[kind], draw, disturbed)
    if draw:
        arguments = (REFERENCE[prim.scatter], draw, scattered, itertools.count())
        REFERENCE[prim.scatter] = functools.partial(_unless_misdirected, *arguments)
    try:
        yield
    finally:
        REFERENCE.update(saved)


def outcome(program, feed, state, draw=None, scattered=None):
    """The fetches followed by the updated state, or the error."""
    state, program = dict(state), expanded(program) if has_gradients(program) else program
    try:
        with _references(draw, scattered):
            fetched = interpret(program, feed, program.block.results, state)
        return fetched + [state[name] for name in program.updates]
    except (ValueError, IndexError, ZeroDivisionError) as error:
        return error


def noisy_outcomes(program, feed, state, count):
    rng, scattered = np.random.default_rng(0), collections.defaultdict(set)
    draws = [np.ones, lambda shape: -np.ones(shape)]
    draws += [lambda shape: rng.choice([-1, 1], shape) * rng.uniform(0.5, 1, shape)] * (count - 2)
    for draw in draws:
        yield outcome(program, feed, state, draw, scattered)


def differs(got, want):
    return (got != want) & ((got == got) | (want == want))


def wrong_elements(got, want, noisy):
    """Where `got` is further from `want` than the `noisy` versions of it can explain."""
    with np.errstate(all="ignore"):
        if not is_inexact(want):
            return differs(got, want) & ~np.any([differs(other, want) for other in noisy], 0)
        last_place = {"float16": 2**-10, "bfloat16": 2**-7}.get(want.dtype.name, 0)
        got, want, noisy = widened(got), widened(want), [widened(other) for other in noisy]
        spread = np.max([np.where(differs(other, want), np.abs(other - want), 0) for other in noisy], 0)
        allowed = SLACK * spread + np.where(np.isfinite(want), last_place * np.abs(want), 0) + 1e-37
        return differs(got, want) & np.isfinite(spread) & ~(np.abs(got - want) <= allowed)
