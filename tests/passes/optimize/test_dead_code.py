from pass_checks import check_pass, program_of

from graphc.passes.optimize.dead_code import remove_dead_code
from graphc.passes.program.extract import extract


def test_checks_updates_and_sizes_are_needed_and_the_rest_is_not():
    before = """
        %x: bool[] = data()
        %w: f32[3] = state()
        fail_if(%x, error="value", message="stop")
        read_size(2:i64, defines=[n])
        read_size(3:i64, defines=[unused])
        %unused: f32[3] = exp(%w)
        %0: f32[3] = neg(%w)
        %1: i64[n] = iota(length=n)
        update "w" = %0
        return %1
    """
    check_pass(remove_dead_code, before, "\n".join(line for line in before.splitlines() if "unused" not in line))


def test_a_branch_loses_results_and_the_captures_behind_them():
    before = """
        %p: bool[] = data()
        %x: f32[3] = data()
        %0: f32[3] = exp(%x)
        %1: f32[3], %2: f32[3] = cond(%p, %0, %x)
          block(%3: f32[3], %4: f32[3]):
            return %3, %4
          block(%5: f32[3], %6: f32[3]):
            %7: f32[3] = neg(%6)
            return %6, %7
        return %2
    """
    after = """
        %p: bool[] = data()
        %x: f32[3] = data()
        %0: f32[3] = cond(%p, %x)
          block(%1: f32[3]):
            return %1
          block(%2: f32[3]):
            %3: f32[3] = neg(%2)
            return %3
        return %0
    """
    check_pass(remove_dead_code, before, after)


def test_a_loop_keeps_the_carries_that_its_test_or_a_kept_carry_reads():
    before = """
        %x: i64[] = data()
        %0: i64[], %1: i64[], %2: i64[], %3: i64[] = while(0:i64, %x, %x, %x)
          block(%4: i64[], %5: i64[], %6: i64[], %7: i64[]):
            %8: bool[] = lt(%4, 3:i64)
            return %8
          block(%i: i64[], %a: i64[], %b: i64[], %c: i64[]):
            %9: i64[] = add(%i, 1:i64)
            %10: i64[] = add(%a, %c)
            %11: i64[] = add(%b, %a)
            return %9, %10, %11, %c
        return %1
    """
    after = """
        %x: i64[] = data()
        %0: i64[], %1: i64[], %2: i64[] = while(0:i64, %x, %x)
          block(%3: i64[], %4: i64[], %5: i64[]):
            %6: bool[] = lt(%3, 3:i64)
            return %6
          block(%i: i64[], %a: i64[], %c: i64[]):
            %7: i64[] = add(%i, 1:i64)
            %8: i64[] = add(%a, %c)
            return %7, %8, %c
        return %1
    """
    check_pass(remove_dead_code, before, after)


def test_extraction_drops_unneeded_feeds_and_pools_large_constants():
    program = program_of(f"""
        %x: f32[100] = data()
        %y: f32[100] = data()
        %0: f32[100] = constant(value=[{",".join(["1.5"] * 100)}])
        %1: f32[100] = add(%x, %0)
        return %1
    """)
    source = extract(program, program.block.results, {})
    assert [op.kind.name for op in source.program.block.ops] == ["data", "pooled", "add"]
    assert [array.tolist() for array in source.pooled] == [[1.5] * 100]
