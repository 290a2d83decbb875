"""Data parallelism: every rank runs one Program on its own batch, and all take the same step.

Like autodiff, this pass appends ordinary ops to the user's Program. The gradients' collectives are inside composites,
so a run that needs no update, and a clone for testing, do not wait for other ranks.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphc.graph import edit
from graphc.graph.dtypes import DType
from graphc.graph.graph import Graph
from graphc.graph.nodes import Value
from graphc.graph.sizes import Size
from graphc.graph.types import TensorType
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import read, rebind, recording
from graphc.tracing.collectives import gathered, summable, summed, taken_from
from graphc.tracing.composite import composite
from graphc.tracing.mode import using
from graphc.tracing.random_bits import RNG_STATE, generator
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor
from graphc.transforms.row_gradient import as_rows, from_rows

BUCKET_BYTES = 32 << 20  # Each bucket costs a round trip, and no kernel fuses across it.
RANK = "@rank"
_STREAM_SPACING = 0xD1342543DE82EF95  # Any odd number that is no small multiple of the generator's own increment.


def average_gradients(gradients: Sequence[Tensor], most_rows: Sequence[int | None], ranks: int) -> list[Tensor]:
    """Each gradient's mean over the ranks. A sparse one stays sparse.

    `most_rows` has, for each sparse gradient, the most ids that any rank has, or None if only a run can tell.
    """
    averages, dense = list(gradients), []
    for position, (gradient, count) in enumerate(zip(gradients, most_rows, strict=True)):
        sparse = as_rows(gradient)
        if sparse is None:
            dense.append(position)
        else:
            ids, rows = sparse
            length = as_size(_most_rows(ids, ranks=ranks)) if count is None else count
            averages[position] = from_rows(*_all_gather_rows(ids, rows, length=length, ranks=ranks), gradient.sizes[0])
    for bucket in _buckets(dense, [gradient.type for gradient in gradients]):
        means = _all_reduce_mean(*(gradients[position] for position in bucket), ranks=ranks)
        for position, mean in zip(bucket, [means] if isinstance(means, Tensor) else means, strict=True):
            averages[position] = mean
    return averages


def _buckets(positions: Sequence[int], types: Sequence[TensorType]) -> list[list[int]]:
    """Groups of one dtype and at most BUCKET_BYTES, unless one gradient is larger by itself."""
    buckets: list[list[int]] = []
    filling: dict[DType, tuple[list[int], int]] = {}
    for position in positions:
        dtype, count = types[position].dtype, types[position].numel
        assert isinstance(count, int)  # It is a variable's.
        bucket, used = filling.get(dtype, ([], 0))
        if not bucket or (used + count) * dtype.itemsize > BUCKET_BYTES:
            bucket, used = [], 0
            buckets.append(bucket)
        bucket.append(position)
        filling[dtype] = bucket, used + count
    return buckets


@composite("all_reduce_mean")
def _all_reduce_mean(*gradients: Tensor, ranks: int) -> Tensor | tuple[Tensor, ...]:
    if ranks == 1:
        return gradients
    total = summed(core.concat([core.reshape(summable(g), [g.count]) for g in gradients], 0), ranks)
    means: list[Tensor] = []
    start: Size = 0
    for gradient in gradients:
        own = core.reshape(core.slice_axis(total, 0, start, gradient.count), gradient.sizes)
        means.append(core.cast(own / ranks, gradient.dtype))
        start = start + gradient.count
    return tuple(means)


@composite("most_rows")
def _most_rows(ids: Tensor, *, ranks: int) -> Tensor:
    count = core.scalar(ids.sizes[0], DType.int64)
    return count if ranks == 1 else core.reduce(gathered(count, ranks), "max")


@composite("all_gather_rows")
def _all_gather_rows(ids: Tensor, rows: Tensor, *, length: Size, ranks: int) -> tuple[Tensor, Tensor]:
    """All ranks' ids and their share of the mean. A rank with fewer than `length` pads with rows of zeros."""
    ids, rows = core.pad_axis(ids, 0, 0, length, fill=-1), core.pad_axis(rows, 0, 0, length)
    if ranks == 1:
        return ids, rows
    ids, rows = (core.reshape(gathered(x, ranks), (ranks * length, *x.sizes[1:])) for x in (ids, rows))
    # Padding repeats an id that is there anyway, or a lazy optimizer would move a row that no rank has used.
    return select(ids < 0, core.reduce(ids, "max"), ids), rows / ranks


def copy_from_first_rank(variables: Iterable[Tensor], ranks: int) -> None:
    """Give each variable rank 0's value: at once, or in the Program that is being recorded."""
    with using(grad_enabled=False, group=0):
        for variable in variables:
            rebind(variable, taken_from(variable, 0, ranks))


@composite("shift_stream")
def shift_stream(state: Tensor, rank: Tensor) -> Tensor:
    """The state of the random generator that is `rank` streams further on."""
    return state + core.cast(rank, DType.uint64) * _STREAM_SPACING


def separate_random_streams(program: Graph, rank: int) -> None:
    """Make the random ops that the Program has so far draw other numbers on each rank.

    The generator is shifted before them and back after them. So the state in the Scope, and in a checkpoint, belongs
    to no rank, and a job of any size can continue from it.
    """
    ops = program.block.ops
    start = max((position + 1 for position, op in enumerate(ops) if op.kind is shift_stream), default=0)
    first = next((k for k in range(start, len(ops)) if any(v.variable == RNG_STATE for v in ops[k].results)), None)
    if first is None:
        return
    (shared,), end = ops[first].results, len(ops)
    # Python supplies the rank, so that all ranks have the same IR and share their compiled code.
    program.supplied[RANK] = lambda: rank
    variable = Tensor(Value(TensorType(DType.int64, ())))
    variable.state_name = RANK
    with recording(program), using(grad_enabled=False, group=0):
        own = read(shift_stream(Tensor(shared), variable))
        edit.replace_operands(ops[first + 1 : end], {shared: own})
        edit.insert_after(program.block, {ops[first]: ops[end:]})
        rebind(generator, shift_stream(generator, -variable))
