from plan_checks import check_plan_pass


def test_views_become_offsets_and_cheap_values_are_not_stored():
    source = """
        %x: f32[2,3] = data()
        %0: f32[3,2] = transpose(%x, perm=[1,0])
        %1: f32[3,2] = neg(%0)
        %2: f32[3,2] = mul(%1, %1)
        return %2
    """
    expected = """
        for i0 < 2, i1 < 3:
          e1: f32 = neg(feed('x')[3*i0+i1])
          e2: f32 = mul(e1, e1)
          t1[i0+2*i1] = e2
        fetch(0) = copy(t1)
    """
    check_plan_pass("lower", source, expected)


def test_a_dear_value_that_is_used_twice_is_stored():
    source = """
        %x: f32[n0] = data()
        %0: f32[n0] = exp(%x)
        %1: f32[] = reduce(%0, mode="add", axes=[0])
        %2: f32[n0] = div(%0, %1)
        return %2
    """
    expected = """
        for i0 < n0:
          e1: f32 = exp(feed('x')[i0])
          t1[i0] = e1
        for i0 < n0:
          t2[0] add= t1[i0]
        for i0 < n0:
          e2: f32 = div(t1[i0], t2[0])
          t3[i0] = e2
        fetch(0) = copy(t3)
    """
    check_plan_pass("lower", source, expected)


def test_a_matrix_product_stays_a_contraction():
    source = """
        %x: f32[6,20] = data()
        %y: f32[20,40] = data()
        %z: f32[6,40] = contract(%x, %y, batch=0, depth=1)
        return %z
    """
    expected = """
        contract m0 < 6, c0 < 40 over k0 < 20:
          t2[c0+40*m0] add= feed('x')[k0+20*m0] * feed('y')[c0+40*k0]
        fetch(0) = copy(t2)
    """
    check_plan_pass("lower", source, expected)
