from plan_checks import check_plan_pass


def test_nests_that_keep_to_their_rows_share_a_kernel():
    source = """
        %x: f32[64,100] = data()
        %0: f32[64] = reduce(%x, mode="max", axes=[1])
        %1: f32[64,1] = reshape(%0)
        %2: f32[64,100] = sub(%x, %1)
        return %2
    """
    expected = """
        kernel k0(rows=64, chunk=1):
          for i0 < 64, i1 < 100:
            t1[i0] max= feed('x')[100*i0+i1]
          for i0 < 64, i1 < 100:
            e2: f32 = sub(feed('x')[100*i0+i1], t1[i0])
            fetch(0)[100*i0+i1] = e2
    """
    check_plan_pass("group_nests", source, expected)


def test_a_value_is_handed_on_in_registers_and_no_longer_stored():
    source = """
        %x: f32[200] = data()
        %0: f32[200] = exp(%x)
        %1: f32[] = reduce(%0, mode="add", axes=[0])
        %2: f32[] = reduce(%0, mode="max", axes=[0])
        return %1, %2
    """
    expected = """
        kernel k0():
          for i0 < 200:
            e1: f32 = exp(feed('x')[i0])
            fetch(0)[0] add= e1
            fetch(1)[0] max= e1
    """
    check_plan_pass("group_nests", source, expected)


def test_a_nest_that_needs_all_rows_gets_a_kernel_of_its_own():
    source = """
        %x: f32[64,100] = data()
        %0: f32[100] = reduce(%x, mode="max", axes=[0])
        %1: f32[64,100] = sub(%x, %0)
        return %1
    """
    expected = """
        kernel k0():
          for i0 < 64, i1 < 100:
            t1[i1] max= feed('x')[100*i0+i1]
        kernel k1():
          for i0 < 64, i1 < 100:
            e2: f32 = sub(feed('x')[100*i0+i1], t1[i1])
            fetch(0)[100*i0+i1] = e2
    """
    check_plan_pass("group_nests", source, expected)
