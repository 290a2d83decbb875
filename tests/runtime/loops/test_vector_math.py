"""The error bounds of docs/accuracy.md. As a script, this file measures the errors densely."""

import itertools
import platform
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from native import compile_native

from graphc.runtime.cpu.machine import host_target, target_for
from graphc.runtime.loops import vector_math
from graphc.runtime.loops.lir import load, loop, store

DTYPES = ["float32", "float64"]
TARGETS = {"host": host_target()}
if platform.machine() == "x86_64":
    TARGETS["x86-64"] = target_for("x86-64")


def erf(x):
    """SciPy has no long double version. This series has positive terms only."""
    if x.dtype == np.float64:
        return scipy.special.erf(x)
    x = np.clip(x, -6.5, 6.5)
    total = np.ones_like(x)
    for k in range(150, 0, -1):
        total = 1 + total * (2 * x * x) / (2 * k + 1)
    return x * total * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1)))


REFERENCES = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "power")}
REFERENCES |= {"erf": erf, "atan2": np.arctan2}
BINARY = ("power", "atan2")


def compiled(name, dtype, target, lanes=8, **options):
    def body(count, out, *inputs):
        for i in loop(0, count, lanes):
            store(out + i, getattr(vector_math, name)(*(load(x + i, lanes) for x in inputs), **options))

    native = compile_native(body, *[dtype] * (3 if name in BINARY else 2), target=target)

    def run(*arrays):
        count = len(arrays[0])
        out, *padded = (np.resize(np.asarray(a, dtype), count + lanes) for a in (arrays[0], *arrays))
        native(count, out, *padded)
        return out[:count]

    return run


def special_values(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2, 3, 2.5, 2 / limits.eps - 1, limits.max, np.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)


