"""Choosing the form of each contraction: the matrix kernel, that kernel split along K, or a plain reduction."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import cast

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.graph import Graph
from graphc.graph.nodes import Op, Value
from graphc.graph.sizes import product
from graphc.passes.cpu.target import as_cpu
from graphc.passes.cpu.tuning import CpuTuning
from graphc.passes.lowering.fields import VIEWS
from graphc.passes.plan.indexing import estimate
from graphc.passes.rewrite import disposable, revise
from graphc.passes.target import Target
from graphc.tracing import core
from graphc.tracing.control_flow import Tensors
from graphc.tracing.tensor import Tensor


def shape_contractions(program: Graph, target: Target) -> Graph:
    program = disposable(program)
    turned, tuning = _turned_results(program), as_cpu(target).tuning
    fixed = {op for op in program.block.walk() if op.kind is prim.contract and outlasts(op.inputs[1], program)}

    def rule(op: Op, inputs: Tensors) -> Tensor:
        if op in turned:
            x, y = (core.transpose(operand, [1, 0]) for operand in inputs)
            return core.transpose(shaped(y, x, 0, 1, False, tuning), [1, 0])
        return shaped(inputs[0], inputs[1], **op.attrs, fixed=op in fixed, tuning=tuning)

    return revise(program, rule, lambda op: op.kind is prim.contract)


def _turned_results(program: Graph) -> set[Op]:
    """The products of two matrices that are only used transposed, and whose operands are cheaper to turn than they."""
    users = Counter(value for op in program.block.walk() for value in op.inputs)
    found = set()
    for op in program.block.walk():
        source = op.inputs[0].producer if op.kind is prim.transpose else None
        if source is None or source.kind is not prim.contract or users[op.inputs[0]] > 1:
            continue
        x, y, result = (value.type for value in (*source.inputs, op.inputs[0]))
        is_plain = x.rank == y.rank == result.rank == 2 and source.attrs["batch"] == 0 and op.attrs["perm"] == (1, 0)
        if is_plain and estimate(result.numel) > estimate(x.numel) + estimate(y.numel):
            found.add(source)
    return found


def outlasts(value: Value, program: Graph) -> bool:
    """Whether an operand is a view or a cast of something that outlives the op, so that it is packed only once."""
    while value.producer is not None and (value.producer.kind in VIEWS or value.producer.kind is prim.cast):
        value = value.producer.inputs[0]
    source = value.producer
    if source is None:
        return True
    return source.kind is prim.pooled or (source.kind is prim.state and source.attrs["name"] not in program.updates)


def shaped(
    x: Tensor,
    y: Tensor,
    batch: int,
    depth: int,
    fixed: bool,
    tuning: CpuTuning,
    multiply: Callable[[Tensor, Tensor, int, int], Tensor] = core.contract,
) -> Tensor:
    """The contraction in its best form. `multiply` builds what is left for the matrix kernel."""
    outer, rows, summed = x.sizes[:batch], x.sizes[batch : x.ndim - depth], x.sizes[x.ndim - depth :]
    columns = y.sizes[batch + depth :]
    m, k, n = (estimate(product(sizes)) for sizes in (rows, summed, columns))
    if not (x.dtype.is_float or x.dtype is DType.int32) or n < 4 or k <= 2 or (m == 1 and not fixed):
        # The matrix kernel would leave most of its lanes empty, or use what it packs only once.
        return (_by_columns if product(columns) in (2, 3) and k > 2 and m > 1 else _as_reduction)(x, y, batch, depth)
    if estimate(product(outer)) * m * n > tuning.few_results or k < 16 * tuning.shortest_split:
        return multiply(x, y, batch, depth)
    if isinstance(summed[0], int) and estimate(product(summed[1:])) < 4 * tuning.shortest_split:
        pieces = next((count for count in (16, 10, 8, 5, 4, 2) if summed[0] % count == 0), 1)
        summed = (pieces, summed[0] // pieces, *summed[1:]) if pieces > 1 else summed
    rest = estimate(product(summed[1:]))
    if summed[0] == 1 or rest < tuning.shortest_split or 2 * m * n > rest * (m + n):
        return multiply(x, y, batch, depth)
    x, y = core.reshape(x, outer + rows + summed), core.reshape(y, outer + summed + columns)
    partial = multiply(core.move_axes(x, [batch + len(rows)], [batch]), y, batch + 1, len(summed) - 1)
    return core.reduce(partial, "add", [batch])


def _as_reduction(x: Tensor, y: Tensor, batch: int, depth: int) -> Tensor:
    left = core.reshape(x, x.sizes + (1,) * (y.ndim - batch - depth))
    right = core.insert_axes(y, range(batch, x.ndim - depth))
    return core.reduce(left * right, "add", range(x.ndim - depth, x.ndim))


def _by_columns(x: Tensor, y: Tensor, batch: int, depth: int) -> Tensor:
    """A sum for each of a few columns, whose own loop would otherwise be the innermost."""
    outer, columns = y.sizes[: batch + depth], y.sizes[batch + depth :]
    count = cast(int, product(columns))
    y = core.reshape(y, (*outer, count))
    sums = [_as_reduction(x, core.slice_axis(y, len(outer), column, 1), batch, depth) for column in range(count)]
    return core.reshape(core.concat(sums, x.ndim - depth), x.sizes[: x.ndim - depth] + columns)
