"""Comparing all that can be reached from two Python objects."""

import contextlib
import functools
import io
import types
import warnings
from unittest import mock

import numpy as np

import graphc
from graphc.jit import static_function
from graphc.tracing.shapes import ElementCount

_HIDDEN = ("forward", "_full_name", "_static_methods", "_forward_pre_hooks", "_forward_post_hooks")


def observed(thing):
    """A copy of the values as they are now, as nested tuples of a label and what it labels."""
    if isinstance(thing, graphc.Tensor):
        return f"{thing.dtype.label} tensor, stop_gradient={thing.stop_gradient}", np.array(thing.array)
    if isinstance(thing, ElementCount):  # Only the eager one can be called.
        return observed(int(thing))
    if isinstance(thing, dict):
        return type(thing).__name__, {key: observed(item) for key, item in thing.items() if key not in _HIDDEN}
    if isinstance(thing, list | tuple):
        return type(thing).__name__, dict(enumerate(map(observed, thing)))
    if isinstance(thing, float | np.ndarray):
        return type(thing).__name__, np.array(thing)
    if hasattr(thing, "__dict__") and not isinstance(thing, type | types.FunctionType | graphc.dtype | BaseException):
        return type(thing).__name__, observed(vars(thing))[1]
    return type(thing).__name__, repr(sorted(thing) if isinstance(thing, set) else thing)


def assert_same(got, want, path=""):
    assert got[0] == want[0], f"{path}: {got[0]} should be {want[0]}"
    if isinstance(want[1], dict):
        assert list(got[1]) == list(want[1]), f"{path}: the keys {list(got[1])} should be {list(want[1])}"
        for key, item in want[1].items():
            assert_same(got[1][key], item, f"{path}/{key}")
    elif isinstance(want[1], np.ndarray):
        tolerance = 1e-7 if want[0].startswith("float64") else 2e-5
        is_close = got[1].shape == want[1].shape and np.allclose(got[1], want[1], tolerance, tolerance, equal_nan=True)
        assert is_close, f"{path}: {got[1].tolist()} should be {want[1].tolist()}"
    else:
        assert got[1] == want[1], f"{path}: {got[1]} should be {want[1]}"


def same_as_eager(scenario=None, *, traces=None, falls_back=None):
    """Make a test of a generator that takes `to_static` or the identity. Each run must yield and print the same.

    It must compile whole, in `traces` traces if that is given, or else warn once, with the text `falls_back`.
    """
    if scenario is None:
        return functools.partial(same_as_eager, traces=traces, falls_back=falls_back)

    def run(compile):
        graphc.seed(0)
        with contextlib.redirect_stdout(io.StringIO()) as output:
            return [observed([seen, output.getvalue()]) for seen in scenario(compile)]

    def test():
        wanted = run(lambda function, *specs: function)
        compile = functools.partial(graphc.jit.to_static, full_graph=falls_back is None)
        with warnings.catch_warnings(record=True) as caught, counted_traces() as count:
            warnings.simplefilter("always")
            found = run(compile)
        assert wanted
        for step, (got, want) in enumerate(zip(found, wanted, strict=True)):
            assert_same(got, want, f"yield {step}")
        messages = [str(one.message) for one in caught]
        assert len(messages) == bool(falls_back) and all(falls_back in message for message in messages), messages
        assert all(one.filename == scenario.__code__.co_filename for one in caught)
        assert traces in (None, count.call_count), count.call_count

    return test


def counted_traces():
    return mock.patch.object(static_function, "traced", wraps=static_function.traced)


def tensor(*elements, grad=False):
    return graphc.to_tensor(np.array(elements, "float32"), stop_gradient=not grad)


def with_gradient(function, *elements):
    """The result for this vector, and the gradient of its sum."""
    result = function(x := tensor(*elements, grad=True))
    first = result[0] if isinstance(result, tuple | list) else result
    if not first.stop_gradient:
        first.sum().backward()
    return result, x.grad
