"""Running a case in every way that must agree."""

import os
from unittest import mock

import numpy as np
from runs import scope_contents

from fuzz.oracle import noisy_outcomes, outcome, wrong_elements
from fuzz.settings import Setting
from graphc import static
from graphc.graph.errors import GraphcError
from graphc.ir import verify
from graphc.passes.optimize.dead_code import remove_dead_code
from graphc.runtime.execution.runner import Runner


class Mismatch(AssertionError):
    pass


def compiled_outcomes(case, runner):
    """For each run, the state before it, and its fetches and updates or its error."""
    program, scope, options = case.program, static.Scope(), runner.options
    outcomes = []
    scope.write(case.initial_state())
    if options.fence:
        scope.arrays = {name: options.backend.fenced_copy(array, options.fence) for name, array in scope.arrays.items()}
    for run in range(len(case.runs)):
        before, feed = scope_contents(scope), case.feed(run)
        try:
            result = runner.run_slowly(feed, scope) + [np.array(scope.arrays[name]) for name in program.updates]
        except GraphcError as error:
            result = error
            _require_same_bits("a failed run changed", {name: scope.arrays[name] for name in before}, before)
        _require_same_bits("the run changed the feed", feed, case.feed(run))
        outcomes.append((before, result))
    return outcomes


def _require_same_bits(complaint, got, want):
    for name in want:
        if got[name].shape != want[name].shape or got[name].tobytes() != want[name].tobytes():
            raise Mismatch(f"{complaint} {name}")


def _form(result):
    return "an error" if isinstance(result, Exception) else [(array.dtype, array.shape) for array in result]


def _compare(program, feed, state, got):
    want = outcome(program, feed, state)
    if isinstance(want, Exception) and not isinstance(got, Exception):
        program = remove_dead_code(program)  # Inside a Block, the interpreter also runs the checks of unused values.
        want = outcome(program, feed, state)
    if _form(got) == _form(want) and (isinstance(want, Exception) or all(map(_is_equal, got, want))):
        return
    for count in (3, 12, 48):  # More samples are drawn only if the first few do not explain the difference.
        noisy = list(noisy_outcomes(program, feed, state, count))
        if any(_form(other) != _form(want) for other in noisy):
            return
        complaint = _complaint(got, want, noisy)
        if complaint is None:
            return
    raise Mismatch(complaint)


def _is_equal(a, b):
    return a.tobytes() == b.tobytes()


def _complaint(got, want, noisy):
    if _form(got) != _form(want):
        shown = [repr(result) if isinstance(result, Exception) else _form(result) for result in (got, want)]
        return f"compiled code gives {shown[0]}, and the interpreter {shown[1]}"
    for position, (actual, expected) in enumerate(zip(got, want, strict=True)):
        wrong = wrong_elements(actual, expected, [other[position] for other in noisy])
        if wrong.any():
            return (
                f"result {position} is wrong in {wrong.sum()} of {wrong.size} places, from {np.argwhere(wrong)[0]} on: "
                f"{actual[wrong][:4]} for {expected[wrong][:4]}"
            )
    return None


def check(case, setting=Setting()):  # noqa: B008
    """Compiled code agrees with the interpreter, and gives the same bits on one thread as on three.

    On a GPU the second round has another order of the blocks instead.
    """
    verify(case.program)
    program, outcomes = case.program, []
    runner = Runner(program, program.block.results, program.updates, setting.options())
    for threads in (1, 3):
        with mock.patch.dict(os.environ, GRAPHC_NUM_THREADS=str(threads)):
            outcomes.append(compiled_outcomes(case, runner))
        for variant in runner.variants.values():
            variant.idle.clear()  # A workspace keeps the pool that it was made with.
    alone, shared = outcomes
    for run, ((state, got), (_, threaded)) in enumerate(zip(alone, shared, strict=True)):
        try:
            _compare(case.program, case.feed(run), state, got)
            if _form(got) != _form(threaded):
                raise Mismatch(f"one thread gives {got!r}, and three {threaded!r}")
            if not isinstance(got, Exception):
                _require_same_bits("threads change result", threaded, dict(enumerate(got)))
        except Mismatch as mismatch:
            raise Mismatch(f"run {run}: {mismatch}") from None
