"""The row rule: nests may share a kernel if the r-th part of each touches only the r-th part of what they share."""

from __future__ import annotations

from graphc.graph.sizes import Size, atoms_of, floor_div, is_nonnegative, memoized, stride_of, symbols_of
from graphc.passes.plan.indexing import exact_quotient, flat_index
from graphc.passes.plan.steps import Access, Axis, Nest, Store


def accesses(nest: Nest) -> list[Access]:
    return [*nest.loads, *(Access(store.buffer, store.offset) for store in nest.stores)]


def stays_in_row(nest: Nest, access: Access | Store, rows: Size) -> bool:
    """Whether the nest's r-th part touches only the r-th part of the buffer, when each is cut into `rows`."""
    if rows == 1:
        return True
    row = _row_of(access.offset, access.buffer.count, rows)
    return row is not None and row == _row_of(flat_index(nest.axes), nest.points, rows)


@memoized
def _row_of(position: Size, count: Size, rows: Size) -> Size | None:
    slab = exact_quotient(count, rows)
    return None if slab is None else floor_div(position, slab)


def _is_told_by(offset: Size, counter: Axis) -> bool:
    """Whether the counter is a digit of the offset, so that points which differ in it never meet."""
    stride = stride_of(offset, counter)
    if stride == 0 or not is_nonnegative(stride) or not is_nonnegative(offset):
        return False
    higher = floor_div(offset, stride) - counter.size
    varying = [atom for atom in atoms_of(higher) if any(symbol.extent is not None for symbol in atom.symbols)]
    bases = [stride_of(higher, atom) for atom in varying]
    if any(symbol.extent is not None for base in bases for symbol in symbols_of(base)) or counter in varying:
        return False
    return not bases or any(
        is_nonnegative(base - counter.extent) and all(exact_quotient(other, base) is not None for other in bases)
        for base in bases
    )


def meeting_axes(nest: Nest) -> tuple[Axis, ...]:
    """The axes along which a scatter may hit an element twice. Threads can share out the others."""
    return tuple(a for a in nest.axes if not _is_told_by(nest.stores[0].offset, a))