def arguments(name, dtype, count, seed=0):
    """Special values, random bit patterns, and the ranges in which each function is hardest."""
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    patterns = rng.integers(0, 256, (2, count * limits.bits // 8), "uint8").view(dtype)
    patterns[np.isnan(patterns)] = 1
    top = np.log(float(limits.max))
    uniform = [rng.uniform(-width, width, (2, count)) for width in (0.5, 2, 10, 1.2 * top, 2e5, 2e6)]
    if name not in BINARY:
        zeros_and_peaks = rng.integers(0, 2**20, count) // rng.choice([1, 16], count) * np.arccos(np.longdouble(0))
        return [
            np.concatenate([special_values(dtype), *patterns, *(u[0] for u in uniform), zeros_and_peaks]).astype(dtype)
        ]
    bases = np.concatenate([rng.uniform(0.5, 2, count), abs(patterns[0]), 1 + rng.normal(0, 1e-5, count)]).astype(dtype)
    with np.errstate(all="ignore"):
        in_range = [bases, rng.uniform(-1.2 * top, top, len(bases)) / np.log(bases)]
        pairs = np.transpose(list(itertools.product(special_values(dtype), repeat=2)))
        return list(np.hstack([pairs, patterns, *uniform[:3], np.round(uniform[2]), in_range]).astype(dtype))


def largest_error(name, run, arrays):
    """In ULP. NaN and the sign must be right, and infinity counts as the number after the largest."""
    got, limits = run(*arrays), np.finfo(arrays[0].dtype)
    wide = np.float64 if limits.bits == 32 else np.longdouble
    with np.errstate(all="ignore"):
        want = REFERENCES[name](*(array.astype(wide) for array in arrays))
        np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
        got, want = got[~np.isnan(want)].astype(wide), want[~np.isnan(want)]
        np.testing.assert_array_equal(np.signbit(got), np.signbit(want))
        assert name not in ("sin", "cos", "tanh", "erf") or abs(got).max(initial=0) <= 1
        overflow = np.ldexp(wide(1), limits.maxexp)
        got, want = np.clip(got, -overflow, overflow), np.clip(want, -overflow, overflow)
        exponents = np.frexp(np.clip(abs(want), limits.tiny, limits.max))[1]
        return float((abs(got - want) / np.ldexp(wide(1), exponents - 1 - limits.nmant)).max(initial=0))


def documented_bound(name, dtype, target):
    text = (Path(__file__).parents[3] / "docs/accuracy.md").read_text()
    (row,) = re.findall(rf"^\| `{name.replace('power', 'pow')}` \|(.*)\|$", text, re.MULTILINE)
    return float(row.split("|")[DTYPES.index(dtype) + 2 * (not target.has_fma)])


@pytest.mark.parametrize("dtype", DTYPES)
def test_exp_has_the_same_bits_if_it_may_assume_no_positive_argument(dtype):
    x = -abs(np.concatenate([special_values(dtype), np.geomspace(1e-9, 900, 5000), np.linspace(0, 760, 5000)]))
    general, special = (compiled("exp", dtype, TARGETS["host"], may_be_positive=flag) for flag in (True, False))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(special(np.append(x, 0.0)), general(np.append(x, 0.0)))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", REFERENCES)
def test_errors_are_as_documented_for_any_lane_count(name, dtype, target):
    if dtype == "float64" and np.finfo(np.longdouble).nmant == 52:
        pytest.skip("the reference needs a long double that is wider than float64")
    arrays, run = arguments(name, dtype, 4000), compiled(name, dtype, TARGETS[target])
    assert largest_error(name, run, arrays) <= documented_bound(name, dtype, TARGETS[target])
    np.testing.assert_array_equal(compiled(name, dtype, TARGETS[target], lanes=1)(*arrays), run(*arrays))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_familiar_values_are_exact(dtype, target):
    familiar = {
        "exp": {0: 1, -1e9: 0, -np.inf: 0, 1e9: np.inf},
        "expm1": {0: 0, -50: -1},
        "log": {1: 0, 2: np.log(2)},
        "sin": {0: 0, np.pi / 2: 1, -np.pi / 2: -1},
        "cos": {0: 1, 1e-9: 1, np.pi: -1},
        "tanh": {0: 0, 20: 1, -np.inf: -1},
        "erf": {0: 0, 6: 1, -np.inf: -1},
    }
    for name, values in familiar.items():
        got = compiled(name, dtype, TARGETS[target])(list(values))
        np.testing.assert_array_equal(got, np.array(list(values.values()), dtype), err_msg=name)
    angles = compiled("atan2", dtype, TARGETS[target])([1, 1, 0, 1], [1, 0, -1, -1])
    np.testing.assert_array_equal(angles, (np.array([1, 2, 4, 3]) * np.pi / 4).astype(dtype))
    exact = [(x, y, x**y) for x in range(-3000, 3000) for y in range(54) if abs(x**y) <= 2 / float(np.finfo(dtype).eps)]
    exact += [(x * x, 0.5, x) for x in range(3000)] + [(2, y, 2.0**y) for y in range(-149, 128)]
    bases, exponents, powers = np.array(exact, dtype).T
    np.testing.assert_array_equal(compiled("power", dtype, TARGETS[target])(bases, exponents), powers)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("name", "low", "high"), [("sin", 1.55, 1.59), ("tanh", 7, 17), ("erf", 3.5, 5.1)])
def test_no_float32_near_the_peak_exceeds_one(name, low, high, target):
    x = np.arange(*np.array([low, high], "float32").view("int32"), dtype="int32").view("float32")
    assert compiled(name, "float32", TARGETS[target])(x).max() == 1


def dense_batches(name, dtype):
    yield from (arguments(name, dtype, 50_000, seed) for seed in range(8))
    if dtype == "float32" and name not in BINARY:
        for start in range(0, 2**32, 2**25):
            yield [np.arange(start, start + 2**25, 61, "int64").astype("uint32").view(dtype)]


if __name__ == "__main__":
    for name in REFERENCES:
        errors = []
        for target, dtype in itertools.product(TARGETS.values(), DTYPES):
            run = compiled(name, dtype, target)
            errors.append(max(largest_error(name, run, arrays) for arrays in dense_batches(name, dtype)))
        print(f"| `{name}` |", *(f"{error:.2f} |" for error in errors), flush=True)
