"""The two ways in which a nest can share work with another: point by point, or row by row."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from graphc.graph.sizes import Size, floor_div, product, stride_of, symbols_of, terms_of
from graphc.passes.plan.indexing import (
    collapse_axes,
    estimate,
    exact_quotient,
    flat_index,
    has_unbounded_sum,
    is_linear,
    leading_axes,
    offsets_of,
    reindexed,
    split_axes,
    unflatten,
)
from graphc.passes.plan.steps import Access, Nest, Store

_MOST_NODES = 320
_MOST_STORES = 8
_FEWEST_ROWS = 16  # Fewer could not be shared out evenly among the threads.
_FEWEST_MATRIX_ROWS = 48  # For which it pays to stream a product's whole right operand.
_BAND_HEIGHTS = (48, 50, 64)
_LARGEST_UNSHARED_WORK = 1 << 20


def merged(host: Nest, guest: Nest) -> Nest | None:
    """One nest that does both, handing values over in registers, if each point of `guest` needs only its own."""
    if guest.product or guest.scatters or host.scatters or guest.packs or host.packs or host.points != guest.points:
        return None
    if len(host.nodes) + len(guest.nodes) > _MOST_NODES or len(host.stores) >= _MOST_STORES:
        return None
    (own,) = guest.stores
    stores = {store.buffer.root: store for store in host.stores}
    if (host.product and own.combine) or (own.combine and own.buffer.root in stores):
        return None
    # Follow the order in which the host stores what the guest reads straight through; else walk in step.
    through = [
        stores[a.buffer.root] for a in guest.loads if a.buffer.root in stores and a.offset == flat_index(guest.axes)
    ]
    dense = [store for store in through if store.buffer.count == host.points and not store.combine]
    point = unflatten(dense[0].offset if dense else flat_index(host.axes), [a.extent for a in guest.axes])
    moved = reindexed(guest, host.axes, dict(zip(guest.axes, point, strict=True)))
    both = Nest(host.axes, host.stores + moved.stores, host.origins | guest.origins, host.product)
    if not host.product:
        both = split_axes(both)
    *earlier, own = both.stores
    guest = Nest(both.axes, (own,), guest.origins)
    replacements = {}
    for load in (item for item in guest.nodes if item.op == "load"):
        sources = [store for store in earlier if store.buffer.root is load.detail.root]
        if sources:
            if len(sources) > 1 or sources[0].combine or sources[0].offset != load.offset:
                return None
            replacements[load] = sources[0].value
    host = dataclasses.replace(both, stores=tuple(earlier))
    touched = [*host.loads, *(Access(store.buffer, store.offset) for store in earlier)]
    if any(a.buffer.root is own.buffer.root and (own.combine or a.offset != own.offset) for a in touched):
        return None
    if both.axes and not all(is_linear(offset, both.axes[-1]) for offset in offsets_of(guest)):
        return None
    if own.value.op == "load" and not own.combine and both.axes and stride_of(own.offset, both.axes[-1]) != 1:
        return None  # On its own, a transposing copy is done in whole vectors.
    if any(store.combine and not all(is_linear(store.offset, a) for a in both.axes) for store in both.stores):
        return None
    (own,) = reindexed(guest, both.axes, {}, replacements).stores
    both = dataclasses.replace(both, stores=(*earlier, own))
    both = both if both.product else collapse_axes(both)
    return None if both.axes and has_unbounded_sum(both, both.axes[0].extent) else both


def accesses(nest: Nest) -> list[Access]:
    return [*nest.loads, *(Access(store.buffer, store.offset) for store in nest.stores)]


def stays_in_row(nest: Nest, access: Access | Store, rows: Size) -> bool:
    """Whether the nest's r-th part touches only the r-th part of the buffer, when each is cut into `rows`."""
    if rows == 1:
        return True
    row = _row_of(access.offset, access.buffer.count, rows)
    return row is not None and row == _row_of(flat_index(nest.axes), nest.points, rows)


@functools.lru_cache(maxsize=4096)
def _row_of(position: Size, count: Size, rows: Size) -> Size | None:
    slab = exact_quotient(count, rows)
    return None if slab is None else floor_div(position, slab)


def row_choices(nests: Sequence[Nest], current: Size | None) -> Iterator[Size]:
    """The divisions into rows that all these nests allow and that leave the threads enough to share, finest first."""
    counts = {product(a.extent for a in nest.axes[:k]): None for nest in nests for k in range(1, len(nest.axes) + 1)}
    for nest in nests:
        if nest.product and nest.axes[0].extent != 1:  # Each matrix of a batch may be taken in bands.
            bands = (exact_quotient(nest.axes[1].extent, height) for height in _BAND_HEIGHTS)
            counts |= {nest.axes[0].extent * count: None for count in bands if count is not None}
    for rows in sorted(counts | ({} if current is None else {current: None}), key=lambda size: -estimate(size)):
        if current is not None and exact_quotient(current, rows) is None:
            continue
        if all(_can_divide(nest, rows) for nest in nests):
            yield rows


def _can_divide(nest: Nest, rows: Size) -> bool:
    if nest.scatters or leading_axes(nest, rows) is None or (nest.filled_lanes is not None and not nest.axes[1:]):
        return False
    if has_unbounded_sum(nest, rows):
        return False
    if nest.product and exact_quotient(nest.axes[0].extent, rows) is None:
        each = exact_quotient(nest.axes[0].extent * nest.axes[1].extent, rows)
        if each is None or estimate(each) < _FEWEST_MATRIX_ROWS:
            return False
    if not symbols_of(rows):
        return estimate(rows) >= _FEWEST_ROWS
    # The unknown factor may turn out to be 1.
    work = estimate(nest.points * nest.cost) // estimate(rows)
    return min(terms_of(rows).values()) >= 4 or work <= _LARGEST_UNSHARED_WORK
