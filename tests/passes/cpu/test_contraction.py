import pytest
from pass_checks import check_pass, program_of
from targets import AVX2

from graphc.passes.cpu import contraction
from graphc.passes.optimize.dead_code import remove_dead_code


def shape_contractions(program):
    return contraction.shape_contractions(program, AVX2)


def product(m, k, n):
    return f"""
        %x: f32[{m},{k}] = data()
        %y: f32[{k},{n}] = data()
        %0: f32[{m},{n}] = contract(%x, %y, batch=0, depth=1)
        return %0
    """


def test_an_ordinary_product_stays():
    check_pass(shape_contractions, product(20, 30, 40))


def test_a_narrow_product_becomes_a_reduction():
    after = """
        %x: f32[20,30] = data()
        %y: f32[30,1] = data()
        %0: f32[20,30,1] = reshape(%x)
        %1: f32[1,30,1] = reshape(%y)
        %2: f32[20,30,1] = mul(%0, %1)
        %3: f32[20,1] = reduce(%2, mode="add", axes=[1])
        return %3
    """
    check_pass(shape_contractions, product(20, 30, 1), after)


@pytest.mark.parametrize("columns", [2, 3])
def test_each_of_a_few_columns_is_a_reduction(columns):
    sums = [op for op in shape_contractions(program_of(product(20, 30, columns))).block.ops if op.kind.name == "reduce"]
    assert [op.results[0].type.shape for op in sums] == [(20, 1)] * columns


def test_a_deep_product_is_split_also_where_its_depth_has_several_axes():
    source = """
        %x: f32[8,512,16] = data()
        %y: f32[512,16,8] = data()
        %0: f32[8,8] = contract(%x, %y, batch=0, depth=2)
        return %0
    """
    (op,) = (op for op in shape_contractions(program_of(source)).block.ops if op.kind.name == "contract")
    assert op.results[0].type.shape == (16, 8, 8)


def test_a_deep_product_with_few_results_is_split():
    after = """
        %x: f32[8,4096] = data()
        %y: f32[4096,8] = data()
        %0: f32[8,16,256] = reshape(%x)
        %1: f32[16,256,8] = reshape(%y)
        %2: f32[16,8,256] = transpose(%0, perm=[1,0,2])
        %3: f32[16,8,8] = contract(%2, %1, batch=1, depth=1)
        %4: f32[8,8] = reduce(%3, mode="add", axes=[0])
        return %4
    """
    check_pass(lambda program: remove_dead_code(shape_contractions(program)), product(8, 4096, 8), after)


def test_a_large_result_that_is_only_used_transposed_is_computed_so():
    before = product(64, 4, 32).replace("return %0", "%1: f32[32,64] = transpose(%0, perm=[1,0])\n        return %1")
    after = """
        %x: f32[64,4] = data()
        %y: f32[4,32] = data()
        %0: f32[4,64] = transpose(%x, perm=[1,0])
        %1: f32[32,4] = transpose(%y, perm=[1,0])
        %2: f32[32,64] = contract(%1, %0, batch=0, depth=1)
        %3: f32[64,32] = transpose(%2, perm=[1,0])
        %4: f32[32,64] = transpose(%3, perm=[1,0])
        return %4
    """
    check_pass(shape_contractions, before, after)
    check_pass(shape_contractions, before.replace("64,4]", "64,40]").replace("[4,32]", "[40,32]"))
