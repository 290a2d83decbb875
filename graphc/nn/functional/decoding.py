"""The functions of a search over sequences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphc.nn.functional.support import require_rank, shaped
from graphc.ops.api import checked_index, public
from graphc.ops.manipulation.gathering import pick_along_axis
from graphc.tracing import core
from graphc.tracing.bind import in_dynamic_mode
from graphc.tracing.composite import composite
from graphc.tracing.control_flow import Tensors, scan, while_loop
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor
from graphc.utils import structures

__all__ = ["gather_tree"]


@public()
def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    """The whole sequence of each beam, found backwards from the last step. All are [time, batch, beams]."""
    require_rank(ids, 3, "ids")
    parents = checked_index(shaped(parents, ids.sizes, "parents"), ids.sizes[2], "parent", negative=False)
    return _gather_tree(ids, parents)


@composite("gather_tree")
def _gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    def step(beams: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        tokens, earlier = (pick_along_axis(row, beams[0], axis=1) for row in rows)
        return [earlier], [tokens]

    return scan(step, [core.broadcast(core.iota(ids.sizes[2]), ids.sizes[1:])], [ids, parents], reverse=True)[1][0]


def map_tensors(function: Callable[..., Tensor], structure: Any, *others: Any) -> Any:
    """Apply `function` to each tensor of `structure`, and its peers in the `others`."""
    found, outline = structures.extract(structure, Tensor)
    columns = [structures.extract(other, Tensor)[0] for other in others]
    return structures.fill(outline, [function(*row) for row in zip(found, *columns, strict=True)])


def take_steps(
    advance: Callable[[Any], tuple[Any, Any]], goes_on: Callable[[Any], Tensor], start: Any, last: int | Tensor | None
) -> tuple[Any, Any]:
    """Repeat `now, outputs = advance(now)` at least once. Returns the last `now`, and the outputs stacked.

    `now.time` counts the steps, and `goes_on` is false once that is beyond `last`.
    """
    now, outputs = advance(start)
    if in_dynamic_mode():
        steps = [outputs]
        while goes_on(now):
            now, outputs = advance(now)
            steps.append(outputs)
        return now, map_tensors(lambda *rows: core.stack(*rows, axis=0), *steps)
    rows = 1 if last is None else as_size(last) + 1
    tables = map_tensors(lambda x: core.pad_axis(core.insert_axes(x, [0]), 0, 0, rows), outputs)
    initial, outline = structures.extract((now, tables), Tensor)

    def is_unfinished(carries: Tensors) -> Tensor:
        return goes_on(structures.fill(outline, carries)[0])

    def has_room(carries: Tensors) -> Tensor:
        time: Tensor = structures.fill(outline, carries)[0].time
        return is_unfinished(carries) & (time < carries[-1].sizes[0])

    def step(carries: Tensors) -> Tensors:
        now, tables = structures.fill(outline, carries)
        (after, outputs), row = advance(now), core.reshape(now.time, ())
        tables = map_tensors(lambda table, x: core.scatter(table, x, row, mode="set"), tables, outputs)
        return structures.extract((after, tables), Tensor)[0]

    def fill_twice_the_rows(carries: Tensors) -> Tensors:
        now, tables = structures.fill(outline, carries)
        tables = map_tensors(lambda table: core.pad_axis(table, 0, 0, 2 * table.sizes[0]), tables)
        return while_loop(has_room, step, structures.extract((now, tables), Tensor)[0])

    final = while_loop(is_unfinished, fill_twice_the_rows if last is None else step, initial)
    now, tables = structures.fill(outline, final)
    count = as_size(now.time)
    return now, map_tensors(lambda table: core.slice_axis(table, 0, 0, count), tables)
