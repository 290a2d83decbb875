"""The two ways in which a nest can share work with another: point by point, or row by row."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from graphc.graph.sizes import Size, product, stride_of, symbols_of, terms_of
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
from graphc.passes.plan.scalars import Leaf
from graphc.passes.plan.steps import Access, Nest
from graphc.passes.tuning import Tuning


def merged(host: Nest, guest: Nest, tuning: Tuning) -> Nest | None:
    """One nest that does both, handing values over in registers, if each point of `guest` needs only its own."""
    if (
        guest.matmul
        or guest.scatters
        or host.scatters
        or guest.feeds_matmul
        or host.feeds_matmul
        or host.points != guest.points
    ):
        return None
    if len(host.nodes) + len(guest.nodes) > tuning.most_nodes or len(host.stores) >= tuning.most_stores:
        return None
    (own,) = guest.stores
    stores = {store.buffer.root: store for store in host.stores}
    if (host.matmul and own.combine) or (own.combine and own.buffer.root in stores):
        return None
    # Follow the order in which the host stores what the guest reads straight through; else walk in step.
    through = [
        stores[a.buffer.root] for a in guest.loads if a.buffer.root in stores and a.offset == flat_index(guest.axes)
    ]
    dense = [store for store in through if store.buffer.count == host.points and not store.combine]
    point = unflatten(dense[0].offset if dense else flat_index(host.axes), [a.extent for a in guest.axes])
    moved = reindexed(guest, host.axes, dict(zip(guest.axes, point, strict=True)))
    origins, lineage = host.origins | guest.origins, host.lineage | guest.lineage
    both = Nest(host.axes, host.stores + moved.stores, origins, host.matmul, lineage=lineage)
    if not host.matmul:
        both = split_axes(both)
    *earlier, own = both.stores
    guest = Nest(both.axes, (own,), guest.origins)
    replacements = {}
    for load in (item for item in guest.nodes if item.op is Leaf.LOAD):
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
    if own.value.op is Leaf.LOAD and not own.combine and both.axes and stride_of(own.offset, both.axes[-1]) != 1:
        return None  # On its own, a transposing copy is done in whole vectors.
    if any(store.combine and not all(is_linear(store.offset, a) for a in both.axes) for store in both.stores):
        return None
    if own.combine and _is_stencil(host, tuning) and both.axes[-1] not in symbols_of(own.offset):
        return None  # A sum over the channels would make them the inner loop.
    (own,) = reindexed(guest, both.axes, {}, replacements).stores
    both = dataclasses.replace(both, stores=(*earlier, own))
    both = both if both.matmul else collapse_axes(both)
    return None if both.axes and has_unbounded_sum(both, both.axes[0].extent) else both


def _is_stencil(nest: Nest, tuning: Tuning) -> bool:
    """Whether many weights are the same all along its next to last axis, so that they are best loaded once for that."""
    if len(nest.axes) < 2 or len(nest.nodes) < 2 * tuning.most_reloaded:
        return False
    *_, along, channels = nest.axes
    weights = (node for node in nest.nodes if node.op is Leaf.LOAD and channels in node.symbols)
    return sum(along not in node.symbols for node in weights) > tuning.most_reloaded


def row_choices(nests: Sequence[Nest], current: Size | None, tuning: Tuning) -> Iterator[Size]:
    """The divisions into rows that all these nests allow and that leave the threads enough to share, finest first."""
    counts = {product(a.extent for a in nest.axes[:k]): None for nest in nests for k in range(1, len(nest.axes) + 1)}
    for nest in nests:
        if nest.matmul and nest.axes[0].extent != 1:  # Each matrix of a batch may be taken in bands.
            bands = (exact_quotient(nest.axes[1].extent, height) for height in tuning.band_heights)
            counts |= {nest.axes[0].extent * count: None for count in bands if count is not None}
    for rows in sorted(counts | ({} if current is None else {current: None}), key=lambda size: -estimate(size)):
        if current is not None and exact_quotient(current, rows) is None:
            continue
        if all(_can_divide(nest, rows, tuning) for nest in nests):
            yield rows


def _can_divide(nest: Nest, rows: Size, tuning: Tuning) -> bool:
    if nest.scatters or leading_axes(nest, rows) is None or (nest.padded_from is not None and not nest.axes[1:]):
        return False
    if leading_axes(nest, rows) == len(nest.axes) - 1 > 1 and _is_stencil(nest, tuning):
        return False
    if has_unbounded_sum(nest, rows) or (nest.matmul and not tuning.groups_products):
        return False
    if nest.matmul and exact_quotient(nest.axes[0].extent, rows) is None:
        each = exact_quotient(nest.axes[0].extent * nest.axes[1].extent, rows)
        if each is None or estimate(each) < tuning.fewest_matrix_rows:
            return False
    if not symbols_of(rows):
        return estimate(rows) >= tuning.fewest_rows
    # The unknown factor may turn out to be 1.
    if min(terms_of(rows).values()) >= 4:
        return True
    inside = nest.axes[leading_axes(nest, rows) :]
    if sum(not isinstance(a.extent, int) for a in inside) > 1:  # As an image's sides are, whose work has no bound.
        return False
    return estimate(nest.points * nest.cost) // estimate(rows) <= tuning.largest_unshared_work
