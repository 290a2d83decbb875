"""Turning what users feed into the exact arrays that compiled code takes, or saying what is wrong with it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.graph.sizes import Atom, as_symbol, substitute
from graphc.graph.types import TensorType
from graphc.tracing.device_arrays import DeviceArray
from graphc.tracing.tensor import Tensor

if TYPE_CHECKING:
    from graphc.gpu.cards import Card
    from graphc.passes.program.extract import Inputs, Source


def conform_feeds(
    source: Source, inputs: Inputs, feed: Mapping[str, Any], card: Card | None = None
) -> tuple[Array, ...]:
    """They are NumPy's arrays, unless they are on this card already."""
    missing = [name for name, _ in inputs.feeds if name not in feed]
    if missing:
        raise _missing(source, missing, feed)
    return tuple(_conformed(name, type, feed[name], card) for name, type in inputs.feeds)


def _missing(source: Source, names: Sequence[str], feed: Mapping[str, Any]) -> Exception:
    ops = source.program.block.ops
    user = next(
        (op for op in ops if any(v.producer and v.producer.attrs.get("name") == names[0] for v in op.inputs)), None
    )
    details = [f"it is needed by {user.location.call or user.kind} at {user.location}"] if user else []
    return located(ArgumentError, f"the feed lacks {', '.join(map(repr, names))}", *details, f"it has: {list(feed)}")


def _conformed(name: str, type: TensorType, given: Any, card: Card | None) -> Array:
    wanted = type.dtype.numpy
    given = given.array if isinstance(given, Tensor) else given
    try:
        array = cast(Array, given) if isinstance(given, DeviceArray) else np.asarray(given)
    except ValueError as error:
        raise located(ArgumentError, f"the feed {name!r} is not an array: {error}") from None
    if type.dtype is DType.bfloat16 and array.dtype == np.uint16:  # As `Tensor.numpy` gives it.
        array = array.view(wanted)
    if not hasattr(given, "dtype"):
        array = _converted(name, array, type.dtype)
    elif array.dtype.newbyteorder("=") != wanted:
        raise located(ArgumentError, f"the feed {name!r} is {array.dtype.name}, but it was declared {type.dtype.label}")
    if array.size == 1 and type.numel == 1:
        array = array.reshape(type.shape)  # type: ignore[arg-type]
    if array.ndim != type.rank or any(
        isinstance(n, int) and n != m for n, m in zip(type.shape, array.shape, strict=True)
    ):
        declared = [size if isinstance(size, int) else -1 for size in type.shape]
        raise located(ShapeError, f"the feed {name!r} has shape {list(array.shape)}, but it was declared {declared}")
    if isinstance(array, DeviceArray) and array.card is card:
        return array
    return np.require(array, wanted, ["C", "A", "E"]).view(wanted)


def _converted(name: str, array: Array, dtype: DType) -> Array:
    """Python numbers in the declared dtype. Floats may round, but nothing may be truncated or overflow."""
    if array.dtype.kind in "biuf" or (array.dtype.kind == "c" and dtype.is_complex):
        with np.errstate(all="ignore"):
            converted = array.astype(dtype.numpy)
        if np.array_equal(np.isfinite(converted), np.isfinite(array)) and (
            dtype.is_inexact or (converted == array).all()
        ):
            return converted
    raise located(
        ArgumentError,
        f"the feed {name!r} holds values that {dtype.label} cannot: {np.array2string(array, threshold=8)}",
    )


def feed_sizes(inputs: Inputs, arrays: Sequence[Array]) -> dict[Atom, int]:
    """The value of each symbol in the feeds' shapes."""
    axes = [
        (n, size, actual)
        for (n, type), a in zip(inputs.feeds, arrays, strict=True)
        for size, actual in zip(type.shape, a.shape, strict=True)
    ]
    sizes: dict[Atom, int] = {}
    for _, size, actual in axes:
        if (symbol := as_symbol(size)) is not None:
            sizes.setdefault(symbol, actual)
    for name, size, actual in axes:
        if substitute(size, sizes) != actual:
            raise located(
                ShapeError,
                f"the feed {name!r} has size {actual} where the others make {size} = {substitute(size, sizes)}",
            )
    return sizes
