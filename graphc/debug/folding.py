"""Cutting a large diagram into pictures, in each of which a scope is one box that leads to a picture of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from graphc.debug.picture import Box, Diagram

_MOST_BOXES = 40  # Up to which scopes are unfolded by themselves.


class Picture(NamedTuple):
    scope: str
    parent: str | None
    diagram: Diagram


class _Fold(NamedTuple):
    depth: int  # Of its scope's path.
    members: list[int]


_Item: TypeAlias = int | _Fold


def pictures_of(diagram: Diagram) -> dict[str, Picture]:
    """By their keys, which their folded boxes have too. The first shows the whole."""
    paths = [box.scope.split("/") if box.scope else [] for box in diagram.boxes]
    turns, users = _turns(diagram), [list[int]() for _ in paths]
    for source, target in diagram.edges:
        users[source].append(target)
    pictures: dict[str, Picture] = {}
    pending: list[tuple[_Fold, str | None]] = [(_Fold(0, list(range(len(paths)))), None)]

    def scope_of(fold: _Fold) -> str:
        return "/".join(paths[fold.members[0]][: fold.depth]) if fold.depth else ""

    for number, (fold, parent) in enumerate(pending):
        boxes, places = list[Box](), dict[int, int]()
        for item in sorted(_shown(fold, paths), key=lambda item: min(turns[k] for k in _members(item))[1]):
            places.update(dict.fromkeys(_members(item), len(boxes)))
            if isinstance(item, _Fold):
                title = "/".join(paths[item.members[0]][fold.depth : item.depth])
                title = title if len(title) < 40 else "…" + title[-39:]
                boxes.append(Box(f"s{len(pending)}", f"▸ {title}", f"{len(item.members)} inside", "scope"))
                pending.append((item, f"s{number}"))
            else:
                boxes.append(diagram.boxes[item])
        edges = (
            (places[a], places[b]) for a in fold.members for b in users[a] if places.get(b, places[a]) != places[a]
        )
        pictures[f"s{number}"] = Picture(scope_of(fold), parent, Diagram(boxes, list(dict.fromkeys(edges))))
    return pictures


def _members(item: _Item) -> list[int]:
    return item.members if isinstance(item, _Fold) else [item]


def _turns(diagram: Diagram) -> list[tuple[bool, float]]:
    """When each box comes, after whether that is too early to place its fold. An output follows its writer."""
    places = {
        target: source + 0.5 for source, target in sorted(diagram.edges) if diagram.boxes[target].style == "output"
    }
    return [
        (box.style == "variable" or box.title.endswith("prepared"), places.get(number, number))
        for number, box in enumerate(diagram.boxes)
    ]


def _parts(fold: _Fold, paths: Sequence[list[str]]) -> list[_Item]:
    groups: dict[str | int, list[int]] = {}
    for member in fold.members:
        groups.setdefault(paths[member][fold.depth] if len(paths[member]) > fold.depth else member, []).append(member)
    return [members[0] if len(members) == 1 else _Fold(fold.depth + 1, members) for members in groups.values()]


def _shown(fold: _Fold, paths: Sequence[list[str]]) -> list[_Item]:
    """Unfold level by level, so that equal layers look alike. What would fill the picture by itself stays folded."""
    items = _parts(fold, paths)
    while True:
        opened = [_parts(item, paths) if isinstance(item, _Fold) else [item] for item in items]
        wider = [
            part
            for item, own in zip(items, opened, strict=True)
            for part in (own if len(own) <= _MOST_BOXES * 3 // 4 else [item])
        ]
        if wider == items or len(wider) > _MOST_BOXES:
            return items
        items = wider
