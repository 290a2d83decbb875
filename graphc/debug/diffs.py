"""What a pass changed. A line that only moved, or whose values were only renumbered, is the same line."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias

from graphc.graph.graph import Graph
from graphc.graph.nodes import Literal, Value
from graphc.graph.text.printer import Line, whole_lines

Diff: TypeAlias = list[tuple[str, str]]  # "added", "removed", "skipped" or nothing, and the text.

_CONTEXT = 3
# Passes keep no flags, which say how a Program would be trained further.
_NUMBERS_AND_FLAGS = re.compile(r"(?<=%)\d+| (?:no)?grad(?=[, )])|(?<=\)) [a-z][^()]*$")
_SCALAR = re.compile(r"\be\d+\b")


def graph_diff(before: Graph, after: Graph) -> Diff:
    """A line is matched with one from the same op of the source, if its operands are then those that it had."""
    old, new = (
        [line for line in whole_lines(graph) if not line.text.startswith("scope ")] for graph in (before, after)
    )
    candidates = defaultdict[Hashable, list[int]](list)
    for position, line in enumerate(old):
        candidates[_form(line)].append(position)
    matches, earlier, kept = dict[int, int](), dict[Value, Value](), set[Value]()

    def agrees(now: Value, then: Value) -> bool:
        return isinstance(now, Literal) or (earlier[now] is then if now in earlier else then not in kept)

    for position, line in enumerate(new):
        alike = candidates[_form(line)]
        found = next((k for k in alike if all(map(agrees, line.uses, old[k].uses))), None)
        if found is not None:
            alike.remove(matches.setdefault(position, found))
            earlier.update(zip(line.defines, old[found].defines, strict=True))
            kept.update(old[found].defines)
    return _merged(*([line.indent + line.text for line in lines] for lines in (old, new)), matches=matches)


def _form(line: Line) -> Hashable:
    return line.origin, len(line.defines), _NUMBERS_AND_FLAGS.sub("", line.text)


def plan_diff(before: str, after: str) -> Diff:
    """Equal lines are matched within their nest if they can be, and else in order."""
    old, new, matches = before.splitlines(), after.splitlines(), dict[int, int]()
    old_keys, new_keys = _plan_keys(old), _plan_keys(new)
    for length in (2, 1):
        candidates, taken = defaultdict[Hashable, deque[int]](deque), set(matches.values())
        for position, key in enumerate(old_keys):
            if position not in taken:
                candidates[key[:length]].append(position)
        for position, key in enumerate(new_keys):
            if position not in matches and candidates[key[:length]]:
                matches[position] = candidates[key[:length]].popleft()
    return _merged(old, new, matches=matches)


def _plan_keys(lines: Sequence[str]) -> list[tuple[str, str]]:
    """A scalar is known by its op, and a line by the buffer that its nest goes on to store."""
    ops, texts = dict[str, str](), []
    for line in (re.sub(r"^kernel k\d+", "kernel", line.strip()) for line in lines):
        if defined := re.match(r"(e\d+): \w+ = (\w+)", line):
            ops[defined[1]] = defined[2]
        texts.append(_SCALAR.sub(lambda name: ops.get(name[0], ""), line))
    keys, target = list[tuple[str, str]](), ""
    for text in reversed(texts):
        stored = re.match(r"(\w+(?:\(.*?\))?)(\[.*\])? \w*= ", text)
        is_in_nest = text.startswith(("for ", "contract ", "kernel(", "schedule", "matmul")) or re.match(
            r"\w+: \w+ = ", text
        )
        target = target if is_in_nest else stored[1] if stored else ""
        keys.append((text, target))
    return keys[::-1]


def _merged(old: Sequence[str], new: Sequence[str], *, matches: Mapping[int, int]) -> Diff:
    """`new` with what was removed, each after the line that it followed, and without what is far from any change."""
    now_at, removed, anchor = {then: now for now, then in matches.items()}, defaultdict[int, list[str]](list), -1
    for position, text in enumerate(old):
        anchor = now_at.get(position, anchor)
        if position not in now_at:
            removed[anchor].append(text)
    lines = [("removed", f"- {text}") for text in removed[-1]]
    for position, text in enumerate(new):
        lines.append(("", f"  {text}") if position in matches else ("added", f"+ {text}"))
        lines += [("removed", f"- {gone}") for gone in removed.get(position, ())]
    shown, skipped = list[tuple[str, str]](), 0
    for position, line in enumerate(lines):
        is_near = any(kind for kind, _ in lines[max(position - _CONTEXT, 0) : position + _CONTEXT + 1])
        skipped = 0 if is_near else skipped + 1
        shown[len(shown) - (skipped > 1) :] = [line if is_near else ("skipped", f"  ⋯ {skipped} unchanged")]
    return shown
