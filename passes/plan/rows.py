"""The row rule: nests may share a kernel if the r-th part of each touches only the r-th part of what they share."""

from __future__ import annotations

from graphc.graph.sizes import Size, floor_div, memoized
from graphc.passes.plan.indexing import exact_quotient, flat_index
from graphc.passes.plan.steps import Access, Nest, Store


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
