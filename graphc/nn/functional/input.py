"""From ids to vectors: embeddings, one-hot codes and masks."""

from __future__ import annotations

from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, located
from graphc.graph.sizes import Size, is_nonnegative
from graphc.nn.functional.support import as_float, require_rank, shaped
from graphc.ops.api import as_int, checked_index, public
from graphc.ops.linalg import norm
from graphc.ops.manipulation.arguments import length_to_hold
from graphc.tracing import core, views
from graphc.tracing.arithmetic import maximum, select
from graphc.tracing.bind import current_frame, rebind
from graphc.tracing.composite import composite
from graphc.tracing.mode import using
from graphc.tracing.precision import divide_by_counts, floating, widen, widened, working_dtype
from graphc.tracing.symbolic import as_size
from graphc.tracing.tape import saves
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients
from graphc.transforms.row_gradient import from_rows

__all__ = ["embedding", "embedding_renorm_", "label_smooth", "one_hot", "sequence_mask"]


@public()
def one_hot(x: Tensor, num_classes: int | Tensor = -1) -> Tensor:
    """A float32 tensor with a new last axis that is 1 at each id and 0 elsewhere. -1 classes means `max(x) + 1`."""
    count = as_size(num_classes)
    if count == -1:
        count = length_to_hold(core.cast(x, DType.int64))
    elif is_nonnegative(-1 - count):
        raise located(ArgumentError, f"num_classes must be -1 or at least 0, not {count}")
    return _one_hot(checked_index(x, count, "class", negative=False), count=count)


@composite("one_hot")
def _one_hot(ids: Tensor, *, count: Size) -> Tensor:
    return core.cast(core.insert_axes(ids, [ids.ndim]) == core.iota(count), DType.float32)


@public()
def sequence_mask(x: Tensor, maxlen: int | Tensor | None = None, dtype: DTypeLike = "int64") -> Tensor:
    """A new last axis that is 1 below each length in `x`, and else 0. `maxlen` is by default the longest."""
    lengths = core.cast(x, DType.int64)
    count = -1 if maxlen is None else as_size(maxlen)
    if is_nonnegative(-1 - count):
        count = length_to_hold(lengths - 1)
    return core.cast(core.iota(count) < core.insert_axes(lengths, [x.ndim]), as_dtype(dtype))


@public()
def label_smooth(label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1) -> Tensor:
    """`(1 - epsilon) * label + epsilon * prior_dist`. That is a distribution over the last axis, by default uniform."""
    if not 0 <= as_float(epsilon, "epsilon") <= 1:
        raise located(ArgumentError, f"epsilon must be between 0 and 1, not {epsilon}")
    classes = floating(label, "label").sizes[-1] if label.ndim else 1
    if prior_dist is None:
        prior = 1 / core.scalar(classes, working_dtype(label.dtype))
    else:
        prior = shaped(core.reshape(floating(prior_dist, "prior_dist"), [prior_dist.count]), [classes], "prior_dist")
    return _label_smooth(label, prior, epsilon=float(epsilon))


@composite("label_smooth")
@widened
def _label_smooth(label: Tensor, prior: Tensor, *, epsilon: float) -> Tensor:
    return (1 - epsilon) * label + epsilon * core.cast(prior, label.dtype)


def _checked_ids(x: Tensor, weight: Tensor) -> Tensor:
    require_rank(floating(weight, "weight", or_complex=True), 2, "weight")
    return checked_index(x, weight.sizes[0], "id", negative=False)


@public()
def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    """The rows of `weight` that the ids in `x` name. An id outside the table always raises.

    The row `padding_idx` reads as zero and is not trained. `max_norm` first applies `embedding_renorm_`. With `sparse`
    the gradient stays (ids, rows); with `scale_grad_by_freq` each row's is divided by its count in `x`.
    """
    ids, height = _checked_ids(x, weight), weight.sizes[0]
    padding: Size | None = None
    if padding_idx is not None:
        index = as_int(padding_idx, "padding_idx")
        if isinstance(height, int) and height and not -height <= index < height:
            raise located(ArgumentError, f"padding_idx {index} is out of range for a table of {height} rows")
        padding = index + height if index < 0 else index
    if max_norm:
        embedding_renorm_(x, weight, max_norm, norm_type)
    return _embedding(weight, ids, padding=padding, sparse=bool(sparse), by_frequency=bool(scale_grad_by_freq))


def _without_padding(rows: Tensor, ids: Tensor, padding: Size | None) -> Tensor:
    return rows if padding is None else select(core.insert_axes(ids == padding, [ids.ndim]), 0, rows)


@composite("embedding")
def _embedding(weight: Tensor, ids: Tensor, *, padding: Size | None, sparse: bool, by_frequency: bool) -> Tensor:
    return _without_padding(core.gather(weight, ids), ids, padding)


@_embedding.vjp
def _embedding_vjp(
    grad: Tensor, out: Tensor, weight: Tensor, ids: Tensor, *, padding: Size | None, sparse: bool, by_frequency: bool
) -> Gradients:
    height, width = weight.sizes
    rows = _without_padding(grad, ids, padding)
    if by_frequency:
        counts = core.scatter(core.full([height], 0, ids.dtype), core.full(ids.sizes, 1, ids.dtype), ids, mode="add")
        if not sparse:  # Dividing the sums, since the share of one use may vanish in half precision.
            sums = core.scatter(core.full(weight.sizes, 0, working_dtype(rows.dtype)), widen(rows), ids, mode="add")
            return [core.cast(divide_by_counts(sums, core.insert_axes(maximum(counts, 1), [1])), rows.dtype)]
        rows = divide_by_counts(rows, core.insert_axes(core.gather(counts, ids), [ids.ndim]))
    if sparse:
        return [from_rows(core.reshape(ids, [ids.count]), core.reshape(rows, [ids.count, width]), height)]
    return [core.scatter(core.zeros_like(weight), rows, ids, mode="add")]


def embedding_renorm_(x: Tensor, weight: Tensor, max_norm: float, norm_type: float = 2.0) -> Tensor:
    """Scale down, in place, each row of `weight` that `x` names and whose norm exceeds `max_norm`. Return `weight`."""
    ids, limit, p = _checked_ids(x, weight), as_float(max_norm, "max_norm"), as_float(norm_type, "norm_type")
    if current_frame() is not None or weight.value.producer is not None:
        return rebind(weight, _embedding_renorm(weight, ids, max_norm=limit, p=p))
    with using(grad_enabled=False):  # An eager leaf stays one, and its other rows are not copied.
        return views.scatter_into(weight, _limit_norm(core.gather(weight, ids), max_norm=limit, p=p), ids, mode="set")


@composite("embedding_renorm")
def _embedding_renorm(weight: Tensor, ids: Tensor, *, max_norm: float, p: float) -> Tensor:
    # A repeated id writes the same row again, so the ids need not be made unique.
    return core.scatter(weight, _limit_norm(core.gather(weight, ids), max_norm=max_norm, p=p), ids, mode="set")


@widened
def _limit_norm(rows: Tensor, *, max_norm: float, p: float) -> Tensor:
    length = norm(rows, p, -1, keepdim=True)
    return rows * select(length > max_norm, max_norm / (length + 1e-7), 1)


@_embedding_renorm.vjp
def _embedding_renorm_vjp(grad: Tensor, out: Tensor, weight: Tensor, ids: Tensor, **attrs: float) -> Gradients:
    return [grad]  # The rescaling is upkeep of the table, not part of the model.


saves(_embedding, operands=[1])
saves(_embedding_renorm)
