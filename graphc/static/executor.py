"""Running Programs."""

from __future__ import annotations

import dataclasses
import logging
import operator
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from graphc.framework.defaults import defaults
from graphc.framework.program import Program, require_program
from graphc.framework.scope import Scope, current
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.errors import DTypeError, UnsupportedError, located
from graphc.graph.forking import COMPILING
from graphc.graph.nodes import Value
from graphc.graph.sizes import Atom
from graphc.passes.program.updates import keep_updates_of
from graphc.runtime.execution.feeds import conform_feeds
from graphc.static.arrays import TensorArray
from graphc.static.fetches import fetched_groups, fetched_items, resolve_fetch
from graphc.tracing.device_arrays import card_at, place_of_card
from graphc.tracing.interpreter import describe
from graphc.tracing.places import as_place
from graphc.tracing.random_bits import RNG_STATE
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

if TYPE_CHECKING:
    from graphc.debug.compilation import Compilation
    from graphc.gpu.cards import Card
    from graphc.runtime.execution.runner import Runner
    from graphc.runtime.execution.store import Variables

_value_of = operator.attrgetter("value")
_SEQUENCES = (list, tuple)

# The version of each Program, and its number of ops, when it was last compiled.
_LAST_COMPILED: weakref.WeakKeyDictionary[Program, tuple[int, int, Card | None]] = weakref.WeakKeyDictionary()


class Executor:
    """Compiles Programs to native code, once for each choice of fetches, and runs them. Threads may share one."""

    def __init__(self, place: object = None) -> None:
        self.place = as_place(place)
        self._card = card_at(self.place)

    def run(
        self,
        program: Program | None = None,
        feed: Any = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        use_prune: bool = False,
    ) -> list[Any]:
        """Run a Program (by default the main one) on a dict of arrays, and return the fetches as a list of arrays.

        `fetch_list` has tensors or names. Parameters are updated whatever is fetched, unless `use_prune` is set: then
        only by each `minimize` whose result, or its ops, `fetch_list` has. Those add nothing to what is returned.
        Compiled code is always kept, whatever `use_program_cache`.
        """
        store = scope or current.scope
        try:  # A run like an earlier one is a lookup and one native call.
            items = fetch_list if type(fetch_list) in _SEQUENCES else (fetch_list,)  # Iterating a Tensor records ops.
            key = tuple(map(_value_of, items))
            runner = program.runners[(self._card, return_numpy, *key) if self._card else key]  # type: ignore[union-attr]
            arrays = runner.take(feed)
            usual = not use_prune and runner.declared.issuperset(feed or ())
        except (AttributeError, KeyError, TypeError):
            usual = False
        if usual and runner.latest and feed_var_name == "feed" and fetch_var_name == "fetch":
            if runner.needs_set_up:
                runner.set_up(store)
            results: list[Any] | None = runner.latest.run(arrays, store)
            if results is not None:
                return results if return_numpy else list(map(Tensor, map(EagerValue, results)))
        if (feed_var_name, fetch_var_name) != ("feed", "fetch"):
            raise located(UnsupportedError, "feed_var_name and fetch_var_name must keep their defaults")
        _require_scope(store)
        for reader in getattr(defaults.main if program is None else program, "readers", ()):
            feed = {**reader(as_feed(feed)), **as_feed(feed)}
        runner = runner_for(program, fetch_list, use_prune, as_feed(feed), self._card, return_numpy)
        runner.set_up(store)
        return _as_asked(fetched_items(fetch_list), runner.run_slowly(as_feed(feed), store), return_numpy)

    def compile(
        self,
        program: Program | None = None,
        feed: Any = None,
        fetch_list: Any = None,
        *,
        scope: Scope | None = None,
        use_prune: bool = False,
    ) -> Compilation:
        """Compile what `run` would run with these arguments, and return its stages, kernels, memory plan and code.

        Nothing is run. `feed` may be left out; it settles the unknown sizes, and is what a profile is taken with.
        """
        from graphc.debug.compilation import Compilation

        runner = runner_for(program, fetch_list, use_prune, as_feed(feed), self._card)
        is_unfed = feed is None and runner.inputs.feeds
        arrays = None if is_unfed else conform_feeds(runner.source, runner.inputs, as_feed(feed))
        sample = None if arrays is None else runner.sample_for(arrays)
        runner.variant(sample)
        return Compilation(runner, sample, arrays, _require_scope(scope or current.scope))

    def initialize_missing(self, startup_program: Program | None = None, scope: Scope | None = None) -> list[str]:
        """Run a startup Program (by default the usual one) for those variables only that the Scope does not have.

        Returns their names. A first value that is computed from another variable uses the one in the Scope.
        """
        store = _require_scope(scope or current.scope)
        startup = require_program(defaults.startup if startup_program is None else startup_program).copy()
        present = {name for name in startup.updates if store.guests.find(name, startup.variables[name])} - {RNG_STATE}
        startup.updates = {name: value for name, value in startup.updates.items() if name not in present}
        for op in startup.block.ops:
            if op.kind is prim.detach and op.results[0].variable in present:
                edit.turn_into_state(op)
        missing = [name for name in startup.updates if name != RNG_STATE]
        if missing:
            self.run(startup, scope=store)
        return missing

    def close(self) -> None:
        """Paddle's way to free an Executor. Here code and memory belong to the Program, and go when it does."""


