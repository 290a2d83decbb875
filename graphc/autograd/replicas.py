"""Keeping the ranks' copies of an eager model equal: one start, and one gradient at each step."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from graphc.graph import primitives as prim
from graphc.graph.errors import ShapeError, located
from graphc.passes.program import data_parallel
from graphc.tracing import core, world
from graphc.tracing.bind import apply, on_numpy
from graphc.tracing.mode import using
from graphc.tracing.tensor import Tensor
from graphc.transforms.row_gradient import as_rows

_ABSENT = "absent"


@contextmanager
def talking_to(team: world.Team) -> Iterator[None]:
    """Do collectives at once and untracked. Compiled code would know no team but the whole job."""
    with world.among(team), on_numpy(), using(grad_enabled=False):
        yield


def require_same(items: list[str], team: world.Team, names: Sequence[str] = ()) -> None:
    """Raise on every rank unless all have these items. Names only label them: they may differ between ranks."""
    first, *others = team.exchange("the comparison of the ranks' models", (items, names))
    for rank, other in enumerate(others, 1):
        for position, (ours, theirs) in enumerate(itertools.zip_longest(first[0], other[0], fillvalue="nothing")):
            if ours != theirs:
                name = "".join(f" ({known!r})" for known in max(first[1], other[1], key=len)[position:][:1])
                detail = f"number {position}{name}: rank 0 has {ours}, but rank {rank} has {theirs}"
                raise located(ShapeError, "the ranks' parameters differ in shape, dtype or number", detail)


def equalise(variables: Sequence[Tensor], team: world.Team) -> None:
    """Give the eager ones among the variables the values of the team's first rank."""
    if team.size > 1:
        require_same([f"a variable of {v.type}" for v in variables], team, [v.name for v in variables])
        with talking_to(team):
            data_parallel.copy_from_first_rank([v for v in variables if v.is_eager], team.size)


def row_count(gradient: Tensor) -> int | None:
    """How many ids a sparse gradient has, if that is known before a run."""
    sparse = as_rows(gradient)
    count = sparse[0].sizes[0] if sparse else None
    return count if isinstance(count, int) else None


def mean_gradients(pairs: Sequence[tuple[Tensor, Tensor | None]], team: world.Team) -> list[tuple[Tensor, Tensor]]:
    """Ranks may have taken different paths: a gradient that only some have is zero on the others."""
    if team.size == 1 or not pairs:
        return [(parameter, gradient) for parameter, gradient in pairs if gradient is not None]
    counts = team.exchange("averaging gradients", [_ABSENT if g is None else row_count(g) for _, g in pairs])
    if len(set(map(len, counts))) > 1:
        require_same([f"a trainable parameter of {parameter.type}" for parameter, _ in pairs], team)
    parameters, gradients, most_rows = [], [], []
    with talking_to(team):
        for (parameter, gradient), *theirs in zip(pairs, *counts, strict=True):
            if set(theirs) != {_ABSENT}:
                is_sparse = all(isinstance(count, int) for count in theirs)
                gradient = core.zeros_like(parameter) if gradient is None else gradient
                parameters.append(parameter)
                gradients.append(gradient if is_sparse else apply(prim.identity, gradient))
                most_rows.append(max(theirs) if is_sparse else None)
        return list(zip(parameters, data_parallel.average_gradients(gradients, most_rows, team.size), strict=True))


def average_in_place(parameters: Sequence[Tensor], team: world.Team) -> None:
    """Replace the `.grad` of each trainable parameter by its mean over the team."""
    if team.size > 1:
        for parameter, mean in mean_gradients([(p, p.grad) for p in parameters if not p.stop_gradient], team):
            parameter.grad = mean
