from plan_checks import check_plan_pass


def test_what_a_loop_does_not_change_is_done_before_it():
    source = """
        %x: f32[64] = data()
        %w: f32[64] = data()
        %i: i64[], %y: f32[64] = while(0:i64, %x, %w)
          block(%0: i64[], %1: f32[64], %2: f32[64]):
            %3: bool[] = lt(%0, 5:i64)
            return %3
          block(%4: i64[], %5: f32[64], %6: f32[64]):
            %7: i64[] = add(%4, 1:i64)
            %8: f32[] = reduce(%6, mode="add", axes=[0])
            %9: f32[64] = mul(%5, %8)
            return %7, %9
        return %y
    """
    expected = """
        for once:
          t0[0] = 0
        fetch(0) = copy(feed('x'))
        for i0 < 64:
          t4[0] add= feed('w')[i0]
        loop:
          e2: bool = lt(t0[0], 5)
          leave unless e2
          for once:
            e2: i64 = add(t0[0], 1)
            t0[0] = e2
          for i0 < 64:
            e2: f32 = mul(fetch(0)[i0], t4[0])
            fetch(0)[i0] = e2
    """
    check_plan_pass("hoist_invariants", source, expected)


def test_what_depends_on_fixed_variables_alone_is_prepared():
    source = """
        %x: f32[64] = data()
        %w: f32[64] = state()
        %0: f32[] = reduce(%w, mode="add", axes=[0])
        %1: f32[64] = mul(%x, %0)
        return %1
    """
    expected = """
        prepare:
          for i0 < 64:
            t1[0] add= state('w')[i0]
        for i0 < 64:
          e2: f32 = mul(feed('x')[i0], t1[0])
          fetch(0)[i0] = e2
    """
    check_plan_pass("hoist_invariants", source, expected)


def test_what_depends_on_an_updated_variable_stays():
    source = """
        %w: f32[64] = state()
        %0: f32[] = reduce(%w, mode="add", axes=[0])
        %1: f32[64] = mul(%w, %0)
        update "w" = %1
    """
    check_plan_pass("hoist_invariants", source)
