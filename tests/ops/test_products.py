import numpy as np
import pytest
from harness import build, check_gradient, check_op, normal, run_compiled, run_eagerly

import graphc
from graphc.graph import primitives as prim

MATMUL_SHAPES = [
    ((4,), (4,)),
    ((3, 4), (4,)),
    ((4,), (2, 4, 5)),
    ((2, 6, 3, 4), (4, 5)),
    ((3, 4), (2, 4, 5)),
    ((2, 1, 3, 4), (1, 6, 4, 5)),
    ((2, 6, 3, 4), (6, 4, 5)),
    ((1, 3, 1), (1, 1, 5)),
    ((2, 3, 0), (0, 5)),
    ((0, 3, 4), (1, 4, 5)),
]

EQUATIONS = {
    "ij,jk->ik": [(3, 4), (4, 5)],
    "ij, jk": [(3, 4), (4, 5)],
    "ji": [(3, 4)],
    "ii": [(4, 4)],
    "iji->ji": [(4, 3, 4)],
    "i,j->ji": [(3,), (4,)],
    "ij,ij->ij": [(3, 1), (3, 4)],
    "ij,kj->k": [(3, 1), (5, 4)],
    "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "...ij,...jk": [(2, 1, 3, 4), (6, 4, 5)],
    "a...b,bA->A...a": [(2, 3, 4, 5), (5, 6)],
    "ij,jk,kl,l->i": [(3, 4), (4, 5), (5, 6), (6,)],
    ",i->i": [(), (3,)],
}

PRODUCTS = {
    "bmm": (graphc.bmm, np.matmul, [(2, 3, 4), (2, 4, 5)]),
    "mm": (graphc.mm, np.matmul, [(3, 4), (4, 5)]),
    "mv": (graphc.mv, np.matmul, [(3, 4), (4,)]),
    "transposed": (lambda x, y: graphc.matmul(x, y, True, True), lambda x, y: x.mT @ y.mT, [(2, 4, 3), (5, 4)]),
    "dot": (graphc.dot, lambda x, y: (x * y).sum(-1), [(3, 4), (3, 4)]),
    "vecdot": (graphc.vecdot, np.vecdot, [(3, 4), (4,)]),
    "inner": (graphc.inner, np.inner, [(2, 3, 4), (5, 4)]),
    "outer": (graphc.outer, np.outer, [(2, 3), (4,)]),
    "kron": (graphc.kron, np.kron, [(2, 3), (2, 4, 2)]),
    "cross": (lambda x, y: graphc.cross(x, y, 0), lambda x, y: np.cross(x, y, axis=0), [(3, 4), (3, 4)]),
    "addmm": (lambda *x: graphc.addmm(*x, 2, 3), lambda b, x, y: 2 * b + 3 * x @ y, [(5,), (3, 4), (4, 5)]),
    "trace": (
        lambda x: [graphc.trace(x, k, 2, 0) for k in (-1, 0, 2, 9)],
        lambda x: [np.trace(x, k, 2, 0) for k in (-1, 0, 2, 9)],
        [(4, 2, 3)],
    ),
}


