"""IR text in, Plan text out. The Plan is verified after every pass."""

import textwrap

from pass_checks import program_of
from targets import AVX2

from graphc.passes.cpu.pipeline import PIPELINE
from graphc.passes.pipeline import Context, run_passes
from graphc.passes.plan.text import plan_text

NAMES = [each.name for each in PIPELINE]


def plan_after(name, source, target=AVX2):
    """The Plan as this pass leaves it."""
    return run_passes(program_of(source), PIPELINE[: NAMES.index(name) + 1], Context(target, verifies=True))


def text_after(name, source, target=AVX2):
    return textwrap.dedent(plan_text(plan_after(name, source, target)).removeprefix("plan:\n"))


def check_plan_pass(name, source, expected=None, target=AVX2):
    """The pass changes the Plan into `expected`, or without one leaves it as it is."""
    before = None if name == "lower" else text_after(NAMES[NAMES.index(name) - 1], source, target)
    after = text_after(name, source, target)
    assert after == (before if expected is None else textwrap.dedent(expected).lstrip("\n").rstrip(" ")), after
    assert expected is None or after != before
