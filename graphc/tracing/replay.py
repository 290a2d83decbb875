"""Replaying a recorded Block: into the Program being built, or, in eager mode, on arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.errors import Location, ShapeError, located
from graphc.graph.graph import Graph
from graphc.graph.liveness import last_users, live_part
from graphc.graph.nodes import Block, Literal, Op, Value
from graphc.graph.sizes import Atom, Shape, Size, as_symbol, substitute
from graphc.graph.types import TensorType, map_sizes
from graphc.tracing.bind import apply, bind, current_frame, on_numpy, read, recording
from graphc.tracing.mode import mode, using
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

# The location of the ops inside a composite, which take that of whoever uses it.
CALLER = Location("<composite>", 0, "")

Sizes = dict[Atom, Size]


def replay(
    block: Block,
    arguments: Sequence[Tensor],
    sizes: Sizes | None = None,
    source: Callable[[Op], Tensor] | None = None,
) -> list[Tensor]:
    """Do the Block's ops again on `arguments`, and return its results.

    `sizes` gives new meanings to size symbols, and receives those that the Block defines. `source` supplies the
    results of `data` and `state` ops.
    """
    sizes = {} if sizes is None else sizes
    tensors = dict(zip(block.params, arguments, strict=True))
    # Arrays are dropped after their last use.
    ends = {} if current_frame() else last_users(block)

    def operands(values: Sequence[Value]) -> list[Tensor]:
        return [Tensor(value) if isinstance(value, Literal) else tensors[value] for value in values]

    for op in block.ops:
        if source is not None and op.kind in (prim.data, prim.state):
            results, declared = [source(op)], op.results[0].type
            _learn_sizes(sizes, [declared], results, [size for size in declared.shape if as_symbol(size) not in sizes])
        else:
            with using(location=mode.location if op.location is CALLER else op.location):
                results = replay_op(op, operands(op.inputs), sizes)
        for old, new in zip(op.results, results, strict=True):
            tensors[old] = apply(prim.detach, new) if old.stop_gradient and old.has_own_stop else new
        for value in op.inputs:
            if ends.get(value) is op:
                tensors.pop(value, None)
    return operands(block.results)


def interpret(
    program: Graph, feed: Mapping[str, Array], fetches: Sequence[Value], state: dict[str, Array] | None = None
) -> list[Array]:
    """Run a Program in NumPy. Its updates are written to `state`."""
    state = {} if state is None else state
    pruned = live_part(program.block, [*fetches, *program.updates.values()])

    def source(op: Op) -> Tensor:
        array = (feed if op.kind is prim.data else state)[op.attrs["name"]]
        return Tensor(EagerValue(np.asarray(array)))

    with on_numpy(), using(grad_enabled=False):
        results = [np.array(result.array) for result in replay(pruned, (), source=source)]
    state.update(zip(program.updates, results[len(fetches) :], strict=True))
    return results[: len(fetches)]


def resized(item: Any, sizes: Sizes) -> Any:
    return map_sizes(item, lambda size: substitute(size, sizes)) if sizes else item


def _learn_sizes(sizes: Sizes, types: Sequence[TensorType], tensors: Sequence[Tensor], free: Sequence[Size]) -> None:
    for type, tensor in zip(types, tensors, strict=False):
        for declared, actual in zip(type.shape, tensor.sizes, strict=True):
            symbol = as_symbol(declared)
            if symbol is not None and declared in free:
                sizes[symbol] = actual


def replay_op(op: Op, inputs: list[Tensor], sizes: Sizes) -> list[Tensor]:
    frame = current_frame()
    defines: Shape = op.attrs.get("defines", ())
    if frame is None:
        if op.kind in _EAGER_CONTROL:
            return _EAGER_CONTROL[op.kind](op, inputs, sizes)
        return bind(op.kind, *inputs, **resized(op.attrs, sizes))
    for symbol in filter(None, map(as_symbol, defines)):
        sizes[symbol] = frame.program.fresh_symbol()
    blocks = []
    for block in op.blocks:
        with recording(frame.program, Block(), frame) as inner, using(grad_enabled=True):
            params = [inner.block.add_param(resized(p.type, sizes), p.stop_gradient) for p in block.params]
            inner.block.results = [read(x) for x in replay(block, [Tensor(param) for param in params], sizes)]
        blocks.append(inner.block)
    return bind(op.kind, *inputs, blocks=blocks, **resized(op.attrs, sizes))


def _read_size(op: Op, inputs: list[Tensor], sizes: Sizes) -> list[Tensor]:
    size, symbol = int(inputs[0].array), as_symbol(op.attrs["defines"][0])
    if size < 0 or symbol is None:
        raise located(ShapeError, f"a size must be at least 0, but it is {size}", at=mode.location)
    sizes[symbol] = size
    return []


def _cond(op: Op, inputs: list[Tensor], sizes: Sizes) -> list[Tensor]:
    results = replay(op.blocks[0 if inputs[0].array else 1], inputs[1:], sizes)
    _learn_sizes(sizes, op.attrs["types"], results, op.attrs.get("defines", ()))
    return results


def _while(op: Op, inputs: list[Tensor], sizes: Sizes) -> list[Tensor]:
    test, body = op.blocks
    carries, captures = inputs[: len(op.results)], inputs[len(op.results) :]
    while True:
        _learn_sizes(sizes, [param.type for param in body.params], carries, op.attrs.get("defines", ()))
        if not replay(test, carries + captures, sizes)[0].array:
            return carries
        carries = replay(body, carries + captures, sizes)


def _scan(op: Op, inputs: list[Tensor], sizes: Sizes) -> list[Tensor]:
    count, end = op.attrs["carries"], op.attrs["carries"] + op.attrs["sequences"]
    carries, order = inputs[:count], -1 if op.attrs["reverse"] else 1
    rows: list[list[Tensor]] = []
    for step in range(resized(op.attrs["length"], sizes))[::order]:
        index = Tensor(EagerValue(np.array(step, np.int64)))
        items = [apply(prim.gather, sequence, index) for sequence in inputs[count:end]]
        results = replay(op.blocks[0], carries + items + inputs[end:], sizes)
        carries = results[:count]
        rows.append([apply(prim.reshape, y, shape=(1, *y.sizes)) for y in results[count:]])
    if not rows:
        types = [resized(result.type, sizes) for result in op.results[count:]]
        return carries + [Tensor(EagerValue(np.empty(type.shape, type.dtype.numpy))) for type in types]
    return carries + [apply(prim.concat, *column, axis=0) for column in zip(*rows[::order], strict=True)]


_EAGER_CONTROL: dict[Any, Callable[[Op, list[Tensor], Sizes], list[Tensor]]] = {
    prim.read_size: _read_size,
    prim.cond: _cond,
    prim.while_: _while,
    prim.scan: _scan,
    prim.custom_gradient: lambda op, inputs, sizes: inputs[: op.attrs["outputs"]],
}
