import functools

import numpy as np
import pytest
from harness import assert_close, normal

import graphc
from graphc import nn, static
from graphc.tensor import array_length, array_read, array_write, create_array, tensor_array_to_tensor

X = normal(3, 2)


def test_an_eager_array_is_a_list():
    x, y = graphc.to_tensor(X), graphc.ones([4])
    array = create_array("float32", [x])
    assert array_write(y, graphc.to_tensor([1]), array) is array and array_length(array) == 2
    array_write(y, graphc.to_tensor([0]), array)
    assert array_read(array, graphc.to_tensor([0])) is y and type(array) is list
    with pytest.raises(IndexError, match="index 3 is out of range for an array of 2"):
        array_write(x, 3, array)


def test_a_program_writes_reads_differentiates_and_fetches_an_array(static_mode):
    x, i = static.data("x", [-1, 2]), graphc.zeros([1], "int64")
    x.stop_gradient = False
    doubled = x * 2
    array = array_write(doubled, i)
    doubled[0] = 0  # The array keeps what was written to it.
    array_write(graphc.arange(3), graphc.increment(i), array)
    array_write(array_read(array, i - 1).sum(), array_length(array), array)
    fetches = [array, static.gradients(array_read(array, 2), x)[0], array_length(array)]
    for _ in range(2):
        items, gradient, length = static.Executor().run(feed={"x": X}, fetch_list=fetches)
        for item, want in zip(items, [2 * X, np.arange(3), 2 * X.sum()], strict=True):
            assert item.dtype == np.float32
            assert_close(item, want)
        assert (gradient == 2).all() and length.tolist() == [3]


def run(feed, *fetches):
    static.Executor().run(static.default_startup_program())
    return static.Executor().run(feed=feed, fetch_list=list(fetches))


def counted_loop(count, body, *variables):
    def step(i, *rest):
        return [i + 1, *(body(i, *rest) or ())]

    return static.nn.while_loop(lambda i, *_: i < count, step, [graphc.zeros([1], "int64"), *variables])[1:]


def test_an_index_may_be_fed(static_mode):
    x, i = static.data("x", [-1, 2]), static.data("i", [1], "int64")
    array = create_array("float32", [x, x[:1] * 2, x * 3])
    before = array_read(array, i)
    array_write(-x[1:], i, array)
    for at in range(3):
        read, items = run({"x": X, "i": [at]}, before, array)
        want = [X, X[:1] * 2, X * 3]
        assert_close(read, want[at])
        want[at] = -X[1:]
        for item, expected in zip(items, want, strict=True):
            assert_close(item, expected)
    assert len(run({"x": X, "i": [3]}, array)[0]) == 4
    with pytest.raises(IndexError, match=r"index 4 .*out of range"):
        run({"x": X, "i": [4]}, array)
    with pytest.raises(NotImplementedError, match="length shows only at run time"):
        len(array)


@pytest.mark.parametrize("is_a_variable", [False, True])
def test_a_loop_reads_what_it_wrote_and_has_a_gradient(static_mode, is_a_variable):
    x, count = static.data("x", [-1, 2]), static.data("count", [1], "int64")
    x.stop_gradient = False
    states = array_write(graphc.ones_like(x), 0)

    def body(i, *own):
        state = array_read(states, i)
        assert state.shape == [-1, 2]
        array_write((state * x).sin(), i + 1, states)
        return own

    counted_loop(count, body, *[states] * is_a_variable)
    whole = graphc.stack(states, 1)
    fetches = whole, static.gradients((whole * whole).sum(), x)[0], array_length(states)
    for steps in (0, 1, 4):
        want, slopes = [np.ones_like(X)], [np.zeros_like(X)]
        for _ in range(steps):
            slopes.append(np.cos(want[-1] * X) * (want[-1] + slopes[-1] * X))
            want.append(np.sin(want[-1] * X))
        got, gradient, length = run({"x": X, "count": [steps]}, *fetches)
        assert_close(got, np.stack(want, 1))
        assert_close(gradient, 2 * (np.array(want) * slopes).sum(0))
        assert length.tolist() == [steps + 1]


def test_nested_loops_and_a_branch_fill_an_empty_array_with_growing_elements(static_mode):
    x, count = static.data("x", [-1, 2]), static.data("count", [1], "int64")
    found = create_array("float32")

    def keep(j, grown):
        def write():
            array_write(grown, array_length(found), found)

        static.nn.cond(j != 1, write)
        return [graphc.concat([grown, x[:1]])]

    counted_loop(count, lambda i: counted_loop(i + 1, keep, x[:1] * i.astype("float32"))[:0])
    joined, heights = tensor_array_to_tensor(found, axis=0)
    want = [np.concatenate([X[:1] * i, *[X[:1]] * j]) for i in range(4) for j in range(i + 1) if j != 1]
    got = run({"x": X, "count": [4]}, joined, heights, array_read(found, -1))
    assert_close(got[0], np.concatenate(want))
    assert got[1].tolist() == [len(item) for item in want] and got[1].dtype == np.int32
    assert_close(got[2], want[-1])
    assert run({"x": X, "count": [0]}, found) == [[]]
    with pytest.raises(ValueError, match="differ in their first size"):
        run({"x": X, "count": [4]}, graphc.stack(found))


