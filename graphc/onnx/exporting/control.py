"""Branches, loops, checks and computed sizes in ONNX."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.dtypes import DType
from graphc.graph.nodes import Op
from graphc.graph.primitives.control import PREDICATE
from graphc.graph.primitives.sources import INDEX
from graphc.onnx.exporting.primitives import flipped
from graphc.onnx.exporting.writer import Writer, form


def _with_sizes(w: Writer, op: Op, values: Sequence[str]) -> Sequence[str]:
    for x, result in zip(values, op.results, strict=False):
        w.learn_sizes(x, result.type, op.attrs.get("defines", ()))
    return values


@form("read_size")
def _read_size(w: Writer, op: Op, x: str) -> list[str]:
    w.define(op.attrs["defines"][0], w.reshape(x, (1,)))
    return []


@form("check")
def _check(w: Writer, op: Op, x: str, failed: str, *culprits: str) -> str:
    """ONNX has no assertion, but a Gather out of range fails, and runtimes report the node's name."""
    zero = w("Gather", w.constant([0]), w.cast(failed, DType.int64), label=op.attrs["message"].replace("{}", "?"))
    return w("Reshape", x, w("Add", w.shape(op.inputs[0].type.shape), zero), allowzero=1)


@form("host_call")
def _host_call(w: Writer, op: Op, *operands: str) -> list[str]:
    return [w.lacks("print" if op.attrs["function"] == "print" else "py_func")] * len(op.results)


@form("cond")
def _cond(w: Writer, op: Op, predicate: str, *captures: str) -> Sequence[str]:
    types = op.attrs["types"]
    taken, other = (w.subgraph([], types, lambda block=block: w.block(block, captures)) for block in op.blocks)
    return _with_sizes(w, op, w.several(len(types), "If", predicate, then_branch=taken, else_branch=other))


@form("while")
def _while(w: Writer, op: Op, *inputs: str) -> Sequence[str]:
    (test, body), types = op.blocks, [result.type for result in op.results]
    first, captures = inputs[: len(types)], inputs[len(types) :]

    def goes_on(carries: Sequence[str]) -> str:
        return w.block(test, [*_with_sizes(w, op, carries), *captures])[0]

    def step(number: str, condition: str, *carries: str) -> list[str]:
        results = w.block(body, [*_with_sizes(w, op, carries), *captures])
        return [goes_on(results), *results]

    begins, graph = goes_on(first), w.subgraph([INDEX, PREDICATE, *types], [PREDICATE, *types], step)
    return _with_sizes(w, op, w.several(len(types), "Loop", "", begins, *first, body=graph))


@form("scan")
def _scan(w: Writer, op: Op, *inputs: str) -> Sequence[str]:
    """As a Loop, since ONNX's Scan needs a sequence, and at least one step."""
    (body,), count, length, backwards = op.blocks, op.attrs["carries"], op.attrs["length"], op.attrs["reverse"]
    end, types = count + op.attrs["sequences"], [result.type for result in body.results]

    def step(number: str, condition: str, *carries: str) -> list[str]:
        row = w("Sub", w.scalar(length - 1), number) if backwards else number
        return [condition, *w.block(body, [*carries, *(w("Gather", x, row) for x in inputs[count:end]), *inputs[end:]])]

    graph = w.subgraph([INDEX, PREDICATE, *types[:count]], [PREDICATE, *types], step)
    results = w.several(len(types), "Loop", w.scalar(length), w.constant(True, DType.bool), *inputs[:count], body=graph)
    stacks = [w.reshape(x, value.type.shape) for x, value in zip(results[count:], op.results[count:], strict=True)]
    return [*results[:count], *(flipped(w, x, [0] * backwards) for x in stacks)]
