"""Quantization and exact integer products, against NumPy."""

import numpy as np
import pytest
from scipy.signal import correlate

import graphc
from graphc.graph.dtypes import DType
from graphc.nn.functional.quantized import (
    dequantize_linear,
    dynamic_parameters,
    integer_conv,
    integer_matmul,
    quantize_linear,
)
from tests.harness import check_gradient, check_op, normal


def codes(*shape, dtype="uint8"):
    info = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(info.min, info.max, shape, dtype, endpoint=True)


def quantized(x, scale, zero):
    info = np.iinfo(zero.dtype)
    return np.clip(np.rint(x / scale) + zero, info.min, info.max).astype(zero.dtype)


def test_quantizing_rounds_halves_to_even_and_saturates():
    x = np.concatenate([np.arange(-150, 150, 0.25), [1e30, -1e30, 5e6, -5e6, np.inf, -np.inf]]).astype("float32")
    zeros = [np.array(3, dtype) for dtype in ("uint8", "int8", "uint16", "int16")]
    check_op(
        lambda x, scale, *zeros: [quantize_linear(x, scale), *(quantize_linear(x, scale, zero) for zero in zeros)],
        lambda x, scale, *zeros: [quantized(x, scale, zero) for zero in (np.uint8(0), *zeros)],
        *(x, np.float32(0.5), *zeros),
        unknown=[0],
    )


def test_parameters_along_an_axis():
    def there_and_back(x, scale, zero):
        steps = quantize_linear(x, scale, zero, axis=1)
        return steps, dequantize_linear(steps, scale, zero, axis=-2)

    def reference(x, scale, zero):
        steps = quantized(x, scale[:, None], zero[:, None])
        return steps, (steps.astype("float32") - zero[:, None]) * scale[:, None]

    check_op(there_and_back, reference, normal(2, 3, 5), np.float32([0.01, 0.1, 1]), codes(3, dtype="int8"))


def test_the_scale_has_a_gradient():
    check_gradient(lambda *operands: dequantize_linear(*operands, axis=0), codes(3, 4), np.ones(3) / 7, codes(3))


def test_dynamic_parameters_cover_zero_and_the_values():
    def reference(x, axis=None):
        low, high = (f(x, axis, initial=0, keepdims=bool(axis)) for f in (np.min, np.max))
        scale = np.where(high == low, 1, (high - low) / np.float32(255))
        return scale, np.rint(-low / scale).astype("uint8")

    x = np.stack([normal(9), abs(normal(9)), -abs(normal(9)), np.zeros(9, "float32")])
    check_op(
        lambda x: [*dynamic_parameters(x), *dynamic_parameters(x, per_row=True)],
        lambda x: [*reference(x), *reference(x, 1)],
        x,
        unknown=[0],
    )


def test_integer_products_are_exact():
    def function(x, y, rows, columns, zero):
        return [
            integer_matmul(x, y),
            integer_matmul(x, y, rows, columns),
            integer_matmul(x[0, 0], y, zero),
            integer_matmul(x, y[:, 0], None, columns[0, 0]),
        ]

    def reference(*arrays):
        x, y, rows, columns, zero = (array.astype("int32") for array in arrays)
        return [x @ y, (x - rows) @ (y - columns), (x[0, 0] - zero) @ y, x @ (y[:, 0] - columns[0, 0])]

    arrays = codes(2, 5, 67), codes(67, 19, dtype="int8"), codes(2, 5, 1), codes(1, 19, dtype="int8"), np.uint8(201)
    check_op(function, reference, *arrays)


@pytest.mark.parametrize("channel_last", [False, True])
def test_a_convolution_is_padded_with_the_zero_point(channel_last):
    geometry = {"before": (1, 2), "strides": (2, 1), "dilations": (1, 1), "groups": 2, "channel_last": channel_last}

    def function(x, *others):
        y = integer_conv(x.transpose([0, 2, 3, 1]) if channel_last else x, *others, size=(3, 6), **geometry)
        return y.transpose([0, 3, 1, 2]) if channel_last else y

    def reference(*arrays):
        x, weight, x_zero, weight_zero = (array.astype("int32") for array in arrays)
        padded = np.pad(x[0] - x_zero, [(0, 0), (1, 1), (2, 1)]).reshape(2, 2, 7, 8)
        planes = [correlate(padded[k // 3], taps, "valid") for k, taps in enumerate(weight - weight_zero)]
        return np.concatenate(planes)[None, :, ::2]

    check_op(function, reference, codes(1, 4, 5, 5), codes(6, 2, 3, 3), np.uint8(77), codes(6, 1, 1, 1))


def test_parameters_that_do_not_fit_are_refused():
    x, one = graphc.ones([2, 3]), graphc.ones([])
    with pytest.raises(graphc.ShapeError, match=r"axis 0 of f32\[2,3\], must have the shape \[2\]"):
        quantize_linear(x, graphc.ones([3]), axis=0)
    with pytest.raises(TypeError, match="8 or 16 bits, not int32"):
        quantize_linear(x, one, dtype=DType.int32)
    with pytest.raises(TypeError, match="codes are int8, but their zero point is uint8"):
        dequantize_linear(x.astype("int8"), one, one.astype("uint8"))
