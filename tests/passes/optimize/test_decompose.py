from pass_checks import check_pass

from graphc.passes.optimize.decompose import decompose, detach_checks, lower_scans


def test_composites_become_primitives():
    before = """
        %x: f32[2,3] = data()
        %0: f32[2,3] = detach(%x)
        %1: f32[1,3] = sum_to(%0, shape=[1,3])
        return %1
    """
    after = """
        %x: f32[2,3] = data()
        %0: f32[3] = reduce(%x, mode="add", axes=[0])
        %1: f32[1,3] = reshape(%0)
        return %1
    """
    check_pass(decompose, before, after)
    check_pass(decompose, after)


def test_a_check_becomes_a_statement():
    before = """
        %p: bool[] = data()
        %x: f32[3] = data()
        %0: f32[3] = check(%x, %p, error="value", message="stop")
        return %0
    """
    after = """
        %p: bool[] = data()
        %x: f32[3] = data()
        fail_if(%p, error="value", message="stop")
        return %x
    """
    check_pass(detach_checks, before, after)


def test_a_scan_becomes_a_while():
    before = """
        %x: f32[4] = data()
        %0: f32[], %1: f32[4] = scan(0.0:f32, %x, length=4, carries=1, sequences=1, reverse=true)
          block(%2: f32[], %3: f32[]):
            %4: f32[] = add(%2, %3)
            return %4, %4
        return %1
    """
    after = """
        %x: f32[4] = data()
        %0: f32[4] = broadcast(0.0:f32)
        %1: i64[], %2: f32[], %3: f32[4] = while(0:i64, 0.0:f32, %0, %x)
          block(%4: i64[], %5: f32[], %6: f32[4], %7: f32[4]):
            %8: bool[] = lt(%4, 4:i64)
            return %8
          block(%9: i64[], %10: f32[], %11: f32[4], %12: f32[4]):
            %13: i64[] = sub(3:i64, %9)
            %14: f32[] = gather(%12, %13)
            %15: f32[] = add(%10, %14)
            %16: f32[4] = scatter(%11, %15, %13, mode="set")
            %17: i64[] = add(%9, 1:i64)
            return %17, %15, %16
        return %3
    """
    check_pass(lower_scans, before, after)
