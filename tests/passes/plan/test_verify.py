"""Plans that are broken on purpose, each in one way."""

import dataclasses

import pytest
from pass_checks import program_of
from plan_checks import NAMES, plan_after
from targets import AVX2

import graphc
from graphc.passes.cpu.pipeline import PIPELINE
from graphc.passes.fusion.memory import plan_memory
from graphc.passes.pipeline import Context, plain_pass, run_passes
from graphc.passes.plan.steps import Control, Copy, ExternCall, Fail, Kernel, SetSizes
from graphc.passes.plan.verify import PlanError, verify_memory, verify_plan

# Three temporaries, of which the first is needed until the end.
CHAIN = """
    %x: f32[300] = data()
    %0: f32[300] = cumulate(%x, mode="add", axis=0)
    %1: f32[300] = cumulate(%0, mode="add", axis=0)
    %2: f32[300] = cumulate(%1, mode="add", axis=0)
    %3: f32[300] = add(%0, %2)
    return %3
"""
# The fetch needs the variable as it was before the update.
UPDATE = """
    %w: f32[300] = state()
    %0: f32[] = reduce(%w, mode="add", axes=[0])
    %1: f32[300] = neg(%w)
    update "w" = %1
    return %0
"""
LOOP = """
    %x: f32[64] = data()
    %w: f32[64] = cumulate(%x, mode="add", axis=0)
    %i: i64[], %y: f32[64] = while(0:i64, %x, %w)
      block(%0: i64[], %1: f32[64], %2: f32[64]):
        %3: bool[] = lt(%0, 5:i64)
        return %3
      block(%4: i64[], %5: f32[64], %6: f32[64]):
        %7: i64[] = add(%4, 1:i64)
        %8: f32[64] = mul(%5, %6)
        %9: f32[64] = cumulate(%8, mode="add", axis=0)
        %10: f32[64] = neg(%9)
        return %7, %10
    return %y
"""


def swap(steps, a, b):
    steps[a], steps[b] = steps[b], steps[a]


def test_a_read_before_its_write():
    plan = plan_after("vectorize", CHAIN)
    swap(plan.steps, 1, 2)
    with pytest.raises(PlanError, match=r"t\d is read before it is written, in\n  kernel k1: t\d = cumulate"):
        verify_plan(plan)


def test_a_write_before_an_earlier_read():
    plan = plan_after("remove_copies", UPDATE)
    before = verify_plan(plan)
    swap(plan.steps, 0, 1)
    with pytest.raises(PlanError, match=r"state\('w'\) no longer holds what it held"):
        verify_plan(plan, before)


def test_two_writes_that_change_places():
    source = """
        %x: f32[300] = data()
        %y: f32[302] = pad(%x, 0.0:f32, starts=[1], steps=[1])
        return %y
    """
    plan = plan_after("lower", source)
    before = verify_plan(plan)
    swap(plan.steps, 0, 1)  # The padding would overwrite the data.
    with pytest.raises(PlanError, match="no longer holds"):
        verify_plan(plan, before)


def test_two_buffers_in_one_memory_while_both_are_needed():
    plan = plan_after("lower", CHAIN)
    before = verify_plan(plan)
    plan.steps[2].writes[0].home = plan.steps[0].writes[0]
    with pytest.raises(PlanError, match="no longer holds"):
        verify_plan(plan, before)


def test_a_loop_that_overwrites_what_its_next_round_reads():
    plan = plan_after("lower", LOOP)
    before, (loop,) = verify_plan(plan), (step for step in plan.steps if isinstance(step, Control))
    (inner,) = (step for step in loop.bodies[0] if isinstance(step, ExternCall))
    inner.writes[0].home = plan.steps[0].writes[0]
    with pytest.raises(PlanError, match="no longer holds what it held for this step, in\n  loop"):
        verify_plan(plan, before)


def test_an_update_before_a_check():
    source = """
        %failed: bool[] = data()
        %w: f32[8] = state()
        fail_if(%failed, error="value", message="no")
        %0: f32[8] = neg(%w)
        update "w" = %0
    """
    plan = plan_after("remove_copies", source)
    assert isinstance(plan.steps[0], Fail)
    plan.steps.reverse()
    with pytest.raises(PlanError, match=r"the run can fail after state\('w'\) is written"):
        verify_plan(plan)


