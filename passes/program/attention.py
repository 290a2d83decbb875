"""Finding attention as users spell it, and making it one op before it is differentiated.

From a softmax, the search follows the scores back to a product and the weights on to another. The ops between are
then run on a stand-in that collects what they do, so that any spelling with the same primitives is found.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.nodes import Literal, Op, OpKind, Value
from graphc.graph.sizes import Shape
from graphc.graph.types import Constraints, TensorType
from graphc.passes.plan.indexing import may_exceed
from graphc.passes.program.attention_operands import constant_of, group_size, scale_moved_left
from graphc.passes.rewrite import GraphT
from graphc.passes.tuning import Tuning
from graphc.routines.attention import attention, capped_attention
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply, bind
from graphc.tracing.composite import VJP, Composite
from graphc.tracing.mode import using
from graphc.tracing.recorder import Frame
from graphc.tracing.reopened import ReopenedFrame
from graphc.tracing.tensor import Tensor

_LONGEST_CHAIN = 10  # Ops between the softmax and either product.
_WIDEST_HEAD = 512


def fuse_attention(program: GraphT, tuning: Tuning | type[Tuning] = Tuning, *, trains: bool = False) -> GraphT:
    """The Program, or a copy. It `trains` if it is yet to be differentiated, without saying so."""
    ops = list(program.block.walk())
    if not any(_is_large_softmax(op, tuning) for op in ops):
        return program
    result = program.copy()
    _fuse_in(Frame(result, result.block), tuning, trains or any(op.kind is prim.gradient for op in ops))
    result.reindex()
    return result


def fuse_recorded(frame: Frame) -> None:
    """In a scratch Block that is still being recorded."""
    if any(_is_large_softmax(op, Tuning) for op in frame.block.ops):
        _fuse_in(frame, Tuning, trains=False)


def _is_large_softmax(op: Op, tuning: Tuning | type[Tuning]) -> bool:
    if op.kind.name != "softmax":
        return False
    (type,) = (value.type for value in op.inputs)
    if type.dtype not in (DType.float32, DType.float64) or type.rank < 2 or op.attrs["axis"] != type.rank - 1:
        return False
    queries, keys = type.shape[-2:]
    most_keys = min(tuning.few_keys, tuning.narrow_scores) if may_exceed(queries, tuning.few_keys) else tuning.few_keys
    return may_exceed(queries, tuning.few_queries) and may_exceed(keys, most_keys)


def _fuse_in(frame: Frame, tuning: Tuning | type[Tuning], trains: bool) -> None:
    block, users = frame.block, defaultdict[Value, list[Op | None]](list)
    for op in block.ops:
        for value in op.inputs:
            users[value].append(op)
    for value in (*block.results, *(block.owner.updates.values() if block.owner else ())):
        users[value].append(None)
    found = (_chain_through(op, users) for op in block.ops if _is_large_softmax(op, tuning))
    chains, replaced = {chain[-1]: chain for chain in found if chain}, set[Op]()
    for op in edit.take_ops(block):
        for inner in prim.blocks_run_by(op):
            _fuse_in(ReopenedFrame(frame, op, inner), tuning, trains)
        if op in chains and replaced.isdisjoint(chains[op]) and _replace(frame, chains[op], trains):
            replaced.update(chains[op])
        else:
            edit.put_back(block, op)
    edit.keep_only(block, set(block.ops) - replaced)


def _multiplies(op: Op) -> bool:
    return op.kind is prim.contract or op.kind.name in ("matmul", "einsum")


def _chain_through(softmax: Op, users: Mapping[Value, list[Op | None]]) -> list[Op]:
    """The ops from one product to the other, which no other op depends on. Empty if there are none."""

    def is_link(value: Value) -> bool:
        op = value.producer
        is_plain = op is not None and len(op.results) == 1 and not op.blocks and not value.has_own_stop
        return is_plain and len(users[value]) == 1 and value.type.rank > 1 and value.type.dtype.is_float

    def leading_to(op: Op, reach: int) -> list[Op]:
        sources = (value.producer for value in op.inputs if reach and is_link(value))
        found = ([source] if _multiplies(source) else leading_to(source, reach - 1) for source in sources if source)
        return next(([*chain, op] for chain in found if chain), [])

    chain = leading_to(softmax, _LONGEST_CHAIN)
    chain += _nan_guard(softmax.results[0], users) if chain else []
    for _ in range(_LONGEST_CHAIN if chain else 0):
        value = chain[-1].results[0]
        if not is_link(value) or (user := users[value][0]) is None or len(user.results) != 1:
            break
        chain.append(user)
        if _multiplies(user):
            return chain
    return []


def _nan_guard(weights: Value, users: Mapping[Value, list[Op | None]]) -> list[Op]:
    """The ops of `where(isnan(weights), number, weights)`, which PyTorch exports for the queries that see no key."""
    if len(users[weights]) != 3 or weights.has_own_stop:
        return []
    guard = [op for op in users[weights][:1] if op and op.kind is prim.eq and list(op.inputs) == [weights] * 2]
    for kind in (prim.not_, prim.select):
        following = users[guard[-1].results[0]] if guard else []
        if len(following) != 1 or following[0] is None or following[0].kind is not kind:
            return []
        guard.append(following[0])
    _, fill, kept = guard[-1].inputs
    return guard if kept is weights and fill.type.numel == 1 and fill.type.rank <= weights.type.rank else []


class _NotAttention(Exception):
    pass


class _Scores(NamedTuple):
    """What `attention` takes. Three tiles broadcast to the scores; `keep` is there once the softmax is past."""

    query: Tensor
    key: Tensor
    shown: Tensor
    bias: Tensor | None = None
    keep: Tensor | None = None
    cap: float = 0.0  # That of `capped_attention`.
    fill: Tensor | None = None  # What replaces all the weights of some queries:
    filled: Tensor | None = None  # these, or else those whose weights are NaN.

    @property
    def type(self) -> TensorType:
        return TensorType(self.query.dtype, (*self.query.sizes[:-1], self.key.sizes[-2]))

    def broadcast(self, shape: Shape) -> _Scores:
        if self.keep is not None and shape[-1] != self.type.shape[-1]:
            raise _NotAttention
        query = core.broadcast(self.query, (*shape[:-1], self.query.sizes[-1]))
        return self._replace(query=query, key=core.broadcast(self.key, (*shape[:-2], shape[-1], self.key.sizes[-1])))

    def rearranged(self, function: Callable[[Tensor], Tensor]) -> _Scores:
        if self.filled is not None:
            raise _NotAttention
        tiles = {name: x for name in ("shown", "bias", "keep") if (x := getattr(self, name)) is not None and x.ndim}
        moved: dict[str, Any] = {name: function(core.broadcast(x, self.type.shape)) for name, x in tiles.items()}
        return self._replace(query=function(self.query), key=function(self.key), **moved)


_Item: TypeAlias = Tensor | _Scores


def _replace(frame: Frame, chain: Sequence[Op], trains: bool) -> bool:
    start, known, run = len(frame.block.ops), dict[Value, _Item](), _Run(trains)
    try:
        for op in (op for op in chain if op.kind not in (prim.eq, prim.not_)):  # Those of a guard against NaN.
            with using(interpreter=frame, location=op.location, group=op.group, grad_enabled=True):
                operands = [known.get(v, Tensor(v)) for v in op.inputs]
                if op is chain[0] and len(operands) == 2:
                    operands = [*scale_moved_left(*map(Tensor, op.inputs))]
                if op.kind is prim.select and op.inputs[0].producer in chain and isinstance(operands[2], _Scores):
                    known[op.results[0]] = operands[2]._replace(fill=core.reshape(Tensor(op.inputs[1]), ()))
                else:
                    (known[op.results[0]],) = run.apply(op.kind, operands, op.attrs)
        result, value = known[chain[-1].results[0]], chain[-1].results[0]
        if not run.is_done or not isinstance(result, Tensor):
            raise _NotAttention
    except _NotAttention:
        edit.keep_only(frame.block, set(frame.block.ops[:start]))
        return False
    with using(interpreter=frame, location=chain[-1].location, group=chain[-1].group, grad_enabled=True):
        edit.take_place(value, frame.read(apply(prim.identity, core.reshape(result, value.type.shape))))
    return True


class _Run:
    def __init__(self, trains: bool) -> None:
        self.trains, self.has_begun, self.is_done = trains, False, False

    def apply(self, kind: OpKind, operands: list[Any], attrs: dict[str, Any]) -> Sequence[_Item]:
        places = [place for place, x in enumerate(operands) if isinstance(x, _Scores)]
        if isinstance(kind, Composite) and kind not in VJP and (places or not self.has_begun):
            return self.through_body(kind, operands, attrs)
        if kind is prim.contract and not self.has_begun:
            self.has_begun = True
            return [_begun(*operands, **attrs)]
        if not places:
            return bind(kind, *operands, **attrs)
        if len(places) > 1 or (places[0] and not getattr(kind, "elementwise", False)):
            raise _NotAttention
        if kind is prim.contract:
            self.is_done = True
            return [self.finished(*operands, **attrs)]
        return [_continued(kind, places[0], operands, attrs)]

    def through_body(self, kind: Composite[..., Any], operands: list[_Item], attrs: dict[str, Any]) -> list[_Item]:
        body = kind.body([x.type for x in operands], attrs)
        known = dict(zip(body.params, operands, strict=True))
        for op in body.ops:
            if op.blocks or "defines" in op.attrs or any(value.has_own_stop for value in op.results):
                raise _NotAttention
            given = [Tensor(value) if isinstance(value, Literal) else known[value] for value in op.inputs]
            known.update(zip(op.results, self.apply(op.kind, given, op.attrs), strict=True))
        return [Tensor(value) if isinstance(value, Literal) else known[value] for value in body.results]

    def finished(self, x: _Scores, value: Tensor, *, batch: int, depth: int) -> Tensor:
        bias = core.scalar(0, value.dtype) if x.bias is None else x.bias
        if x.keep is None or (self.trains and not bias.stop_gradient):  # Its gradient takes all scores anyway.
            raise _NotAttention
        if self.trains and (x.cap or x.fill is not None):  # The routine's gradient knows neither.
            raise _NotAttention
        repeated = _for_each_head(value, x.query, batch, depth, value.sizes[-1])
        operands = [x.query, x.key, repeated, *(core.broadcast(t, x.type.shape) for t in (x.shown, bias, x.keep))]
        if (size := group_size(repeated)) > 1:  # With an axis of their own, the repeats of a head are only a stride.
            operands = [core.reshape(t, (*t.sizes[:-3], t.sizes[-3] // size, size, *t.sizes[-2:])) for t in operands]
        mixed, _, total = capped_attention(*operands, cap=x.cap) if x.cap else attention(*operands)
        mixed = core.reshape(mixed, (*x.query.sizes[:-1], value.sizes[-1]))
        if x.fill is None:
            return mixed
        # A query's weights are all NaN or none is. Even a fill of 0 must meet the values, which may not be finite.
        is_filled = ~(core.reshape(total, (*mixed.sizes[:-1], 1)) > 0) if x.filled is None else x.filled
        summed = core.insert_axes(core.reduce(value * x.fill, "add", [batch]), range(batch, mixed.ndim - 1))
        return select(is_filled, summed, mixed)


def _for_each_head(matrix: Tensor, query: Tensor, batch: int, depth: int, width: Any) -> Tensor:
    """The right operand of a product, repeated for those axes of the left one that it does not have."""
    if (matrix.ndim, depth) != (batch + 2, 1) or query.ndim < matrix.ndim or not 0 < _fixed(width) <= _WIDEST_HEAD:
        raise _NotAttention
    shared = core.insert_axes(matrix, range(batch, query.ndim - 2))
    return core.broadcast(shared, (*matrix.sizes[:batch], *query.sizes[batch:-2], *matrix.sizes[-2:]))


def _fixed(size: Any) -> int:
    return size if isinstance(size, int) else 0


def _begun(query: Tensor, turned_key: Tensor, *, batch: int, depth: int) -> _Scores:
    key = _for_each_head(turned_key, query, batch, depth, query.sizes[-1] if query.ndim else 0)
    return _Scores(query, core.move_axes(key, [key.ndim - 1], [key.ndim - 2]), core.scalar(True, DType.bool))


def _continued(kind: OpKind, place: int, operands: list[Any], attrs: dict[str, Any]) -> _Scores:
    x: _Scores = operands[place]
    shape = x.type.shape
    if kind is prim.identity:
        return x
    if kind is prim.check:
        return x._replace(query=apply(kind, x.query, *operands[1:], **attrs))
    if kind is prim.broadcast:
        return x.broadcast(attrs["shape"])
    if kind is prim.reshape and attrs["shape"][-2:] == shape[-2:]:
        return x.rearranged(lambda t: core.reshape(t, (*attrs["shape"][:-2], *t.sizes[-2:])))
    if kind is prim.transpose and attrs["perm"][-2:] == (len(shape) - 2, len(shape) - 1):
        return x.rearranged(lambda t: core.transpose(t, attrs["perm"]))
    if x.keep is not None:
        if kind.name == "dropout" and x.fill is None:
            return x._replace(keep=apply(kind, core.broadcast(x.keep, shape), *operands[1:], **attrs))
        return _with_rows_filled(x, kind, place, operands)
    if kind.name == "softmax" and attrs["axis"] == len(shape) - 1:
        return x._replace(keep=core.scalar(1, x.type.dtype))
    if kind is prim.tanh and x.bias is None and not x.cap:
        return x._replace(cap=1.0)
    if kind not in (prim.select, prim.add, prim.sub, prim.mul, prim.div):
        raise _NotAttention
    return _adjusted(x.broadcast(Constraints().broadcast([y.type.shape for y in operands])), kind, place, operands)


def _with_rows_filled(x: _Scores, kind: OpKind, place: int, operands: list[Any]) -> _Scores:
    """As ONNX's own `Attention` does for the queries that see no key."""
    if kind is not prim.select or place != 2 or x.fill is not None:
        raise _NotAttention
    rows, fill, _ = operands
    if rows.sizes[-1:] != (1,) or fill.count != 1:
        raise _NotAttention
    x = x.broadcast(Constraints().broadcast([y.type.shape for y in operands]))
    return x._replace(fill=core.reshape(fill, ()), filled=rows)


def _adjusted(x: _Scores, kind: OpKind, place: int, operands: list[Any]) -> _Scores:
    other = operands[-2 if place == len(operands) - 1 else -1]
    bias = core.scalar(0, x.type.dtype) if x.bias is None else x.bias
    if kind is prim.select:
        shown = operands[0] if place == 1 else ~operands[0]
        return x._replace(shown=x.shown & shown, bias=select(shown, bias, other))
    if kind is prim.add or (kind is prim.sub and place == 0):
        return x._replace(bias=other if x.bias is None and kind is prim.add else apply(kind, bias, other))
    if (kind is prim.mul or (kind is prim.div and place == 0)) and other.sizes[-1:] in ((), (1,)):
        scale = operator.mul if kind is prim.mul else operator.truediv
        if x.cap:
            if not (factor := constant_of(other)):
                raise _NotAttention
            x = x._replace(cap=scale(x.cap, factor))
        return x._replace(query=scale(x.query, other), bias=None if x.bias is None else scale(x.bias, other))
    raise _NotAttention
