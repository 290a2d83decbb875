"""Cutting a Program down to what serving it needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from graphc.framework.program import Program, program_of
from graphc.framework.program_state import listed_names
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, located, warn_at_user
from graphc.graph.liveness import defined_symbols, live_ops, used_symbols
from graphc.graph.nodes import Op, Value
from graphc.graph.sizes import Symbol
from graphc.graph.types import symbols_in
from graphc.passes.program.updates import leave_training
from graphc.tracing.bind import recording
from graphc.tracing.random_bits import RNG_STATE
from graphc.tracing.tensor import Tensor


def for_inference(
    program: Program,
    feeds: Sequence[Tensor],
    fetches: Sequence[Tensor],
    keep_assignments: bool = False,
    keep_mode: bool = False,
) -> tuple[Program, list[str]]:
    """A copy in test mode that returns the fetches, and its feeds' names: those given, then any others it needs.

    It has been through the user's passes and `autodiff`. Without `keep_assignments`, the only state that it may write
    is the random generator's. With `keep_mode`, what trains goes on doing so.
    """
    from graphc.passes.program.feed_sizes import rebased

    copy = program.clone()
    copy.updates = {name: value for name, value in copy.updates.items() if keep_assignments or name == RNG_STATE}
    fed = list(dict.fromkeys(_feed_value(copy, feed) for feed in feeds))
    given_names = [str(value.name) for value in fed]
    with recording(copy) as frame:  # As results, the feeds outlast the passes. A gradient may reach back past them.
        copy.block.results = [*(frame.read_as_result(fetch) for fetch in fetches), *fed]
    if not keep_mode:
        leave_training(copy)
    _prune(copy, [])
    variables, copy = copy.variables, _differentiated(copy)
    copy.block.results, fed = copy.block.results[: len(fetches)], copy.block.results[len(fetches) :]
    for value, name in zip(fed, given_names, strict=True):
        copy.set_name(value, name, exact=True)
        edit.turn_into_feed(value)
    _silence_unfed(copy, fed)
    copy = rebased(copy, fed)
    listed = [cast(Op, cast(Value, copy.named(name)).producer) for name in given_names]
    _prune(copy, listed)
    used = [op.attrs["name"] for op in copy.block.ops if op.kind is prim.state]
    copy.variables = {name: variables[name] for name in [*used, *copy.updates]}
    copy.supplied = {name: supply for name, supply in program.supplied.items() if name in copy.variables}
    names = [op.attrs["name"] for op in [*listed, *copy.block.ops] if op.kind is prim.data]
    return copy.copy(), list(dict.fromkeys(names))


def warn_of_added(feeds: Sequence[Tensor], names: Sequence[str], where: str) -> None:
    """For what `for_inference` was given, and the names that it returned."""
    if added := list(names[len({feed.value for feed in feeds}) :]):
        warn_at_user(f"the fetches also need {listed_names(added)}, which is not in {where}; the model takes it too")


def _feed_value(program: Program, tensor: Tensor) -> Value:
    value = tensor.value_in(program)
    if value is None or value.producer is None:
        raise located(ArgumentError, f"the feed {tensor.name!r} is not a value of the Program")
    return value


def _differentiated(program: Program) -> Program:
    from graphc.passes.program.autodiff import autodiff
    from graphc.passes.program.definitions import without_definitions
    from graphc.runtime.compiler import differentiated
    from graphc.runtime.options import Options

    options = Options(selection=program.passes)
    result = program_of(differentiated(program, options)) if options.has_custom_passes else autodiff(program)
    result.passes = ()
    return without_definitions(result)


def _silence_unfed(program: Program, fed: Sequence[Value]) -> None:
    """A model must not ask for a feed, such as the labels, only to print something."""
    block, sizes = program.block, symbols_in(tuple(value.type for value in fed))
    needed = set(live_ops(block, [*block.results, *program.updates.values(), *fed], sizes, effects=False))
    known = sizes.union(*(defined_symbols(op) for op in needed))
    unfed, unknown = set[Op](), set[Symbol]()
    for op in block.ops:
        is_cut_off = any(value.producer in unfed for value in op.inputs) or not unknown.isdisjoint(used_symbols(op))
        if op not in needed and (op.kind is prim.data or is_cut_off):
            unfed.add(op)
            unknown.update(set(defined_symbols(op)) - known)
    edit.silence(block, unfed)


def _prune(program: Program, feeds: Sequence[Op]) -> None:
    """If the results draw no random numbers, the Program writes no state, and threads can share it."""
    results = [*program.block.results, *(op.results[0] for op in feeds)]
    if not any(op.kind is prim.state and op.attrs["name"] == RNG_STATE for op in live_ops(program.block, results)):
        program.updates.pop(RNG_STATE, None)
    edit.keep_only(program.block, set(live_ops(program.block, [*results, *program.updates.values()])))