def test_a_size_that_only_later_steps_change_is_not_assumed(static_mode):
    count, one = static.data("count", [1], "int64"), graphc.ones([1])
    array = array_write(one, 0)

    def body(i, grown, total):
        total = total + array_read(array, i).sum()
        array_write(grown, i + 1, array)
        return graphc.concat([grown, one]), total

    total = counted_loop(count, body, one, graphc.zeros([]))[1]
    assert run({"count": [5]}, total) == [1 + 1 + 2 + 3 + 4]


def test_branches_return_arrays(static_mode):
    x = static.data("x", [])
    chosen = static.nn.cond(x > 0, lambda: create_array("float32", [x, x * 2]), lambda: create_array("float32"))
    assert run({"x": np.float32(3)}, chosen) == [[3, 6]] and run({"x": np.float32(-3)}, chosen) == [[]]
    with pytest.raises(TypeError, match="a tensor array on one path"):
        static.nn.cond(x > 0, lambda: create_array("float32", [x]), lambda: x)


def test_a_loop_keeps_its_array_through_a_branch_and_refuses_another(static_mode):
    count, odd = static.data("count", [1], "int64"), create_array("int64")

    def body(i, own):
        return [static.nn.cond(i % 2 == 1, lambda: array_write(i, i // 2, own), lambda: own)]

    assert counted_loop(count, body, odd)[0] is odd
    assert run({"count": [6]}, graphc.concat(odd))[0].tolist() == [1, 3, 5]
    with pytest.raises(NotImplementedError, match="must return each tensor array"):
        counted_loop(count, lambda i, a, b: [b, a], odd, create_array("int64"))


def test_a_lazy_layer_lends_no_name_when_a_body_is_recorded_again(static_mode):
    states, lazy = array_write(static.data("x", [-1, 2]), 0), functools.cache(lambda: nn.Linear(2, 2))

    def body(i):
        hidden = lazy()(array_read(states, i))
        array_write(nn.Linear(2, 2)(hidden), i + 1, states)

    counted_loop(static.data("count", [1], "int64"), body)
    lazy().weight.set_value(np.eye(2, dtype="float32"))
    got, *weights = run({"x": X, "count": [1]}, array_read(states, 1), *static.default_main_program().all_parameters())
    assert len(weights) == 4
    assert_close(got, X @ weights[2])


def test_a_body_that_is_recorded_again_makes_its_parameters_once(static_mode):
    states = array_write(static.data("x", [-1, 2]), 0)

    def body(i):
        array_write(static.nn.fc(array_read(states, i), 2), i + 1, states)

    counted_loop(static.data("count", [1], "int64"), body)
    weight, _ = static.default_main_program().all_parameters()
    got, w = run({"x": X, "count": [2]}, array_read(states, 2), weight)
    assert_close(got, X @ w @ w)
    static.nn.fc(array_read(states, 0), 2)
    assert len(static.default_main_program().all_parameters()) == 4


def test_what_has_no_type_yet_is_refused(static_mode):
    i = static.data("i", [1], "int64")
    with pytest.raises(NotImplementedError, match="nothing has been written"):
        array_read(create_array("int64"), i)
    with pytest.raises(NotImplementedError, match="use create_array"):
        array_write(i, i, [i])


def multiples(x, count):
    array, i = create_array("float32", [-x]), graphc.zeros([1], "int64")
    array_write(x, 0, array)
    while i < count:
        array_write(array_read(array, i) + x, i + 1, array)
        i = i + 1
    return tensor_array_to_tensor(array, 0, use_stack=True)[0]


def test_to_static_fills_an_array_in_a_loop_of_any_length(tmp_path):
    x = graphc.to_tensor(X, stop_gradient=False)
    graphc.jit.save(multiples, tmp_path / "model", [static.InputSpec([-1, 2]), static.InputSpec([1], "int64")])
    for function in (graphc.jit.to_static(multiples, full_graph=True), graphc.jit.load(tmp_path / "model")):
        for count in (0, 2, 3):
            result = function(x, graphc.to_tensor([count]))
            assert_close(result.numpy(), np.stack([X * (i + 1) for i in range(count + 1)]))
            assert (graphc.grad(result.sum(), x)[0].numpy() == sum(range(count + 2))).all()


def test_to_static_still_overwrites_at_a_computed_index():
    def replaced(x, i):
        return graphc.stack(array_write(-x, i, create_array("float32", [x, x])))

    function = graphc.jit.to_static(replaced)
    assert function(graphc.ones([]), graphc.to_tensor([2])).tolist() == [1, 1, -1]
    with pytest.warns(UserWarning, match="only to append"):
        assert function(graphc.ones([]), graphc.to_tensor([0])).tolist() == [-1, 1]


def test_setitem_writes_to_its_operand(static_mode):
    x = static.data("x", [-1, 2]).clone()
    changed, same = static.Executor().run(feed={"x": X}, fetch_list=[static.setitem(x, (slice(None), 0), 7), x])
    assert changed.tolist() == [[7, last] for last in X[:, 1]] and (same == changed).all()


def test_the_first_block_has_the_parameters(static_mode):
    x, layer = static.data("x", [-1, 2]), nn.Linear(2, 2)
    static.nn.cond(x.sum() > 0, lambda: layer(x), lambda: -x)
    static.nn.while_loop(lambda y: y.sum() < 9, lambda y: y.exp(), [x])
    blocks = static.default_main_program().blocks
    assert [len(block.all_parameters()) for block in blocks] == [2, 0, 0, 0]
    assert [op.name for op in blocks[-1].ops] == ["exp"]
    for program in (static.default_main_program(), static.default_main_program().clone()):
        assert program.block(0) is program and [op.name for op in program.block(3).ops] == ["exp"]
