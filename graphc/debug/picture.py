"""Diagrams as SVG, for notebooks and for the viewer."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from graphc.debug.layout import Point, lay_out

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
    "scope": ("#e2e8f0", "#475569"),
    "library": ("#e3f8fa", "#2fa9bb"),
}
_STYLE_SHEET = (
    ".graphc text{font:12px ui-monospace,Menlo,'DejaVu Sans Mono',monospace;fill:#1e293b}"
    ".graphc .title{font-weight:700}.graphc .note{fill:#5b6b82;text-anchor:end}"
    ".graphc path{fill:none;stroke:#8291a6;stroke-width:1.2}"
    ".graphc .far:not(.selected){display:none}.graphc .stub{stroke-dasharray:2 2}"
    ".graphc .back{stroke:#c08a1e;stroke-dasharray:5 3}"
    ".graphc .member{fill:#fff;stroke:#d8dfe9}"
)


class Member(NamedTuple):
    """A line inside a box."""

    label: str
    note: str
    uses: Sequence[int] = ()  # The earlier members that it reads.


class Box(NamedTuple):
    key: str
    title: str
    note: str
    style: str
    members: Sequence[Member] = ()
    regions: Sequence[tuple[str, Diagram]] = ()  # The bodies of a branch or a loop, each with its caption.
    scope: str = ""


class Diagram(NamedTuple):
    boxes: Sequence[Box]
    edges: Sequence[tuple[int, int]]  # One that leads to an earlier box is drawn as feedback.

    def walk(self) -> Iterator[Box]:
        for box in self.boxes:
            yield box
            for _, region in box.regions:
                yield from region.walk()


class _Drawing(NamedTuple):
    width: float
    height: float
    markup: str


def to_svg(diagram: Diagram) -> str:
    width, height, markup = _diagram(diagram)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="graphc" width="{width:.0f}" height="{height:.0f}"'
        f' viewBox="0 0 {width:.0f} {height:.0f}"><style>{_STYLE_SHEET}</style>{markup}</svg>'
    )


def _diagram(diagram: Diagram) -> _Drawing:
    boxes, drawings = diagram.boxes, list(map(_box, diagram.boxes))
    onward, back = ([edge for edge in diagram.edges if (edge[0] < edge[1]) == wanted] for wanted in (True, False))
    width, height, corners, routes, far = lay_out([drawing[:2] for drawing in drawings], onward)

    def edge(ends: tuple[int, int], style: str, path: str) -> str:
        return f'<path data-from="{boxes[ends[0]].key}" data-to="{boxes[ends[1]].key}" class="{style}" d="{path}"/>'

    parts = []
    for ends, route, is_far in zip(onward, routes, far, strict=True):
        parts.append(edge(ends, "far" * is_far, _path(route)))
        if is_far:  # Drawn in full, such edges would hide the rest, so only their ends show until selected.
            parts.append('<path class="stub" d="M{:.0f},{:.0f}l-14,-18"/>'.format(*route[-1]))
    for ends in back:
        (x0, y0), (x1, y1) = (
            (corners[k][0] + drawings[k].width, corners[k][1] + y) for k, y in zip(ends, (8, 20), strict=True)
        )
        passed = (x + each.width for (x, y), each in zip(corners, drawings, strict=True) if y1 - 20 <= y <= y0)
        turn = max(x0, x1, *passed) + 12 + min(abs(y0 - y1) / 25, 50)
        parts.append(edge(ends, "back", f"M{x0:.0f},{y0:.0f}H{turn:.0f}V{y1:.0f}H{x1:.0f}m5,-3l-5,3l5,3"))
        width = max(width, turn + _PADDING)
    for box, drawing, (x, y) in zip(boxes, drawings, corners, strict=True):
        parts.append(f'<g data-box="{box.key}" transform="translate({x:.0f},{y:.0f})">{drawing.markup}</g>')
    return _Drawing(width, height, "".join(parts))


def _box(box: Box) -> _Drawing:
    (width, height), left, parts = _size(box), _PADDING, []
    inner = [_diagram(region) for _, region in box.regions]
    tallest = round(max((drawing.height + _ROW for drawing in inner), default=0))
    for (caption, _), drawing in zip(box.regions, inner, strict=True):
        own = round(max(drawing.width, (len(_shortened(caption)) + 3) * _CHARACTER))
        parts.append(
            f'<rect class="member" x="{left}" y="{height}" width="{own}" height="{tallest}" rx="5"/>'
            f'<text x="{left + 8}" y="{height + 17}" class="title">{escape(_shortened(caption))}</text>'
            f'<g transform="translate({left + (own - drawing.width) / 2:.0f},{height + _ROW})">{drawing.markup}</g>'
        )
        left += own + _PADDING
    width, height = max(width, left), height + tallest + _PADDING * bool(inner)
    return _Drawing(width, height, "".join([*_drawn(box, width, height), *parts]))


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
