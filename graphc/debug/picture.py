"""Graphs of ops as SVG, for notebooks and for the viewer."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from html import escape
from typing import TYPE_CHECKING, NamedTuple

from graphc.debug.drawing import edges_of
from graphc.debug.layout import Point, lay_out
from graphc.graph.text.printer import value_names
from graphc.graph.text.syntax import reference

if TYPE_CHECKING:
    from graphc.graph.graph import Graph

_CHARACTER, _ROW, _PADDING, _INDENT = 7.25, 22, 10, 14
_LONGEST_TEXT = 44

# The fill and the outline of each style of box.
_COLOURS = {
    "op": ("#ffffff", "#94a3b8"),
    "input": ("#ecfdf5", "#34b37e"),
    "variable": ("#f8fafc", "#cbd5e1"),
    "output": ("#fff1f2", "#f0788c"),
    "control": ("#fefce8", "#d4a72c"),
    "elementwise": ("#e8f1ff", "#5b93ea"),
    "reduction": ("#f3edff", "#9b7be8"),
    "product": ("#fff3e2", "#ec9a3c"),
    "library": ("#e3f8fa", "#2fa9bb"),
}
_STYLES = {"data": "input", "state": "variable", "constant": "variable", "pooled": "variable"}
_STYLE_SHEET = (
    ".graphc text{font:12px ui-monospace,Menlo,'DejaVu Sans Mono',monospace;fill:#1e293b}"
    ".graphc .title{font-weight:700}.graphc .note{fill:#5b6b82;text-anchor:end}"
    ".graphc path{fill:none;stroke:#8291a6;stroke-width:1.2}"
    ".graphc .far:not(.selected){display:none}.graphc .stub{stroke-dasharray:2 2}"
    ".graphc .member{fill:#fff;stroke:#d8dfe9}"
)


class Member(NamedTuple):
    """A line inside a box."""

    label: str
    note: str
    uses: Sequence[int] = ()  # The earlier members that it reads.


class Box(NamedTuple):
    title: str
    note: str
    style: str
    members: Sequence[Member] = ()


def program_graph(program: Graph, renumber: bool = False) -> tuple[list[Box], list[tuple[int, int]]]:
    """A box for each op, in the order of the text, and the edges between them."""
    names, numbers, boxes = value_names(program, renumber), {}, []
    for number, op in enumerate(program.block.walk()):
        numbers[op], title = number, op.kind.name
        if title in ("data", "state"):
            title = reference(names[op.results[0]])
        style = "control" if op.blocks else _STYLES.get(op.kind.name, "op")
        boxes.append(Box(title, ", ".join(str(value.type) for value in op.results), style))
    return boxes, list(dict.fromkeys((numbers[source], numbers[user]) for source, user, _, _ in edges_of(program)))


def to_svg(boxes: Sequence[Box], edges: Sequence[tuple[int, int]]) -> str:
    sizes = [_size(box) for box in boxes]
    width, height, corners, routes, far = lay_out(sizes, edges)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" class="graphc" width="{width:.0f}" height="{height:.0f}"'
        f' viewBox="0 0 {width:.0f} {height:.0f}"><style>{_STYLE_SHEET}</style>'
    ]
    for (source, target), route, is_far in zip(edges, routes, far, strict=True):
        style = ' class="far"' * is_far
        parts.append(f'<path data-from="{source}" data-to="{target}"{style} d="{_path(route)}"/>')
        if is_far:  # Drawn in full, such edges would hide the rest, so only their ends show until selected.
            parts.append('<path class="stub" d="M{:.0f},{:.0f}l-14,-18"/>'.format(*route[-1]))
    for number, (box, size, (x, y)) in enumerate(zip(boxes, sizes, corners, strict=True)):
        parts += [f'<g data-box="{number}" transform="translate({x:.0f},{y:.0f})">', *_drawn(box, *size), "</g>"]
    return "".join([*parts, "</svg>"])


def _shortened(text: str) -> str:
    text = text if text.isprintable() else ascii(text)  # XML cannot hold control characters.
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def _size(box: Box) -> Point:
    def width(label: str, note: str) -> float:
        return (len(_shortened(label)) + len(_shortened(note)) + 2) * _CHARACTER + 2 * _PADDING

    members = (width(member.label, member.note) + _INDENT + _PADDING for member in box.members)
    return round(max([width(box.title, box.note), *members])), 28 + _ROW * len(box.members) + 4 * bool(box.members)


def _drawn(box: Box, width: float, height: float) -> Iterator[str]:
    def line(label: str, note: str, left: float, right: float, y: float, style: str = "") -> str:
        return (
            f'<text x="{left}" y="{y}"{style}>{escape(_shortened(label))}</text>'
            f'<text x="{right}" y="{y}" class="note">{escape(_shortened(note))}</text>'
        )

    fill, outline = _COLOURS[box.style]
    yield f'<rect width="{width}" height="{height}" rx="7" fill="{fill}" stroke="{outline}"/>'
    yield line(box.title, box.note, _PADDING, width - _PADDING, 18, ' class="title"')
    left = _INDENT + 6
    for position, member in enumerate(box.members):
        top = 27 + _ROW * position
        yield f'<rect class="member" x="{left}" y="{top}" width="{width - left - 6}" height="19" rx="4"/>'
        yield line(member.label, member.note, left + 6, width - 12, top + 14)
        for used in member.uses:
            bow, start = max(left - 6 - 4 * (position - used), 0), 27 + _ROW * used + 12
            yield f'<path d="M{left},{start}C{bow},{start} {bow},{top + 7} {left},{top + 7}"/>'


def _path(route: list[Point]) -> str:
    """Curves that leave and reach each point downwards, and an arrowhead."""
    parts = ["M{:.0f},{:.0f}".format(*route[0])]
    for (x0, y0), (x1, y1) in itertools.pairwise(route):
        middle = (y0 + y1) / 2
        parts.append(f"V{y1:.0f}" if x0 == x1 else f"C{x0:.0f},{middle:.0f} {x1:.0f},{middle:.0f} {x1:.0f},{y1:.0f}")
    return "".join([*parts, "m-3,-5l3,5l3,-5"])
