"""Checks that every op's tests share: eager against a reference, compiled against eager, and numeric gradients."""

import numpy as np

from graphc import static
from graphc.framework.defaults import statically
from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.tracing import core
from graphc.tracing.bind import apply, eagerly
from graphc.tracing.placement import card_of_tensor, named_card, settled
from graphc.transforms.backprop import backpropagate

TOLERANCE = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 3e-5, "complex64": 3e-5}


def normal(*shape, dtype="float32", seed=0):
    rng = np.random.default_rng([seed, *shape])
    values = rng.standard_normal(shape)
    return np.asarray(values + 1j * rng.standard_normal(shape) if "complex" in dtype else values).astype(dtype)


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def assert_close(got, want, tolerance=None):
    """Same shape, NaN and infinities in the same places, and the rest within the dtype's tolerance."""
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape, f"shape {got.shape}, not {want.shape}"
    if got.dtype.kind in "biu":
        return np.testing.assert_array_equal(got, want)
    tolerance = tolerance or TOLERANCE.get(got.dtype.name, 1e-10)
    got, want = (a.astype("complex128" if a.dtype.kind == "c" else "float64") for a in (got, want))
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale * 0.1 + 1e-300)


def run_eagerly(function, *arrays):
    with eagerly():
        inputs = settled([core.constant(np.array(a)) for a in arrays], named_card(None))
        return [out.host_array for out in listed(function(*inputs))]


def build(function, *arrays, unknown=()):
    """A Program that applies `function` to feeds x0, x1, ... The axes in `unknown` are declared as -1."""
    main, startup = static.Program(), static.Program()
    with statically(), static.program_guard(main, startup):
        inputs = []
        for position, array in enumerate(arrays):
            shape = [-1 if axis in unknown else size for axis, size in enumerate(array.shape)]
            inputs.append(static.data(f"x{position}", shape, array.dtype))
            inputs[-1].stop_gradient = not inputs[-1].dtype.is_inexact
        return main, startup, listed(function(*inputs))


def run_compiled(function, *arrays, unknown=()):
    main, startup, outputs = build(function, *arrays, unknown=unknown)
    executor, scope = static.Executor(), static.Scope()
    executor.run(startup, scope=scope)
    results = executor.run(main, {f"x{i}": array for i, array in enumerate(arrays)}, outputs, scope=scope)
    for output, result in zip(outputs, results, strict=True):
        assert result.dtype == output.dtype.numpy
        assert all(size in (-1, actual) for size, actual in zip(output.shape, result.shape, strict=True))
    return results


def check_op(function, reference, *arrays, unknown=(), tolerance=None):
    """`function` of tensors agrees with `reference` of arrays, both eagerly and compiled."""
    arrays = [np.asarray(array) for array in arrays]
    with np.errstate(all="ignore"):
        expected = listed(reference(*arrays))
    eager, compiled = run_eagerly(function, *arrays), run_compiled(function, *arrays, unknown=unknown)
    for want, interpreted, got in zip(expected, eager, compiled, strict=True):
        assert got.dtype == interpreted.dtype
        assert_close(interpreted, want, tolerance)
        assert_close(got, want, tolerance)


def _with_gradients(function, seed):
    """A function that returns the gradients of a fixed random projection of `function`'s inexact results."""

    def loss(*inputs):
        total = 0.0
        for k, out in enumerate(out for out in listed(function(*inputs)) if out.dtype.is_inexact):
            phase = core.cast(core.reshape(core.iota(out.count), out.sizes), out.dtype.real) * 1.7 + (k + seed)
            weights = apply(prim.sin, settled(phase, card_of_tensor(out)) if out.is_eager else phase)
            weights = weights * (1 - 0.6j) if out.dtype.is_complex else weights
            total = total + core.cast(core.reduce(out * weights, "add"), DType.float64)
        return total

    def gradients(*inputs):
        wanted = [x for x in inputs if x.dtype.is_inexact]
        for x in wanted:
            x.stop_gradient = False
        total = loss(*inputs)
        found = backpropagate([total.value], [core.full((), 1, total.dtype)], [x.value for x in wanted])
        return [core.zeros_like(x) if gradient is None else gradient for x, gradient in zip(wanted, found, strict=True)]

    return loss, gradients


def check_gradient(function, *arrays, order=1, unknown=(), tolerance=2e-6):
    """Eager and compiled gradients agree with central differences, up to `order`. Pass float64 or complex128."""
    arrays = [np.asarray(array) for array in arrays]
    loss, gradients = _with_gradients(function, order)
    eager, compiled = run_eagerly(gradients, *arrays), run_compiled(gradients, *arrays, unknown=unknown)
    positions = [i for i, array in enumerate(arrays) if array.dtype.kind in "fc"]
    for position, interpreted, got in zip(positions, eager, compiled, strict=True):
        assert got.shape == arrays[position].shape
        np.testing.assert_allclose(got, interpreted, rtol=1e-8, atol=1e-9)
        for seed in range(2):
            direction = normal(*got.shape, dtype=got.dtype.name, seed=seed + 7)

            def at(step, position=position, direction=direction):
                moved = [a + step * direction if i == position else a for i, a in enumerate(arrays)]
                return run_eagerly(loss, *moved)[0]

            numeric = (at(1e-6) - at(-1e-6)) / 2e-6
            np.testing.assert_allclose(np.vdot(got, direction).real, numeric, rtol=tolerance, atol=tolerance)
    if order > 1:
        check_gradient(gradients, *arrays, order=order - 1, unknown=unknown, tolerance=tolerance)
