"""Placing the boxes of an acyclic graph in layers, from top to bottom, in close to linear time."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

Point = tuple[float, float]

_MARGIN, _COLUMN_GAP, _LAYER_GAP = 24, 18, 38
_SWEEPS = 3
_WIDEST_LAYER = 10  # Boxes. More go on in further layers.
_LONGEST_DETOUR = 24  # In layers. No room is kept for longer edges, which would take quadratic time and space.


class Layout(NamedTuple):
    width: float
    height: float
    corners: list[Point]  # The top left of each box.
    routes: list[list[Point]]  # The points that each edge passes through.
    far: list[bool]  # Whether each edge is one of those for which no room was kept.


def lay_out(sizes: Sequence[Point], edges: Sequence[tuple[int, int]]) -> Layout:
    """`sizes` has each box's width and height. Every edge goes from an earlier box to a later one."""
    ranks, widths = _ranks(len(sizes), edges), [width for width, _ in sizes]
    if max(Counter(ranks).values(), default=0) > _WIDEST_LAYER:
        ranks = _wrapped(_narrow_ranks(len(sizes), edges))
    detours: dict[tuple[int, int], int] = {}  # In each layer that a box's edges cross, they share one without width.
    chains = []
    for source, target in edges:
        crossed = range(ranks[source] + 1, ranks[target])
        is_routed = len(crossed) <= _LONGEST_DETOUR
        between = (detours.setdefault((source, rank), len(sizes) + len(detours)) for rank in crossed)
        chains.append([source, *between, target] if is_routed else [source, target])
    ranks += [rank for _, rank in detours]
    widths += [0] * len(detours)
    layers: list[list[int]] = [[] for _ in range(max(ranks, default=0) + 1)]
    for box, rank in enumerate(ranks):
        layers[rank].append(box)
    far = [ranks[chain[1]] - ranks[chain[0]] > 1 for chain in chains]
    routed = (chain for chain, is_far in zip(chains, far, strict=True) if not is_far)
    links = list(dict.fromkeys(link for chain in routed for link in itertools.pairwise(chain)))
    xs = _centres(layers, widths, links)
    heights = [max((sizes[box][1] for box in layer if box < len(sizes)), default=0) for layer in layers]
    tops = list(itertools.accumulate((height + _LAYER_GAP for height in heights), initial=_MARGIN))

    def route(chain: list[int]) -> list[Point]:
        sides = [(xs[box], tops[ranks[box]] + down) for box in chain for down in (0, heights[ranks[box]])]
        return [(xs[chain[0]], tops[ranks[chain[0]]] + sizes[chain[0]][1]), *sides[1:-1]]

    corners = [(xs[box] - width / 2, tops[ranks[box]]) for box, (width, _) in enumerate(sizes)]
    right = max((x + width / 2 for x, width in zip(xs, widths, strict=True)), default=0)
    return Layout(right + _MARGIN, tops[-1] - _LAYER_GAP + _MARGIN, corners, [route(chain) for chain in chains], far)


def _ranks(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """Each box is as high as it can be, and then sinks to just above its first user, if that shortens edges."""
    ranks, inputs = [0] * count, [0] * count
    users: list[list[int]] = [[] for _ in ranks]
    for source, target in sorted(edges):
        ranks[target] = max(ranks[target], ranks[source] + 1)
        users[source].append(target)
        inputs[target] += 1
    for box in reversed(range(count)):
        if users[box] and inputs[box] <= len(users[box]):
            ranks[box] = min(ranks[user] for user in users[box]) - 1
    return ranks


def _narrow_ranks(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """In order, each box takes the first layer with room for it, and room above for the sources that it needs."""
    inputs: list[list[int]] = [[] for _ in range(count)]
    for source, target in edges:
        inputs[target].append(source)
    ranks, loads, used, filled = dict[int, int](), Counter[int](), {source for source, _ in edges}, 0
    for box in (box for box in range(count) if inputs[box] or box not in used):
        fresh = [source for source in inputs[box] if source not in ranks]
        rank = max((ranks[source] + 1 for source in inputs[box] if source in ranks), default=filled)
        while loads[rank] >= _WIDEST_LAYER or (fresh and loads[rank - 1] + len(fresh) > max(_WIDEST_LAYER, len(fresh))):
            rank = filled = max(rank + 1, filled)
        ranks |= {box: rank, **dict.fromkeys(fresh, rank - 1)}
        loads.update({rank: 1, rank - 1: len(fresh)})
    return [ranks[box] for box in range(count)]


def _wrapped(ranks: list[int]) -> list[int]:
    """Without empty layers, and with those that one box's sources overfill cut up."""
    counts, places = Counter[int](), []
    for rank in ranks:
        places.append((rank, counts[rank] // _WIDEST_LAYER))
        counts[rank] += 1
    numbers = {place: number for number, place in enumerate(sorted(set(places)))}
    return [numbers[place] for place in places]


def _centres(layers: list[list[int]], widths: list[float], links: list[tuple[int, int]]) -> list[float]:
    """Sweep down and up, moving each box towards the mean of its neighbours in the layer before."""
    above: list[list[int]] = [[] for _ in widths]
    below: list[list[int]] = [[] for _ in widths]
    for source, target in links:
        above[target].append(source)
        below[source].append(target)
    xs = [0.0] * len(widths)
    for order, neighbours in [(layers, above), (layers[::-1], below)] * _SWEEPS:
        for layer in order:
            for box in layer:
                if neighbours[box]:
                    xs[box] = sum(xs[other] for other in neighbours[box]) / len(neighbours[box])
            layer.sort(key=xs.__getitem__)
            _separate(layer, xs, widths)
    left = min((x - width / 2 for x, width in zip(xs, widths, strict=True)), default=0)
    return [x - left + _MARGIN for x in xs]


def _separate(layer: list[int], xs: list[float], widths: list[float]) -> None:
    """The least movement after which no boxes overlap: neighbours that would are pooled, and move as one."""
    steps = ((widths[a] + widths[b]) / 2 + _COLUMN_GAP for a, b in itertools.pairwise(layer))
    offsets = list(itertools.accumulate(steps, initial=0.0))
    pools: list[tuple[float, int]] = []  # The sum of the shifts that its boxes want, and their number.
    for box, offset in zip(layer, offsets, strict=False):
        wanted, count = xs[box] - offset, 1
        while pools and pools[-1][0] / pools[-1][1] > wanted / count:
            wanted, count = wanted + pools[-1][0], count + pools.pop()[1]
        pools.append((wanted, count))
    shifts = (wanted / count for wanted, count in pools for _ in range(count))
    for box, offset, shift in zip(layer, offsets, shifts, strict=False):
        xs[box] = offset + shift