def _require_scope(scope: object) -> Scope:
    if not isinstance(scope, Scope):
        raise located(DTypeError, f"scope must be a Scope, not {type(scope).__name__}")
    return scope


def as_feed(feed: Any) -> Mapping[str, Any]:
    feed = feed[0] if isinstance(feed, list | tuple) and len(feed) == 1 else {} if feed is None else feed
    if not isinstance(feed, Mapping) or not all(isinstance(name, str) for name in feed):
        raise located(DTypeError, "feed must be a dict from the names of placeholders to arrays")
    return feed


def runner_for(
    program: Program | None,
    fetch_list: Any,
    use_prune: bool = False,
    feed: Iterable[str] = (),
    card: Card | None = None,
    return_numpy: bool = True,
) -> Runner:
    program = defaults.main if program is None else program
    if not isinstance(program, Program):
        raise located(DTypeError, f"program must be a Program, not {type(program).__name__}")
    items = fetched_items(fetch_list)
    fetches = [resolve_fetch(program, part) for item in items for part in getattr(item, "components", [item])]
    groups = fetched_groups(program, fetch_list)
    fed = frozenset(name for name in feed if name in program.variables)
    where = (card, return_numpy) if card else ()
    compiled, key = program.runners, (*where, groups if use_prune else None, fed, *fetches)
    if key not in compiled:
        logging.getLogger("graphc").info("compiling %s", _reason_to_compile(program, fetches, card))
        _LAST_COMPILED[program] = (program.version, len(program.block.ops), card)
        graph, results = _pruned(program, fetches, groups) if use_prune else (program, fetches)
        if fed:
            graph, results = _with_fed_variables(graph, results, fed)
        with COMPILING:
            from graphc.runtime.execution.runner import Runner
            from graphc.runtime.options import Options  # The compiler is loaded on first use.

            options = dataclasses.replace(Options.from_environment(program.passes, card), downloads=return_numpy)
            compiled[key] = Runner(graph, results, graph.updates, options, _DebuggingTools(), program.seed)
    fetch_list = [fetch_list] if isinstance(fetch_list, Tensor) else fetch_list
    is_flat = type(fetch_list) in _SEQUENCES and all(type(item) is not list for item in fetch_list)
    is_usual = is_flat and not (use_prune or fed or program.readers)
    if is_usual and len(fetches) == len(fetch_list) and all(map(_is_symbolic, fetch_list)):
        compiled[(*where, *map(_value_of, items))] = compiled[key]
    return compiled[key]


def _pruned(program: Program, fetches: list[Value], groups: frozenset[int]) -> tuple[Program, list[Value]]:
    copy = program.copy()
    copy.block.results = [copy.find(value) or value for value in fetches]
    keep_updates_of(copy, groups)
    return copy, copy.block.results


def _with_fed_variables(program: Program, fetches: list[Value], names: frozenset[str]) -> tuple[Program, list[Value]]:
    """A feed that has a variable's name takes its place for that run."""
    copy = program.copy()
    for op in copy.block.ops:
        if op.kind is prim.state and op.attrs["name"] in names:
            edit.turn_into_feed(op.results[0])
    return copy, [copy.find(value) or value for value in fetches]


class _DebuggingTools:
    """Loads a tool only once it is switched on."""

    def before_compiling(self, runner: Runner, sample: Mapping[Atom, int] | None) -> None:
        if folder := os.environ.get("GRAPHC_DUMP"):
            from graphc.debug.compilation import Compilation

            Compilation(runner, sample).dump(folder)

    def before_running(self, runner: Runner, arrays: Sequence[Array], store: Variables) -> None:
        if runner.finds_nans and len(state := runner.state(store)) == len(runner.inputs.reads):
            from graphc.debug.nans import search

            runner.sample_for(arrays)  # Sizes that do not fit are reported as in any other run.
            search(runner, arrays, state)


def _reason_to_compile(program: Program, fetches: list[Value], card: Card | None) -> str:
    ops = program.block.ops
    if program not in _LAST_COMPILED:
        return f"a Program of {len(ops)} ops for its first run"
    version, count, earlier_card = _LAST_COMPILED[program]
    if card is not earlier_card:
        return f"the Program again, for {place_of_card(card)}"
    if version == program.version:
        return f"the Program again, for other fetches: {', '.join(map(describe, fetches)) or 'none'}"
    if len(ops) > count:
        return f"the Program again, since it grew from {count} to {len(ops)} ops, last at {ops[-1].location}"
    return "the Program again, since its passes or its assignments changed"


def _is_symbolic(item: object) -> bool:
    return isinstance(item, Tensor) and not hasattr(item, "components") and not item.is_eager


def _as_asked(items: list[Any], arrays: list[Any], return_numpy: bool) -> list[Any]:
    remaining, results = iter(arrays), list[Any]()
    for item in items:
        if isinstance(item, TensorArray):
            parts = item.fetched([next(remaining) for _ in item.components])
            results.append(_as_asked([None] * len(parts), parts, return_numpy))
        elif hasattr(item, "components"):  # A sparse tensor comes back as an eager one.
            results.append(item.with_components([Tensor(EagerValue(next(remaining))) for _ in item.components]))
        else:
            results.append(next(remaining) if return_numpy else Tensor(EagerValue(next(remaining))))
    return results
