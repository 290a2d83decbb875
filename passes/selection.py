"""Choosing the passes that compile a Program: switching some off, and adding one's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, CompilerError, located
from graphc.graph.graph import Program

if TYPE_CHECKING:
    from graphc.passes.pipeline import Context, Pass

# From this pass on, the Program is in the code generator's terms, which ordinary ops do not keep to.
_FIRST_CLOSED = "legalize"


def names(program: Program | None = None) -> list[str]:
    """The names of the passes that compile this Program, or any new one, in order."""
    return [each.name for each in passes_of(program)]


def disable(program: Program, *names: str) -> None:
    """Compile this Program, and clones made from now on, without these optimisations."""
    _choose(program, without(passes_of(program), names))


def add(
    program: Program, function: Callable[[Program], Program], *, after: str | None = None, name: str | None = None
) -> None:
    """Compile this Program, and clones made from now on, with a pass of your own, by default named as its function.

    The function gets a copy of the Program, whose Block's results are the fetches, and returns a Program. It runs
    `after` a pass that precedes `legalize`, or else first, where it sees ops such as `softmax` whole.
    """
    from graphc.passes.pipeline import Pass, verify_after

    passes, known, label = passes_of(program), names(program), name or function.__name__
    places = known[: known.index(_FIRST_CLOSED)]
    if label in (*known, "source", "loop_ir"):
        raise located(ArgumentError, f"there is already a stage named {label!r}", "hint: pass another name=")
    if after is not None and after not in places:
        raise located(ArgumentError, f"a pass cannot run after {after!r}, only after one of: {', '.join(places)}")
    position = 0 if after is None else known.index(after) + 1

    def run(before: Program, context: Context) -> Program:
        result = function(before.clone())
        if not isinstance(result, Program):
            raise CompilerError(f"the pass {label} must return a Program, not {type(result).__name__}")
        verify_after(label, result)
        _require_same_interface(label, before, result)
        for earlier in passes[:position]:  # Later passes count on what these did, which new ops may have undone.
            if not earlier.optional:
                again = earlier.run(result, context)
                assert isinstance(again, Program)
                result = again
        return result

    _choose(program, (*passes[:position], Pass(label, run), *passes[position:]))


def reset(program: Program) -> None:
    """Compile this Program with the usual passes again."""
    _choose(program, None)


def passes_of(program: Program | None) -> tuple[Pass, ...]:
    from graphc.passes.pipeline import PIPELINE  # The compiler is loaded on first use.

    return PIPELINE if program is None or program.passes is None else program.passes


def without(passes: tuple[Pass, ...], unwanted: Sequence[str]) -> tuple[Pass, ...]:
    optional = dict.fromkeys(each.name for each in (*passes_of(None), *passes) if each.optional)
    for name in unwanted:
        if name not in optional:
            raise located(ArgumentError, f"{name!r} is not a pass that can be left out: {', '.join(optional)}")
    return tuple(each for each in passes if each.name not in unwanted)


def _choose(program: Program, passes: tuple[Pass, ...] | None) -> None:
    program.passes = passes
    program.touch()


def _require_same_interface(name: str, before: Program, after: Program) -> None:
    """The arrays that a run hands to the code are settled before the passes."""

    def inputs(program: Program) -> set[tuple[object, ...]]:
        sources = (op for op in program.block.walk() if op.kind in (prim.data, prim.state, prim.pooled))
        return {(op.kind, *sorted(op.attrs.items())) for op in sources}

    def outputs(program: Program) -> tuple[object, object]:
        return [value.type for value in program.block.results], {key: v.type for key, v in program.updates.items()}

    if not inputs(after) <= inputs(before):
        raise CompilerError(f"the pass {name} added a feed or a variable, or changed the type of one")
    if outputs(after) != outputs(before):
        raise CompilerError(f"the pass {name} changed the fetches and updates {outputs(before)} to {outputs(after)}")
