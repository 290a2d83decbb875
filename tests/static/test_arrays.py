import numpy as np
import pytest
from harness import assert_close, normal

import graphc
from graphc import nn, static
from graphc.tensor import array_length, array_read, array_write, create_array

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


def test_what_only_a_run_could_tell_is_refused(static_mode):
    i = static.data("i", [1], "int64")
    array = create_array("int64", [i])
    with pytest.raises(NotImplementedError, match="index must be known"):
        array_read(array, i)
    with pytest.raises(NotImplementedError, match="outer array"):
        static.nn.cond(i > 0, lambda: array_write(i, 1, array), lambda: array)


def test_to_static_fills_an_array_in_a_loop_of_any_length():
    @graphc.jit.to_static
    def multiples(x, count):
        array, i = create_array("float32"), graphc.zeros([1], "int64")
        while i < count:
            array_write(x * i.astype("float32"), i, array)
            i = i + 1
        return graphc.stack(array)

    with pytest.warns(UserWarning, match="eager"):
        for count in (2, 3):
            result = multiples(graphc.to_tensor(X), graphc.to_tensor([count]))
            assert_close(result.numpy(), np.stack([X * i for i in range(count)]))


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