def operands(shapes, dtype="float64"):
    return [normal(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def pairwise(product):
    return lambda *x: [product(a, b) for a, b in zip(x[::2], x[1::2], strict=True)]


@pytest.mark.parametrize("unknown", [(), (0,), (0, 1, 2, 3)])
@pytest.mark.thorough
def test_matmul_broadcasts_like_numpy(unknown):
    arrays = operands([shape for pair in MATMUL_SHAPES for shape in pair], "float32")
    check_op(pairwise(lambda x, y: x @ y), pairwise(np.matmul), *arrays, unknown=unknown)


@pytest.mark.thorough
def test_matmul_gradients():
    check_gradient(pairwise(graphc.matmul), *operands([s for pair in MATMUL_SHAPES for s in pair]), unknown=[0])


def test_a_weight_is_not_repeated_over_the_batch():
    _, _, (out,) = build(graphc.matmul, normal(2, 6, 3, 4), normal(4, 5), unknown=[0])
    op = out.value.producer
    (product,) = op.kind.body([value.type for value in op.inputs], op.attrs).ops
    assert product.kind is prim.contract and product.attrs == {"batch": 0, "depth": 1}


@pytest.mark.parametrize("equation", EQUATIONS)
def test_einsum(equation):
    arrays = operands(EQUATIONS[equation])
    check_op(lambda *x: graphc.einsum(equation, *x), lambda *x: np.einsum(equation, *x), *arrays, unknown=[0])
    check_gradient(lambda *x: graphc.einsum(equation, *x), *arrays)


@pytest.mark.parametrize("name", PRODUCTS)
def test_products(name):
    function, reference, shapes = PRODUCTS[name]
    check_op(function, reference, *operands(shapes, "float32"), unknown=[0])
    check_gradient(function, *operands(shapes, "complex128"))


def test_integer_products_wrap():
    x = np.array([70000, -80000], "int32")
    check_op(lambda x: [graphc.outer(x, x), x @ x, graphc.dot(x, x)], lambda x: [np.outer(x, x), x @ x, x @ x], x)


def test_mixed_precision_gives_the_wider_dtype():
    assert run_compiled(graphc.matmul, normal(2, 3), normal(3, 2, dtype="float64"))[0].dtype == np.float64


@pytest.mark.parametrize("run", [run_eagerly, build])
@pytest.mark.parametrize(
    ("function", "shapes", "message"),
    [
        (graphc.matmul, [(3, 4), (5, 4)], r"(?s)matmul: x has 4 columns but y has 5 rows.*transpose_y=True"),
        (graphc.matmul, [(3, 4), (1, 5)], "4 columns but y has 1 rows"),
        (graphc.matmul, [(2, 3, 4), (5, 4, 3)], "batch axis has sizes 2 and 5"),
        (graphc.matmul, [(), (3,)], "at least one axis"),
        (graphc.bmm, [(1, 3, 4), (2, 4, 3)], "batch sizes 1 and 2"),
        (graphc.dot, [(3,), (1,)], "sizes 3 and 1"),
        (graphc.cross, [(2, 4), (2, 4)], "no axis has size 3"),
        (lambda x: graphc.einsum("ii", x), [(3, 4)], "sizes 3 and 4"),
        (lambda x: graphc.einsum("ijk", x), [(3, 4)], "does not fit"),
        (lambda x: graphc.einsum("ij->k", x), [(3, 4)], "label 'k'"),
        (lambda x: graphc.einsum("i.j", x), [(3, 4)], "not an equation"),
        (lambda x: graphc.einsum("ij,jk", x), [(3, 4)], "2 terms"),
    ],
)
def test_bad_operands_are_named(run, function, shapes, message):
    with pytest.raises(ValueError, match=message):
        run(function, *operands(shapes))


def test_dot_checks_run_time_sizes():
    with pytest.raises(ValueError, match="sizes 3 and 1"):
        run_compiled(graphc.dot, normal(3), normal(1), unknown=[0])


def test_einsum_spreads_a_repeated_result_label_over_a_diagonal():
    check_op(lambda x: graphc.einsum("ij->jij", x), lambda x: x[None] * np.eye(3)[:, None], normal(2, 3))


def test_addmm_without_beta_ignores_its_input():
    x = normal(2, 2)
    check_op(lambda b, x: graphc.addmm(b, x, x, beta=0), lambda b, x: x @ x, x * np.nan, x)


def test_an_array_on_either_side_of_the_operator():
    a = normal(2, 2)
    check_op(lambda x: [x @ a, a @ x], lambda x: [x @ a, a @ x], normal(2, 2, seed=1))


def test_tensordot():
    def function(x, y):
        pairs = [graphc.tensordot(x, y, axes) for axes in (2, 0, [[2, -2], [1, 0]])]
        return [*pairs, graphc.tensordot(x, x, [0, 2]), graphc.tensordot(x, x, [[1, 2], [1]])]

    def reference(x, y):
        pairs = [np.tensordot(x, y, axes) for axes in (2, 0, 2)]
        return [*pairs, np.tensordot(x, x, [[0, 2]] * 2), np.tensordot(x, x, [[1, 2]] * 2)]

    arrays = normal(2, 3, 4, dtype="float64"), normal(3, 4, 5, dtype="float64")
    check_op(function, reference, *arrays, unknown=[0])
    check_gradient(function, *arrays)
    with pytest.raises(ValueError, match="sizes 4 and 3"):
        graphc.tensordot(*map(graphc.to_tensor, arrays), 1)
