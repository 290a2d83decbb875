"""Index arithmetic, and the transformations of a nest's loops: reorder, split, collapse and flatten."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from graphc.graph.dtypes import DType
from graphc.graph.sizes import (
    Atom,
    Call,
    Expr,
    Shape,
    Size,
    atoms_of,
    divide_terms,
    is_nonnegative,
    memoized,
    product,
    stride_of,
    substitute,
    symbols_of,
    total,
)
from graphc.passes.plan.scalars import Scalar, rebuild
from graphc.passes.plan.steps import Axis, Combine, Nest, Store, axis

Groups: TypeAlias = tuple[tuple[tuple[Axis, ...], Shape], ...]


def estimate(size: Size) -> int:
    return size if isinstance(size, int) else _estimate(size)


@memoized
def _estimate(size: Expr) -> int:
    guess = substitute(size, {symbol: symbol.typical for symbol in symbols_of(size)})
    if guess == 0 and len(symbols := sorted(symbols_of(size), key=repr)) > 1:  # Two unknown sizes seldom cancel.
        doubled = (substitute(size, {s: s.typical * (1 + (s is larger)) for s in symbols}) for larger in symbols)
        guess = next(filter(None, doubled), 0)
    assert isinstance(guess, int)
    return max(abs(guess), 2)


def may_exceed(size: Size, limit: int) -> bool:
    return not isinstance(size, int) or size > limit


@memoized
def exact_quotient(size: Size, divisor: Size) -> Size | None:
    if divisor == 0:
        return None
    quotient, rest = divide_terms(size, divisor)
    return quotient if rest == 0 else None


def row_major(shape: Sequence[Size]) -> Shape:
    """The strides of a dense tensor."""
    return _row_major(tuple(shape))


@memoized
def _row_major(shape: Shape) -> Shape:
    return tuple(product(shape[position + 1 :]) for position in range(len(shape)))


def linear(point: Sequence[Size], strides: Sequence[Size]) -> Size:
    return _linear(tuple(point), tuple(strides))


@memoized
def _linear(point: Shape, strides: Shape) -> Size:
    return total(position * stride for position, stride in zip(point, strides, strict=True))


def unflatten(flat: Size, shape: Sequence[Size]) -> list[Size]:
    """The point of `shape` that is `flat` elements from its start."""
    return list(_unflatten(flat, tuple(shape)))


@memoized
def _unflatten(flat: Size, shape: Shape) -> Shape:
    point: list[Size] = []
    outer: Size = 0
    for extent, stride in zip(shape, row_major(shape), strict=True):
        whole = outer if extent == 1 else flat // stride
        point.append(whole - outer * extent)
        outer = whole
    return tuple(point)


def flat_index(axes: Sequence[Axis]) -> Size:
    return _flat_index(tuple(axes))


@memoized
def _flat_index(axes: tuple[Axis, ...]) -> Size:
    return linear([a.size for a in axes], row_major([a.extent for a in axes]))


@memoized
def is_linear(offset: Size, counter: Axis) -> bool:
    return all(atom is counter or counter not in atom.symbols for atom in atoms_of(offset))


def offsets_of(nest: Nest) -> list[Size]:
    offsets = [store.offset for store in nest.stores] + [node.offset for node in nest.nodes if node.offset != 0]
    return offsets if nest.padded_from is None else [*offsets, nest.padded_from]


def reindexed(
    nest: Nest, axes: Sequence[Axis], mapping: Mapping[Atom, Size], replacements: Mapping[Scalar, Scalar] | None = None
) -> Nest:
    """The same work over other axes, given each old counter in terms of the new ones."""
    changes = {old: new for old, new in mapping.items() if new != old.size}
    if not changes and not replacements:
        return nest if tuple(axes) == nest.axes else dataclasses.replace(nest, axes=tuple(axes))
    values = rebuild([store.value for store in nest.stores], changes, replacements)
    stores = [
        Store(store.buffer, substitute(store.offset, changes), value, store.combine)
        for store, value in zip(nest.stores, values, strict=True)
    ]
    filled = None if nest.padded_from is None else substitute(nest.padded_from, changes)
    return dataclasses.replace(nest, axes=tuple(axes), stores=tuple(stores), padded_from=filled)


def regrouped(nest: Nest, groups: Sequence[tuple[Sequence[Axis], Sequence[Size]]]) -> Nest:
    """Replace each group of axes by new ones with the given extents, which count the same points in the same order."""
    return reindexed(nest, *_regrouping(tuple((tuple(old), tuple(extents)) for old, extents in groups)))


@memoized
def _regrouping(groups: Groups) -> tuple[Sequence[Axis], Mapping[Atom, Size]]:
    axes: list[Axis] = []
    mapping: dict[Atom, Size] = {}
    for old, extents in groups:
        new = [axis(len(axes) + k, extent) for k, extent in enumerate(e for e in extents if e != 1)]
        mapping.update(zip(old, unflatten(flat_index(new), [a.extent for a in old]), strict=True))
        axes += new
    return axes, mapping


def memory_order(axes: Sequence[Axis], offsets: Iterable[Size]) -> list[Axis]:
    """Order axes so that the largest of the accesses runs through memory, the next largest settling ties."""
    return list(_memory_order(tuple(axes), tuple(offsets)))


@memoized
def _memory_order(axes: tuple[Axis, ...], offsets: Shape) -> Sequence[Axis]:
    def strides(offset: Size) -> dict[Axis, int]:
        touched, indirect = symbols_of(offset), [atom for atom in atoms_of(offset) if not isinstance(atom, Axis)]

        def stride(counter: Axis) -> int:
            """One that only picks an index, or is divided, goes by what the index or the quotient steps over."""
            atoms = [counter, *(atom for atom in indirect if counter in atom.symbols)]
            return next(filter(None, (abs(estimate(stride_of(offset, atom))) for atom in atoms)), 1 << 62)

        return {a: stride(a) for a in axes if a in touched}

    accesses = sorted(map(strides, offsets), key=lambda found: -estimate(product(a.extent for a in found)))
    order: list[Axis] = []
    for new in axes:
        place = len(order)
        for position in reversed(range(len(order))):
            old = order[position]
            verdict = next((s[new] > s[old] for s in accesses if new in s and old in s and s[new] != s[old]), None)
            if verdict is False:
                break
            place = position if verdict else place
        order.insert(place, new)
    return order


def split_axes(nest: Nest) -> Nest:
    """Split each axis that an offset divides evenly, which makes the offset linear again."""
    while True:
        for atom in (atom for offset in offsets_of(nest) for atom in atoms_of(offset)):
            split = _even_split(atom, nest.axes if nest.padded_from is None else nest.axes[:-1])
            if split is not None:
                nest = regrouped(nest, [([a], split[1] if a is split[0] else [a.extent]) for a in nest.axes])
                break
        else:
            return nest


def _even_split(atom: Atom, axes: Sequence[Axis]) -> tuple[Axis, Shape] | None:
    if not isinstance(atom, Call) or atom.function != "div":
        return None
    for counter in axes:
        stride = stride_of(atom.args[0], counter)
        inner = exact_quotient(atom.args[1], stride) if stride != 0 else None
        outer = exact_quotient(counter.extent, inner) if inner is not None else None
        if inner is None or outer is None or 1 in (inner, outer):
            continue
        if is_nonnegative(stride) or is_nonnegative(inner):  # After a flip, both quotients are exact but negative.
            return counter, (outer, inner)
    return None


def collapse_axes(nest: Nest) -> Nest:
    """Merge neighbouring axes that every access runs through as one, and name the axes by their positions."""
    return reindexed(nest, *_collapsing(nest.axes, frozenset(offsets_of(nest)), nest.padded_from is not None))


@memoized
def _collapsing(
    axes: tuple[Axis, ...], offsets: frozenset[Size], is_padded: bool
) -> tuple[Sequence[Axis], Mapping[Atom, Size]]:
    groups: list[list[Axis]] = []
    for inner in axes:
        outer = groups[-1][-1] if groups and not (is_padded and inner is axes[-1]) else None
        if outer is not None and all(
            is_linear(offset, outer)
            and is_linear(offset, inner)
            and stride_of(offset, outer) == stride_of(offset, inner) * inner.extent
            for offset in offsets
        ):
            groups[-1].append(inner)
        else:
            groups.append([inner])
    return _regrouping(tuple((tuple(group), (product(a.extent for a in group),)) for group in groups))


def outer_terms(nest: Nest, store: Store) -> Size:
    """How many terms a float32 sum gets from the loops outside all that it keeps. Only tasks cut those short."""
    kept = [a in symbols_of(store.offset) for a in nest.axes]
    if store.combine is not Combine.ADD or store.buffer.dtype is not DType.float32 or nest.scatters or not any(kept):
        return 1
    return product(a.extent for a in nest.axes[: kept.index(True)])


def has_unbounded_sum(nest: Nest, rows: Size) -> bool:
    """Whether one of `rows` parts would add an unknown number of terms in turn, and so might lose their digits."""
    return any(isinstance(exact_quotient(outer_terms(nest, store), rows), Expr) for store in nest.stores)


def leading_axes(nest: Nest, rows: Size) -> int | None:
    """How many outer axes it takes to number `rows` equal parts of the nest, short of its innermost axis."""
    if rows == 1:
        return min(len(nest.axes), 1)
    for count in range(1, max(len(nest.axes), min(2, len(nest.axes) + 1))):
        if exact_quotient(product(a.extent for a in nest.axes[:count]), rows) is not None:
            return count
    return None


def flatten_leading(nest: Nest, count: int) -> Nest:
    """Make the first `count` axes one. Recovering them then costs a division for each row."""
    if count <= 1:
        return nest
    lead = nest.axes[:count]
    return regrouped(nest, [(lead, [product(a.extent for a in lead)]), *(([a], [a.extent]) for a in nest.axes[count:])])
