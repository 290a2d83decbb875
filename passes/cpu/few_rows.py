"""More for the threads to share, where a reduction keeps only a few outer rows, such as a batch that may be one image.

Each row is cut up in the same way whatever their number, so a sample's result does not depend on its batch.
"""

from __future__ import annotations

import dataclasses

from graphc.graph.sizes import Size, atoms_of, product, symbols_of, terms_of
from graphc.passes.cpu.tuning import LINE_WORDS, CpuTuning
from graphc.passes.plan.indexing import collapse_axes, estimate, exact_quotient, flat_index, regrouped
from graphc.passes.plan.rows import stays_in_row
from graphc.passes.plan.scalars import Buffer, load
from graphc.passes.plan.steps import Axis, Duty, Kernel, Nest, Store, axis

_NARROWEST_STRIP = 2 * LINE_WORDS


def may_be_few(rows: Size, tuning: CpuTuning) -> bool:
    """An unknown factor may be 1, as a batch often is. Two seldom both are."""
    terms = terms_of(rows)
    return all(len(factors) < 2 for factors in terms) and max(terms.values(), default=0) < tuning.fewest_rows


def with_rows_cut(nest: Nest, tuning: CpuTuning) -> list[Kernel] | None:
    """The kernels that replace it, the first with its rows: pieces of the reduced axis, or strips of columns."""
    sums = [store for store in nest.stores if store.combine]
    if not sums or nest.scatters or nest.matmul:
        return None
    kept = [all(a in symbols_of(store.offset) for store in sums) for a in nest.axes]
    if all(kept) or not (count := kept.index(False)):
        return None
    rows, reduced = product(a.extent for a in nest.axes[:count]), nest.axes[count]
    work = estimate(product(a.extent for a in nest.axes[count:]) * nest.cost)
    most = min(work // tuning.task_work, tuning.most_tasks // 2)
    if most < 2 or not may_be_few(rows, tuning):
        return None
    if any(reduced in symbols_of(store.offset) or not stays_in_row(nest, store, rows) for store in sums):
        return None
    terms = min(estimate(nest.points) // max(estimate(store.buffer.count), 1) for store in sums)
    finest = terms // max(tuning.shortest_piece, 2)  # Pieces of one term would leave no loop inside the rows.
    pieces = _pieces(reduced.extent, most, finest)
    strips = _strips(nest.axes[-1].extent, most) if kept[-1] and sum(kept) == count + 1 else 1
    if strips > 1 and strips >= estimate(pieces):
        return [Kernel([in_strips(nest, nest.axes[-1], strips, count)], rows * strips)]
    return None if pieces == 1 else _in_pieces(nest, count, pieces)


def _pieces(length: Size, most: int, finest: int) -> Size:
    """An unknown length is cut only if it is a product, as of an image's sides."""
    counts: list[Size] = [*range(most, 1, -1), *(atom.size for atom in atoms_of(length) if atom.size != length)]
    return next((n for n in counts if estimate(n) <= finest and exact_quotient(length, n) is not None), 1)


def _strips(width: Size, most: int) -> int:
    counts = range(min(most, width // _NARROWEST_STRIP), 1, -1) if isinstance(width, int) else ()
    return next((count for count in counts if width % (count * _NARROWEST_STRIP // 2) == 0), 1)


def in_strips(nest: Nest, wide: Axis, strips: int, position: int) -> Nest:
    """With one axis cut into strips, and the loop over those moved out to this position."""
    order = list((cut := _cut(nest, wide, strips)).axes)
    order.insert(position, order.pop(nest.axes.index(wide)))
    return regrouped(cut, [([a], [a.extent]) for a in order])


def _cut(nest: Nest, long: Axis, count: Size) -> Nest:
    return regrouped(nest, [([a], [count, a.extent // count] if a is long else [a.extent]) for a in nest.axes])


def _in_pieces(nest: Nest, count: int, pieces: Size) -> list[Kernel]:
    nest = _cut(nest, nest.axes[count], pieces)
    outer, rows = nest.axes[:count], product(a.extent for a in nest.axes[:count])
    stores, combining = list(nest.stores), []
    for position, store in ((k, store) for k, store in enumerate(nest.stores) if store.combine):
        width = store.buffer.count // rows
        parts = Buffer(store.buffer.dtype, store.buffer.count * pieces)
        offset = store.offset + (flat_index(nest.axes[: count + 1]) - flat_index(outer)) * width
        stores[position] = store._replace(buffer=parts, offset=offset)
        row, piece, column = axes = (axis(0, rows), axis(1, pieces), axis(2, width))
        total = Store(store.buffer, flat_index((row, column)), load(parts, flat_index(axes)), store.combine)
        origins = frozenset((Duty.PARTS, where) for where in store.buffer.reductions)
        loops = tuple(a for a in (row, piece, column) if a.extent != 1)
        combining.append(Kernel([collapse_axes(Nest(loops, (total,), origins, lineage=nest.lineage))]))
    return [Kernel([dataclasses.replace(nest, stores=tuple(stores))], rows * pieces), *combining]
