"""Text in, text out."""

import textwrap

from fuzz.case import Case
from fuzz.oracle import outcome
from harness import assert_close

from graphc.graph.text.printer import print_graph
from graphc.ir import parse, verify


def program_of(text):
    return parse("program:\n" + textwrap.indent(textwrap.dedent(text).strip("\n"), "  "))


def _text(program):
    """Passes run after autodiff, so which values take gradients is of no interest."""
    return print_graph(program, renumber=True).replace(" nograd", "")


def check_pass(function, before, after=None, runs=({},)):
    """The pass turns one Program into the other, or leaves it as it is, and both compute the same."""
    program, expected = program_of(before), program_of(before if after is None else after)
    result = function(program)
    verify(result)
    assert _text(result) == _text(expected), f"the pass gave\n{_text(result)}"
    assert str(program) == str(program_of(before)), "the pass changed its input"
    (disposable := program_of(before)).is_disposable = True
    verify(in_place := function(disposable))
    assert _text(in_place) == _text(expected), f"in place, the pass gave\n{_text(in_place)}"
    for seed in range(4):
        case = Case(program, list(runs), seed)
        for run in range(len(runs)):
            want, got = (outcome(each, case.feed(run), case.initial_state()) for each in (program, result))
            if isinstance(want, Exception):
                assert type(got) is type(want)
            else:
                for actual, wanted in zip(got, want, strict=True):
                    assert_close(actual, wanted)
