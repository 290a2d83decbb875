from plan_checks import check_plan_pass


def test_what_stays_within_rows_becomes_local():
    source = """
        %x: f32[64,100] = data()
        %0: f32[64] = reduce(%x, mode="max", axes=[1])
        %1: f32[64,1] = reshape(%0)
        %2: f32[64,100] = sub(%x, %1)
        return %2
    """
    expected = """
        kernel k0(rows=64, chunk=40, local=t0):
          for i0 < 64, i1 < 100:
            t0[i0] max= feed('x')[100*i0+i1]
          for i0 < 64, i1 < 100:
            e2: f32 = sub(feed('x')[100*i0+i1], t0[i0])
            fetch(0)[100*i0+i1] = e2
    """
    check_plan_pass("partition_kernels", source, expected)


def test_a_sum_across_rows_gets_a_part_for_each_task():
    source = """
        %x: f32[4096,128] = data()
        %0: f32[128] = reduce(%x, mode="add", axes=[0])
        return %0
    """
    expected = """
        kernel k0(rows=4096, chunk=32, tasks=16):
          for i0 < 4096, i1 < 128:
            t1[i1+128*task] add= feed('x')[128*i0+i1]
        kernel k1(rows=128, chunk=128):
          for i0 < 128, i1 < 16:
            fetch(0)[i0] add= t1[i0+128*i1]
    """
    check_plan_pass("partition_kernels", source, expected)
