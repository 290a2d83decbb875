import pytest
from pass_checks import check_pass

from graphc.passes.optimize.dead_code import remove_dead_code
from graphc.passes.optimize.simplify import fold_constants, merge_common_ops, share_factorizations, simplify


def pruning(function):
    return lambda program: remove_dead_code(function(program))


def test_small_constants_fold():
    before = """
        %0: f32[2] = constant(value=[1.0,2.0])
        %1: f32[2] = mul(%0, 3.0:f32)
        return %1
    """
    after = """
        %0: f32[2] = constant(value=[3.0,6.0])
        return %0
    """
    check_pass(pruning(fold_constants), before, after)


def test_a_broadcast_does_not_become_a_table():
    before = """
        %0: f32[8] = broadcast(1.0:f32)
        return %0
    """
    check_pass(fold_constants, before)


def test_a_decided_branch_is_taken():
    before = """
        %x: f32[3] = data()
        %0: bool[] = lt(2:i64, 1:i64)
        %1: f32[3] = cond(%0, %x)
          block(%2: f32[3]):
            return %2
          block(%3: f32[3]):
            %4: f32[3] = neg(%3)
            return %4
        return %1
    """
    after = """
        %x: f32[3] = data()
        %0: f32[3] = neg(%x)
        return %0
    """
    check_pass(fold_constants, before, after)


def test_only_a_check_that_cannot_fail_is_dropped():
    failing = 'fail_if(true:bool, error="value", message="stop")\n'
    check_pass(fold_constants, failing.replace("true", "false") + failing, failing)


def one_op(dtype, call):
    return f"%x: {dtype}[9] = data()\n" + (f"%0: {dtype}[9] = {call}\nreturn %0" if call else "return %x")


@pytest.mark.parametrize(
    ("dtype", "before", "after"),
    [
        ("f32", "mul(1.0:f32, %x)", None),
        ("f32", "add(%x, -0.0:f32)", None),
        ("f32", "sub(%x, 0.0:f32)", None),
        ("i32", "add(0:i32, %x)", None),
        ("f32", "div(%x, 4.0:f32)", "mul(%x, 0.25:f32)"),
        ("f32", "pow(%x, 2.0:f32)", "mul(%x, %x)"),
        ("bool", "and(%x, true:bool)", None),
        ("bool", "or(%x, true:bool)", "broadcast(true:bool)"),
        ("f32", "select(false:bool, 1.0:f32, %x)", None),
    ],
)
def test_identities(dtype, before, after):
    check_pass(simplify, one_op(dtype, before), one_op(dtype, after))


@pytest.mark.parametrize(
    "call",
    ["mul(%x, 0.0:f32)", "add(%x, 0.0:f32)", "sub(%x, -0.0:f32)", "sub(%x, %x)", "div(%x, %x)", "div(%x, 3.0:f32)"],
)
def test_what_holds_for_reals_but_not_for_floats_stays(call):
    check_pass(simplify, one_op("f32", call))


def test_permutations_compose_in_order():
    before = """
        %x: f32[2,3,4] = data()
        %0: f32[3,2,4] = transpose(%x, perm=[1,0,2])
        %1: f32[3,4,2] = transpose(%0, perm=[0,2,1])
        return %1
    """
    after = """
        %x: f32[2,3,4] = data()
        %0: f32[3,4,2] = transpose(%x, perm=[1,2,0])
        return %0
    """
    check_pass(pruning(simplify), before, after)


def test_work_is_done_before_a_broadcast():
    before = """
        %x: f32[3] = data()
        %0: f32[5,3] = broadcast(%x)
        %1: f32[5,3] = exp(%0)
        return %1
    """
    after = """
        %x: f32[3] = data()
        %0: f32[3] = exp(%x)
        %1: f32[5,3] = broadcast(%0)
        return %1
    """
    check_pass(pruning(simplify), before, after)


def test_equal_ops_merge():
    before = """
        %x: f32[3] = data()
        %0: f32[3] = exp(%x)
        %1: f32[3] = exp(%x)
        %2: f32[3] = neg(%0)
        %3: f32[3] = neg(%1)
        return %2, %3
    """
    after = """
        %x: f32[3] = data()
        %0: f32[3] = exp(%x)
        %1: f32[3] = neg(%0)
        return %1, %1
    """
    check_pass(merge_common_ops, before, after)


def test_ops_that_differ_in_an_attribute_or_the_sign_of_zero_stay():
    before = """
        %x: f32[3,3] = data()
        %0: f32[3,3] = mul(%x, 0.0:f32)
        %1: f32[3,3] = mul(%x, -0.0:f32)
        %2: f32[3] = reduce(%x, mode="add", axes=[0])
        %3: f32[3] = reduce(%x, mode="add", axes=[1])
        return %0, %1, %2, %3
    """
    check_pass(merge_common_ops, before)


def test_a_determinant_shares_the_factorization_of_an_inverse():
    before = """
        %a: f64[2,2] = data()
        %0: f64[2,0] = broadcast(0.0:f64)
        %1: f64[2,0], %2: f64[2] = solve(%a, %0)
        %3: f64[2,2] = constant(value=[1.0,0.0,0.0,1.0])
        %4: f64[2,2], %5: f64[2] = solve(%a, %3)
        return %2, %4
    """
    after = """
        %a: f64[2,2] = data()
        %0: f64[2,2] = constant(value=[1.0,0.0,0.0,1.0])
        %1: f64[2,2], %2: f64[2] = solve(%a, %0)
        return %2, %1
    """
    check_pass(pruning(share_factorizations), before, after)


def test_a_right_hand_side_is_not_made_before_its_size_is_known():
    before = """
        %a: f64[2,2] = data()
        %0: f64[2,0] = broadcast(0.0:f64)
        %1: f64[2,0], %2: f64[2] = solve(%a, %0)
        read_size(3:i64, defines=[n])
        %3: f64[2,n] = broadcast(1.0:f64)
        %4: f64[2,n], %5: f64[2] = solve(%a, %3)
        return %2, %4
    """
    check_pass(share_factorizations, before)


@pytest.mark.parametrize(
    ("whole", "starts", "part"),
    [
        ("concat(%x, %y, axis=0)", 0, "%x"),
        ("concat(%x, %y, axis=0)", 3, "%y"),
        ("concat(%x, %y, axis=0)", 2, None),
        ("pad(%x, 1.0:f32, starts=[2], steps=[1])", 2, "%x"),
        ("pad(%x, 1.0:f32, starts=[2], steps=[1])", 1, None),
        ("pad(%x, 1.0:f32, starts=[1], steps=[2])", 1, None),
    ],
)
def test_a_slice_that_takes_a_part_out_again_is_that_part(whole, starts, part):
    feeds = "%x: f32[3] = data()\n%y: f32[3] = data()\n"
    before = f"{feeds}%0: f32[6] = {whole}\n%1: f32[3] = slice(%0, starts=[{starts}], steps=[1])\nreturn %1"
    check_pass(pruning(simplify), before, part and f"{feeds}return {part}")
