from plan_checks import check_plan_pass


def test_an_update_is_written_in_place():
    source = """
        %w: f32[8] = state()
        %0: f32[8] = neg(%w)
        update "w" = %0
    """
    expected = """
        for i0 < 8:
          e1: f32 = neg(state('w')[i0])
          state('w')[i0] = e1
    """
    check_plan_pass("remove_copies", source, expected)


def test_an_update_that_reads_other_elements_keeps_its_copy():
    source = """
        %w: f32[8] = state()
        %0: f32[8] = flip(%w, axes=[0])
        update "w" = %0
    """
    check_plan_pass("remove_copies", source)


def test_an_update_waits_for_a_later_check():
    source = """
        %w: f32[8] = state()
        %0: f32[8] = exp(%w)
        %1: f32[] = reduce(%0, mode="max", axes=[0])
        %2: bool[] = lt(9.0:f32, %1)
        fail_if(%2, error="value", message="too large")
        update "w" = %0
    """
    check_plan_pass("remove_copies", source)