def test_a_size_before_its_value():
    source = """
        %count: i64[] = data()
        read_size(%count, defines=[n0])
        %0: i64[n0] = iota(length=n0)
        return %0
    """
    plan = plan_after("lower", source)
    plan.steps = [step for step in plan.steps if not isinstance(step, SetSizes)]
    with pytest.raises(PlanError, match="n0 has no value"):
        verify_plan(plan)


def test_a_fetch_that_nothing_writes():
    plan = plan_after("lower", CHAIN)
    assert isinstance(plan.steps.pop(), Copy)
    with pytest.raises(PlanError, match=r"fetch\(0\) is read before it is written, at the end"):
        verify_plan(plan)


def test_nests_that_share_data_across_rows():
    source = """
        %x: f32[64,100] = data()
        %0: f32[100] = reduce(%x, mode="max", axes=[0])
        %1: f32[64,100] = sub(%x, %0)
        return %1
    """
    plan = plan_after("group_nests", source)
    plan.steps = [Kernel([nest for kernel in plan.steps for nest in kernel.nests], rows=64)]
    with pytest.raises(PlanError, match="shared across rows"):
        verify_plan(plan)


def test_collectives_that_change_places():
    source = """
        %x: f32[4] = data()
        %0: f32[4] = all_reduce(%x, ranks=2)
        barrier(ranks=2)
        return %0
    """
    plan = plan_after("lower", source)
    before = verify_plan(plan)
    swap(plan.steps, 0, 1)
    with pytest.raises(PlanError, match="effects"):
        verify_plan(plan, before)


def test_two_overlapping_slots():
    plan = plan_after("vectorize", CHAIN)
    memory, (first, second, third) = plan_memory(plan), (step.writes[0] for step in plan.steps[:3])
    verify_memory(plan, memory)
    for other in (first, second):
        memory.arena.slot_of[third] = memory.arena.slot_of[other]
        with pytest.raises(PlanError, match=r"t\d and t\d overlap in one slot"):
            verify_memory(plan, memory)


def test_a_slot_that_a_loop_needs_again():
    plan = plan_after("vectorize", LOOP)
    memory, (loop,) = plan_memory(plan), (step for step in plan.steps if isinstance(step, Control))
    verify_memory(plan, memory)
    (inner,) = (step for step in loop.bodies[0] if isinstance(step, ExternCall))
    memory.arena.slot_of[inner.writes[0]] = memory.arena.slot_of[plan.steps[0].writes[0]]
    with pytest.raises(PlanError, match="overlap in one slot, in\n  loop"):
        verify_memory(plan, memory)


def test_a_slot_that_is_too_small():
    plan = plan_after("vectorize", CHAIN)
    memory = plan_memory(plan)
    memory.arena.slots[0] = 64
    with pytest.raises(PlanError, match="does not fit in its slot of 64 bytes"):
        verify_memory(plan, memory)


def test_the_pass_that_breaks_a_plan_is_named():
    def reorder(plan):
        swap(plan.steps, 0, 1)

    passes = (*PIPELINE[: NAMES.index("remove_copies") + 1], plain_pass(reorder))
    with pytest.raises(graphc.CompilerError, match="the pass reorder gave an invalid Plan: state"):
        run_passes(program_of(UPDATE), passes, Context(AVX2, verifies=True))


def test_verifying_changes_no_plan():
    plan = plan_after("lower", LOOP)
    assert set(vars(plan)) == {field.name for field in dataclasses.fields(plan)}


def test_a_carry_may_start_empty():
    plan = plan_after(
        NAMES[-1],
        """
        %x: f32[2] = data()
        %none: f32[0] = slice(%x, starts=[0], steps=[1])
        %i: i64[], %y: f32[m] = while(0:i64, %none, %x, defines=[m])
          block(%0: i64[], %1: f32[m], %2: f32[2]):
            %3: bool[] = lt(%0, 5:i64)
            return %3
          block(%4: i64[], %5: f32[m], %6: f32[2]):
            %7: i64[] = add(%4, 1:i64)
            %8: f32[m+2] = concat(%5, %6, axis=0)
            return %7, %8
        return %y
        """,
    )
    assert set() in verify_plan(plan).writers.values()
