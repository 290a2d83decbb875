"""Making a graph's sizes follow from the feeds that it was cut at.

A feature map of size `div(n,2)` would need the image just for `n`. With a symbol `m` for that size, `n` may be taken
to be `2*m`, if every size in the graph is then still what it was.
"""

from __future__ import annotations

from collections.abc import Sequence, Set

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.graph import Graph
from graphc.graph.liveness import defined_symbols, live_ops
from graphc.graph.nodes import Op, Value
from graphc.graph.sizes import (
    FUNCTIONS,
    Atom,
    Call,
    Expr,
    Monomial,
    Size,
    Symbol,
    as_atom,
    atoms_of,
    product,
    substitute,
    symbols_of,
    terms_of,
)
from graphc.graph.types import TensorType, map_sizes, symbols_in
from graphc.graph.verifier import VerificationError, verify
from graphc.passes.rewrite import GraphT
from graphc.tracing import core
from graphc.tracing.bind import apply, recording
from graphc.tracing.tensor import Tensor


class _NeedsMore(Exception):
    """A size depends on more than the sizes of the feeds."""


def rebased(program: GraphT, feeds: Sequence[Value]) -> GraphT:
    """A copy in which these feeds give the sizes that other ops gave. If that cannot be, the graph itself."""
    fed = symbols_in(tuple(feed.type for feed in feeds))
    cuts = {feed.producer for feed in feeds}
    live = {*cuts, *live_ops(program.block, [*program.block.results, *program.updates.values()], given=fed)}
    computed = {symbol for op in program.block.ops if op.kind is not prim.data for symbol in defined_symbols(op)}
    unknown = fed.difference(
        symbol for op in live if op for symbol in defined_symbols(op) if op not in cuts or symbol not in computed
    )
    if not unknown:
        return program
    result = program.copy()
    edit.keep_only(
        result.block, {new for old, new in zip(program.block.ops, result.block.ops, strict=True) if old in live}
    )
    try:
        _rebase(result, [op for op in result.block.ops if op.kind is prim.data], unknown)
        verify(result)
    except (_NeedsMore, VerificationError):
        return program
    return result


def _rebase(graph: Graph, feeds: Sequence[Op], unknown: Set[Symbol]) -> None:
    chosen: dict[Atom, Size] = {}
    names: dict[Size, Expr] = {}  # The new symbol for each size of a feed.
    for size in (size for op in feeds for size in op.results[0].type.shape):
        if symbols_of(remaining := substitute(size, chosen)) & unknown:
            names[size] = graph.fresh_symbol()
            _solve(remaining, names[size], unknown, chosen)
    meanings = {atom: size for size, name in names.items() if (atom := as_atom(name))}

    def resized(size: Expr) -> Size:
        new = substitute(size, chosen)
        if symbols_of(new) & unknown or _canonical(substitute(new, meanings)) != _canonical(size):
            raise _NeedsMore
        return new

    declared = {
        op: map_sizes(op.results[0].type, lambda size: names[size] if size in names else resized(size)) for op in feeds
    }
    edit.resize(graph.block, resized)
    for op, type in declared.items():
        if type != op.results[0].type:
            _feed_as(graph, op, type)


def _solve(size: Size, value: Size, unknown: Set[Symbol], chosen: dict[Atom, Size]) -> None:
    """Choose the atoms of `size` that have unknown symbols so that it comes to `value`."""

    def unknowns(monomial: Monomial) -> list[Atom]:
        return [atom for atom in monomial if atom.symbols & unknown]

    terms = [term for term in terms_of(size).items() if unknowns(term[0])]
    (monomial, factor), *others = sorted(terms, key=lambda term: term[1] < 0)
    atom, *beside = unknowns(monomial)
    neutral: dict[Atom, Size] = {other: 0 for part, _ in others for other in unknowns(part)}
    neutral.update((other, 1) for other in beside)
    neutral.pop(atom, None)
    chosen |= neutral
    rest = substitute(size, neutral | {atom: 0})
    value = (value - rest) // (factor * product(a.size for a in monomial if not a.symbols & unknown))
    open_arguments = [arg for arg in atom.args if symbols_of(arg) & unknown] if isinstance(atom, Call) else []
    if isinstance(atom, Call) and atom.function == "div" and open_arguments == [atom.args[0]]:
        _solve(atom.args[0], value * atom.args[1], unknown, chosen)
    elif isinstance(atom, Call) and atom.function == "max" and len(open_arguments) == 1:
        _solve(open_arguments[0], value, unknown, chosen)
    else:
        chosen[atom] = value


def _canonical(size: Size) -> Size:
    """The size algebra leaves `div(div(n,4)+1,2)` and `div(n-4,8)+1` apart. Here they come to one form."""
    forms: dict[Atom, Size] = {}
    for atom in atoms_of(size):
        if isinstance(atom, Call):
            arguments = [_canonical(argument) for argument in atom.args]
            is_by_number = atom.function == "div" and isinstance(arguments[1], int) and arguments[1] > 0
            forms[atom] = (_quotient if is_by_number else FUNCTIONS[atom.function])(*arguments)
    return substitute(size, forms)


def _quotient(size: Size, divisor: Size) -> Size:
    for atom in atoms_of(size):
        if isinstance(atom, Call) and atom.function == "div" and terms_of(size).get((atom,)) == 1:
            inner, step = atom.args
            if isinstance(step, int) and step > 0 and atom not in atoms_of(size - atom.size):
                return _quotient(inner + (size - atom.size) * step, step * divisor)
    whole = terms_of(size).get((), 0) // divisor
    return whole + (size - whole * divisor) // divisor


def _feed_as(graph: Graph, op: Op, type: TensorType) -> None:
    """The graph uses a size such as `2*div(m,2)`, so a reshape checks that the feed's `m` is that."""
    (old,), end = op.results, len(graph.block.ops)
    with recording(graph) as frame:
        feed = apply(prim.data, name=op.attrs["name"], type=type)
        feed.stop_gradient = old.stop_gradient
        new = frame.read(core.reshape(Tensor(feed.value), old.type.shape))
    edit.insert_after(graph.block, {op: graph.block.ops[end:]})
    edit.replace_uses(graph.block, {old: new})
    edit.keep_only(graph.block, set(graph.block.ops) - {op})
    graph.set_name(feed.graph_value, op.attrs["name"], exact=True)
