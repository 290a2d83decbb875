"""The overlap of two simple polygons, convex or not, without clipping one by the other.

A polygon is the signed sum of the regions under its edges. So an intersection is the sum, over all pairs of edges, of
the area under the lower of the two. A vertical line crosses a polygon as often one way as the other, so of
`min(p, q) = (p + q - |p - q|) / 2` only the distance counts. Edges that coincide need no care.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from graphc.ops.manipulation.positions import true_places
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.tensor import Tensor


class _Edge(NamedTuple):
    x: Tensor
    y: Tensor
    next_x: Tensor
    next_y: Tensor

    def rise_to(self, x: Tensor) -> Tensor:
        run = self.next_x - self.x
        return (self.next_y - self.y) * ((x - self.x) / select(run == 0, 1, run))


def _edges(coordinates: Sequence[Tensor]) -> list[_Edge]:
    around = [*coordinates, *coordinates[:2]]
    return [_Edge(*around[start : start + 4]) for start in range(0, len(coordinates), 2)]


def _area(edges: Sequence[_Edge]) -> Tensor:
    strips = [(edge.next_x - edge.x) * ((edge.y - edges[0].y) + (edge.next_y - edges[0].y)) for edge in edges]
    return abs(sum(strips[1:], strips[0])) / 2


def _between(e: _Edge, f: _Edge) -> Tensor:
    """Twice the area between two edges, where both are. It is negative if they point in opposite directions."""
    left = maximum(minimum(e.x, e.next_x), minimum(f.x, f.next_x))
    right = minimum(maximum(e.x, e.next_x), maximum(f.x, f.next_x))
    first, last = ((e.y - f.y) + (e.rise_to(x) - f.rise_to(x)) for x in (left, right))
    heights = abs(first) + abs(last)
    twice = (right - left) * select(first * last < 0, (first * first + last * last) / heights, heights)
    return select(left < right, select((e.x < e.next_x) == (f.x < f.next_x), twice, -twice), 0)


def polygon_overlap(a: Sequence[Tensor], b: Sequence[Tensor]) -> Tensor:
    """The intersection over the union. Each is x and y of its corners in turn, in either direction."""
    is_near = _spans_meet(a[::2], b[::2]) & _spans_meet(a[1::2], b[1::2])  # Few pairs are, and only they cost more.
    places = true_places(is_near)

    def near_edges(polygon: Sequence[Tensor]) -> list[_Edge]:
        indices = [at * 0 if size == 1 else at for at, size in zip(places, polygon[0].sizes, strict=True)]
        return _edges([core.gather(x, *indices) for x in polygon])

    own, theirs = near_edges(a), near_edges(b)
    others = _Edge(*(core.stack(*parts, axis=0) for parts in zip(*theirs, strict=True)))
    terms = [core.reduce(_between(edge, others), "add", [0]) for edge in own]
    areas = _area(own), _area(theirs)
    shared = minimum(abs(sum(terms[1:], terms[0])) / 4, minimum(*areas))
    found = select(shared > 0, shared / (areas[0] + areas[1] - shared), 0)
    return core.scatter(core.full(is_near.sizes, 0, found.dtype), found, *places, mode="set")


def _spans_meet(a: Sequence[Tensor], b: Sequence[Tensor]) -> Tensor:
    lows, highs = ([functools.reduce(pick, x) for x in (a, b)] for pick in (minimum, maximum))
    return maximum(*lows) < minimum(*highs)
