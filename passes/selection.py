"""Choosing the passes that compile a Program: switching some off, and adding one's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, CompilerError, located
from graphc.graph.graph import Graph

if TYPE_CHECKING:
    from graphc.passes.pipeline import Context, Pass

# From this pass on, the Program is in the code generator's terms, which ordinary ops do not keep to.
_FIRST_CLOSED = "legalize"


class Disabled(NamedTuple):
    names: tuple[str, ...]

    def applied_to(self, passes: tuple[Pass, ...], usual: tuple[Pass, ...]) -> tuple[Pass, ...]:
        optional = dict.fromkeys(each.name for each in (*usual, *passes) if each.optional)
        for name in self.names:
            if name not in optional and name not in _optional_anywhere():
                raise located(ArgumentError, f"{name!r} is not a pass that can be left out: {', '.join(optional)}")
        return tuple(each for each in passes if each.name not in self.names)


class Added(NamedTuple):
    name: str
    function: Callable[[Any], Graph]
    after: str | None

    def applied_to(self, passes: tuple[Pass, ...], usual: tuple[Pass, ...]) -> tuple[Pass, ...]:
        from graphc.passes.pipeline import Pass, verify_after

        label, after, known = self.name, self.after, [each.name for each in passes]
        places = known[: known.index(_FIRST_CLOSED)]
        if label in (*known, "source", "loop_ir"):
            raise located(ArgumentError, f"there is already a stage named {label!r}", "hint: pass another name=")
        if after is not None and after not in places:
            raise located(ArgumentError, f"a pass cannot run after {after!r}, only after one of: {', '.join(places)}")
        position = 0 if after is None else known.index(after) + 1

        def run(before: Graph, context: Context) -> Graph:
            result = self.function(before.copy())
            if not isinstance(result, Graph):
                raise CompilerError(f"the pass {label} must return a Program, not {type(result).__name__}")
            verify_after(label, result)
            _require_same_interface(label, before, result)
            for earlier in passes[:position]:  # Later passes count on what these did, which new ops may have undone.
                if not earlier.optional:
                    again = earlier.run(result, context)
                    assert isinstance(again, Graph)
                    result = again
            return result

        return (*passes[:position], Pass(label, run, is_custom=True), *passes[position:])


# The changes to a back end's usual passes, in the order in which they were asked for.
PassSelection: TypeAlias = tuple[Disabled | Added, ...]


class Selecting(Protocol):
    """A Program, as far as choosing its passes goes."""

    passes: PassSelection

    def touch(self) -> None: ...


def selected(selection: PassSelection, usual: tuple[Pass, ...]) -> tuple[Pass, ...]:
    passes = usual
    for change in selection:
        passes = change.applied_to(passes, usual)
    return passes


def names(program: Selecting | None = None) -> list[str]:
    """The names of the passes that compile this Program, or any new one, in order."""
    return [each.name for each in _on_default_backend(() if program is None else program.passes)]


def disable(program: Selecting, *names: str) -> None:
    """Compile this Program, and clones made from now on, without these optimisations."""
    _choose(program, (*program.passes, Disabled(names)))


def add(
    program: Selecting, function: Callable[[Any], Graph], *, after: str | None = None, name: str | None = None
) -> None:
    """Compile this Program, and clones made from now on, with a pass of your own, by default named as its function.

    The function gets a copy of the Program, whose Block's results are the fetches, and returns a Program. It runs
    first, where it sees ops such as `softmax` whole, and gradients and exports follow what it changes. One that runs
    `after` "autodiff", or a later pass that precedes `legalize`, is an optimisation: exports leave it out.
    """
    _choose(program, (*program.passes, Added(name or function.__name__, function, after)))


def reset(program: Selecting) -> None:
    """Compile this Program with the usual passes again."""
    _choose(program, ())


def _optional_anywhere() -> set[str]:
    """A Program may run on any device, so it may name a pass that only another has."""
    from graphc.passes.cpu.pipeline import PIPELINE as ON_CPU
    from graphc.passes.cuda.pipeline import PIPELINE as ON_GPU

    return {each.name for each in (*ON_CPU, *ON_GPU) if each.optional}


def _on_default_backend(selection: PassSelection) -> tuple[Pass, ...]:
    from graphc.passes.cpu.pipeline import PIPELINE  # The compiler is loaded on first use.

    return selected(selection, PIPELINE)


def _choose(program: Selecting, selection: PassSelection) -> None:
    _on_default_backend(selection)  # A wrong choice raises here, and changes nothing.
    program.passes = selection
    program.touch()


def _require_same_interface(name: str, before: Graph, after: Graph) -> None:
    """The arrays that a run hands to the code are settled before the passes."""

    def inputs(program: Graph) -> set[tuple[object, ...]]:
        sources = (op for op in program.block.walk() if op.kind in (prim.data, prim.state, prim.pooled))
        return {(op.kind, *sorted(op.attrs.items())) for op in sources}

    def outputs(program: Graph) -> tuple[object, object]:
        return [value.type for value in program.block.results], {key: v.type for key, v in program.updates.items()}

    if not inputs(after) <= inputs(before):
        raise CompilerError(f"the pass {name} added a feed or a variable, or changed the type of one")
    if outputs(after) != outputs(before):
        raise CompilerError(f"the pass {name} changed the fetches and updates {outputs(before)} to {outputs(after)}")
