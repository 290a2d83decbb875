from plan_checks import check_plan_pass


def test_the_right_operand_is_packed_and_its_last_panel_padded():
    source = """
        %x: f32[6,20] = data()
        %y: f32[20,44] = data()
        %z: f32[6,44] = contract(%x, %y, batch=0, depth=1)
        return %z
    """
    expected = """
        for i0 < 20, i1 < 3, i2 < 16, zero from i2 = -16*i1+44 on:
          t1[16*i0+320*i1+i2] = feed('y')[44*i0+16*i1+i2]
        for i0 < 1, i1 < 6, i2 < 44:
          matmul = sum(feed('x')[20*i1+run0] * t1[16*depth0+lane0+320*panel0] for segment0 < 1, run0 < 20)
          t3[44*i1+i2] = matmul
        fetch(0) = copy(t3)
    """
    check_plan_pass("pack_panels", source, expected)


def test_whole_panels_are_read_in_place():
    source = """
        %x: f32[6,20] = data()
        %y: f32[20,32] = data()
        %z: f32[6,32] = contract(%x, %y, batch=0, depth=1)
        return %z
    """
    expected = """
        for i0 < 1, i1 < 6, i2 < 32:
          matmul = sum(feed('x')[20*i1+run0] * feed('y')[32*depth0+lane0+16*panel0] for segment0 < 1, run0 < 20)
          t2[32*i1+i2] = matmul
        fetch(0) = copy(t2)
    """
    check_plan_pass("pack_panels", source, expected)


def test_a_weight_is_packed_although_it_has_whole_panels():
    source = """
        %x: f32[6,20] = data()
        %y: f32[20,32] = state()
        %z: f32[6,32] = contract(%x, %y, batch=0, depth=1)
        return %z
    """
    expected = """
        for i0 < 20, i1 < 2, i2 < 16:
          t1[16*i0+320*i1+i2] = state('y')[32*i0+16*i1+i2]
        for i0 < 1, i1 < 6, i2 < 32:
          matmul = sum(feed('x')[20*i1+run0] * t1[16*depth0+lane0+320*panel0] for segment0 < 1, run0 < 20)
          t3[32*i1+i2] = matmul
        fetch(0) = copy(t3)
    """
    check_plan_pass("pack_panels", source, expected)


def test_a_plan_without_a_contraction_stays():
    source = """
        %x: f32[64,100] = data()
        %0: f32[64] = reduce(%x, mode="max", axes=[1])
        %1: f32[64,1] = reshape(%0)
        %2: f32[64,100] = sub(%x, %1)
        return %2
    """
    check_plan_pass("pack_panels", source)
