"""Combining rows by an index: the segments of a tensor, and the messages along the edges of a graph."""

from __future__ import annotations

from collections.abc import Callable

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Size
from graphc.ops.api import checked_index, public
from graphc.ops.manipulation.arguments import with_shape
from graphc.ops.manipulation.gathering import as_index_list
from graphc.tracing import core
from graphc.tracing.arithmetic import add, maximum, multiply, select, sign, subtract
from graphc.tracing.composite import whole
from graphc.tracing.precision import divide_by_counts, widen
from graphc.tracing.reference import neutral
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor

_REDUCTIONS = {"sum": "add", "mean": "add", "max": "max", "min": "min"}
_MESSAGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": add,
    "sub": subtract,
    "mul": multiply,
    "div": lambda x, y: x / (y + 1e-12),  # As in Paddle, 0 / 0 is 0.
}


def _rows(x: Tensor) -> Size:
    if not x.ndim:
        raise located(ShapeError, "a 0-d tensor has no rows")
    return x.sizes[0]


def _row_index(index: Tensor, rows: Size, what: str) -> Tensor:
    return checked_index(core.reshape(as_index_list(index), [index.count]), rows, what, negative=False)


@whole
def _combined(rows: Tensor, index: Tensor, how: str, count: Size, what: str) -> Tensor:
    """`count` rows, each of which combines those that `index` sends to it, or is 0 if there are none."""
    if how not in _REDUCTIONS:
        raise located(ArgumentError, f"reduce_op must be one of {list(_REDUCTIONS)}, not {how!r}")
    index = with_shape(_row_index(index, count, what), [_rows(rows)], what)
    mode, wide = _REDUCTIONS[how], widen(rows)
    start = core.full([count, *rows.sizes[1:]], neutral(mode, wide.dtype), wide.dtype)
    result = core.scatter(start, wide, index, mode=mode)
    if how != "sum":
        ones = core.full(index.sizes, 1, DType.int64)
        counts = core.scatter(core.full([count], 0, DType.int64), ones, index, mode="add")
        counts = core.insert_axes(counts, range(1, rows.ndim))
        result = _mean(result, maximum(counts, 1)) if how == "mean" else select(counts == 0, 0, result)
    return core.cast(result, rows.dtype)


def _mean(sums: Tensor, counts: Tensor) -> Tensor:
    if sums.dtype.is_inexact:
        return divide_by_counts(sums, counts)
    total = core.cast(sums, DType.int64)
    return sign(total) * (abs(total) // counts)


def _by_segment(how: str, what: str) -> Callable[..., Tensor]:
    def function(data: Tensor, segment_ids: Tensor) -> Tensor:
        if not segment_ids.dtype.is_integer:
            raise located(DTypeError, f"segment_ids must be an integer tensor, not {segment_ids.dtype.label}")
        last = maximum(core.reduce(core.cast(segment_ids, DType.int64), "max"), -1)
        return _combined(data, segment_ids, how, as_size(last + 1), "segment_ids")

    function.__name__ = function.__qualname__ = f"segment_{how}"
    function.__doc__ = (
        f"For each id up to the largest, the {what} of the rows of `data` that have it, or 0 if none has."
    )
    return public()(function)


segment_sum = _by_segment("sum", "sum")
segment_mean = _by_segment("mean", "mean")
segment_max = _by_segment("max", "maximum")
segment_min = _by_segment("min", "minimum")


def _sent(x: Tensor, index: Tensor, what: str) -> Tensor:
    return core.gather(x, _row_index(index, _rows(x), what))


def _messages(x: Tensor, y: Tensor, how: str, what: str) -> Tensor:
    """The first axes are the edges, and the others broadcast. A vector counts as a column."""
    if how not in _MESSAGES:
        raise located(ArgumentError, f"message_op must be one of {list(_MESSAGES)}, not {how!r}")
    rank, y = max(x.ndim, y.ndim, 2), with_shape(y, [_rows(x), *y.sizes[1:]], what)
    return _MESSAGES[how](*(core.insert_axes(part, range(1, 1 + rank - part.ndim)) for part in (x, y)))


def _node_count(x: Tensor, out_size: int | Tensor | None) -> Size:
    if isinstance(out_size, Tensor):
        return as_size(select(out_size > 0, out_size, _rows(x)))
    size = 0 if out_size is None else as_size(out_size)
    return _rows(x) if isinstance(size, int) and size <= 0 else size


@public()
def send_u_recv(
    x: Tensor, src_index: Tensor, dst_index: Tensor, reduce_op: str = "sum", out_size: int | Tensor | None = None
) -> Tensor:
    """Send rows of `x` along edges, and combine those that arrive at a node by "sum", "mean", "max" or "min".

    A node without any gets 0. There are `out_size` nodes or, unless that is positive, as many as `x` has rows.
    """
    return _combined(_sent(x, src_index, "src_index"), dst_index, reduce_op, _node_count(x, out_size), "dst_index")


@public()
def send_ue_recv(
    x: Tensor,
    y: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    message_op: str = "add",
    reduce_op: str = "sum",
    out_size: int | Tensor | None = None,
) -> Tensor:
    """`send_u_recv`, where each row first meets its edge's row of `y` in "add", "sub", "mul" or "div"."""
    messages = _messages(_sent(x, src_index, "src_index"), y, message_op, "y")
    return _combined(messages, dst_index, reduce_op, _node_count(x, out_size), "dst_index")


@public()
def send_uv(x: Tensor, y: Tensor, src_index: Tensor, dst_index: Tensor, message_op: str = "add") -> Tensor:
    """For each edge, "add", "sub", "mul" or "div" of its source's row of `x` and its destination's row of `y`."""
    ends = _sent(x, src_index, "src_index"), _sent(y, dst_index, "dst_index")
    return _messages(*ends, message_op, "the rows at dst_index")
