"""Products with new weights, lookups in a new table, and a learnt activation."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from graphc.framework.initializers import Constant
from graphc.framework.parameter import Attr
from graphc.graph.dtypes import DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, located
from graphc.nn import functional as F
from graphc.nn.functional.activation import with_slope
from graphc.nn.functional.support import one_of, require_rank
from graphc.ops.api import as_axis
from graphc.static.nn.owner import Owner, activated, channels_of, float_input, known_size
from graphc.tracing import core
from graphc.tracing.tensor import Tensor


def fc(
    x: Tensor | Sequence[Tensor],
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: Attr | Sequence[Attr] = None,
    bias_attr: Attr = None,
    activation: str | None = None,
    name: str | None = None,
) -> Tensor:
    """A fully connected layer with new parameters, over the axes from `num_flatten_dims` on.

    Several inputs each get a weight, and their products are summed.
    """
    inputs: list[Any] = list(x) if isinstance(x, list | tuple) else [x]
    if not inputs or not all(isinstance(part, Tensor) and part.dtype.is_float for part in inputs):
        raise located(DTypeError, "x must be a floating-point Tensor, or a list of them")
    attrs: list[Any] = list(weight_attr) if isinstance(weight_attr, list | tuple) else [weight_attr] * len(inputs)
    if len(attrs) != len(inputs):
        raise located(ArgumentError, f"there are {len(inputs)} inputs, but {len(attrs)} weight_attr")
    owner, products = Owner("fc", name, inputs[0].dtype), []
    for part, attr in zip(inputs, attrs, strict=True):
        kept = as_axis(num_flatten_dims, part.ndim)
        features = known_size(part, *range(kept, part.ndim))
        weight = owner.weight([features, size], attr)
        products.append(F.linear(core.reshape(part, (*part.sizes[:kept], features)), weight))
    out, bias = functools.reduce(lambda a, b: a + b, products), owner.bias([size], bias_attr)
    return activated(out if bias is None else out + bias, activation)


def bilinear_tensor_product(
    x: Tensor,
    y: Tensor,
    size: int,
    act: str | None = None,
    name: str | None = None,
    param_attr: Attr = None,
    bias_attr: Attr = None,
) -> Tensor:
    """`x @ W[k] @ y + b[k]` for each row and each of `size` new matrices."""
    for what, rows in {"x": x, "y": y}.items():
        require_rank(float_input(rows), 2, what)
    owner = Owner("bilinear_tensor_product", name, x.dtype)
    weight = owner.weight([size, known_size(x, 1), known_size(y, 1)], param_attr)
    return activated(F.bilinear(x, y, weight, owner.bias([1, size], bias_attr)), act)


def embedding(
    input: Tensor,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Attr = None,
    dtype: DTypeLike = "float32",
) -> Tensor:
    """The rows of a new table of this `size`, by id. With `is_sparse`, its gradient has only the rows in use."""
    if is_distributed:
        raise located(UnsupportedError, "is_distributed=True, which needs a parameter server, is not supported")
    if not isinstance(size, list | tuple) or len(size) != 2:
        raise located(ShapeError, f"size must be the table's height and width, not {size!r}")
    table = Owner("embedding", None, as_dtype(dtype)).weight(size, param_attr)
    return F.embedding(input, table, padding_idx, sparse=is_sparse)


def prelu(x: Tensor, mode: str, param_attr: Attr = None, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """`x` where it is positive, and elsewhere `x` times a new slope: one for "all", each "channel" or "element"."""
    least_rank = {"all": 0, "element": 1, "channel": 2}[one_of(mode, ("all", "channel", "element"), "mode")]
    owner = Owner("prelu", name, float_input(x, least_rank).dtype)
    if mode == "element":
        shape = [1, *(known_size(x, axis) for axis in range(1, x.ndim))]
        return with_slope(x, owner.weight(shape, param_attr, Constant(0.25)))
    count = channels_of(x, data_format) if mode == "channel" else 1
    shape = [1] if mode == "all" else [1, count, 1, 1] if data_format[1:2] == "C" else [1, 1, 1, count]
    return F.prelu(x, core.reshape(owner.weight(shape, param_attr, Constant(0.25)), [count]), data_format)
