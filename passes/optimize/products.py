"""Making a sum of shallow matrix products one deep product, as for the weights of an unrolled recurrence."""

from __future__ import annotations

from collections import Counter

from graphc.graph import primitives as prim
from graphc.graph.graph import Graph
from graphc.graph.nodes import Op, Value
from graphc.graph.sizes import product
from graphc.passes.plan.indexing import estimate
from graphc.passes.rewrite import rewrite
from graphc.passes.tuning import Tuning
from graphc.tracing import core
from graphc.tracing.control_flow import Tensors
from graphc.tracing.tensor import Tensor


def count_users(program: Graph) -> Counter[Value]:
    ops = list(program.block.walk())
    users = Counter(value for op in ops for value in op.inputs)
    users.update(value for block in (program.block, *(b for op in ops for b in op.blocks)) for value in block.results)
    users.update(program.updates.values())
    return users


def merge_products(program: Graph, tuning: Tuning) -> Graph:
    ops, users = list(program.block.walk()), count_users(program)
    terms: dict[Value, list[tuple[Op, bool]]] = {}  # The products that a value sums, and whether each is transposed.
    for op in ops:
        if op.kind is prim.contract and _is_shallow(op, tuning):
            terms[op.results[0]] = [(op, False)]
        elif op.kind in (prim.add, prim.transpose) and all(x in terms and users[x] == 1 for x in op.inputs):
            if op.kind is prim.transpose:
                terms[op.results[0]] = [
                    (term, turned ^ (op.attrs["perm"] == (1, 0))) for term, turned in terms.pop(op.inputs[0])
                ]
            elif op.inputs[0].type == op.inputs[1].type:
                terms[op.results[0]] = found = terms.pop(op.inputs[0])
                found += terms.pop(op.inputs[1])
    sums = {value.producer: found for value, found in terms.items() if len(found) >= tuning.fewest_merged}
    factors: dict[Op, Tensors] = {term: [] for found in sums.values() for term, _ in found}

    def rule(op: Op, inputs: Tensors) -> Tensor | None:
        if op in factors:
            factors[op] = inputs
        if op not in sums:
            return None
        lefts, rights = zip(*(_as_matrices(factors[term], turned) for term, turned in sums[op]), strict=True)
        return core.contract(core.concat(lefts, 1), core.concat(rights, 0), 0, 1)

    return rewrite(program, rule) if sums else program


def _is_shallow(op: Op, tuning: Tuning) -> bool:
    """Adding its result to the others' is then a good part of its work."""
    (x, y), result = (value.type for value in op.inputs), op.results[0].type
    if op.attrs["batch"] or result.rank != 2 or x.rank != y.rank or result.dtype.is_half or result.numel == 0:
        return False
    return estimate(product(y.shape[:-1])) <= min(tuning.shallow_depth, 4 * min(map(estimate, result.shape)))


def _as_matrices(factors: Tensors, turned: bool) -> tuple[Tensor, Tensor]:
    x, y = factors
    depth = product(y.sizes[:-1])
    x, y = core.reshape(x, (x.sizes[0], depth)), core.reshape(y, (depth, y.sizes[-1]))
    return (core.transpose(y, [1, 0]), core.transpose(x, [1, 0])) if turned else (x, y)
