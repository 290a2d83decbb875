"""An op that has turned native does what it did on NumPy."""

import sys

import numpy as np
import pytest
from fuzz.eager import STEPS, Weights, eager_policy
from harness import assert_close, normal
from runs import forked, in_threads

import graphc
from graphc import nn
from graphc.eager.jobs import JOBS
from graphc.eager.warming import BUDGET
from graphc.nn import functional as F


def on_both(script):
    found = []
    for setting in ("numpy", "native"):
        with eager_policy(setting):
            graphc.seed(0)
            found.append([x if x is None else x.astype("float32" if x.dtype.is_half else x.dtype) for x in script()])
            assert (BUDGET.kernels > 0) == (setting == "native")
    assert [x is None or x.type for x in found[0]] == [x is None or x.type for x in found[1]]
    return [(want.numpy(), got.numpy()) for want, got in zip(*found, strict=True) if want is not None]


def leaf(*shape, dtype="float32", seed=0):
    return graphc.to_tensor(normal(*shape, dtype=dtype, seed=seed), stop_gradient=False)


@pytest.mark.parametrize("step", range(len(STEPS)))
@pytest.mark.thorough
def test_each_op_of_the_fuzzer_with_its_gradient(step):
    def script():
        x, y, weights = leaf(2, 4, 5, 6, dtype="float64"), leaf(2, 4, 5, 6, dtype="float64", seed=1), Weights()
        result = STEPS[step](x, y, weights, [])
        result.backward(graphc.to_tensor(normal(*result.shape, dtype="float64", seed=2)))
        return [result, x.grad, y.grad, *(parameter.grad for parameter in weights.parameters())]

    for want, got in on_both(script):
        assert_close(got, want, 1e-9)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "complex64", "int32", "uint8", "bool"])
def test_other_dtypes(dtype):
    def script():
        x = graphc.arange(12).reshape([3, 4]).astype(dtype)
        return [graphc.concat([x.T * x.T, x.T[::-1]], 1), x == x[:1]]

    for want, got in on_both(script):
        np.testing.assert_array_equal(got, want)


def test_operands_in_any_order_and_with_gaps(native):
    array = normal(4, 6, 8)
    x = graphc.to_tensor(array)
    views = [lambda a: a.transpose([2, 0, 1]), lambda a: a[::-1, 1:5, ::2], lambda a: a[:, :1], lambda a: a[:0]]
    for view in views:
        assert_close(graphc.tanh(view(x)).numpy(), np.tanh(view(array)))
    assert_close(x[0, 0].expand([5, 8]).exp().numpy(), np.exp(np.broadcast_to(array[0, 0], (5, 8))))


def test_a_result_with_its_channels_last_acts_as_any_other(native):
    y = F.relu(F.conv2d(graphc.randn([2, 3, 5, 5]), graphc.randn([8, 3, 3, 3])))
    assert y.array.strides[1] == 4
    expected = y.numpy()
    assert expected.flags.c_contiguous and np.from_dlpack(y.clone()).flags.c_contiguous
    y.reshape([-1])[3] = expected.reshape(-1)[3] = 7
    np.testing.assert_array_equal(y.numpy(), expected)


def test_an_error_names_the_line_of_its_own_call(native):
    table, logits = graphc.ones([4, 2]), graphc.ones([2, 3])
    for call in (lambda ids: F.embedding(ids, table), lambda ids: F.cross_entropy(logits, ids)):
        call(graphc.to_tensor([0, 1]))
    with pytest.raises(IndexError, match=f"embedding: id 9 .* size 4\n.*:{sys._getframe().f_lineno + 1}:"):
        F.embedding(graphc.to_tensor([0, 9]), table)
    with pytest.raises(IndexError, match=f"cross_entropy: label 3 .*\n.*:{sys._getframe().f_lineno + 1}:"):
        F.cross_entropy(logits, graphc.to_tensor([3, 0]))
    for rows in (2, 3, 4):
        F.linear(graphc.ones([rows, 4]), table)
    with pytest.raises(graphc.ShapeError, match="linear: x has 5 columns but y has 4 rows"):
        F.linear(graphc.ones([3, 5]), table)


def test_arguments_that_only_compare_equal_share_no_kernel(native):
    x = graphc.to_tensor([-1.0, -2.0])
    assert [np.signbit(F.leaky_relu(x, slope).numpy()[0]) for slope in (0.0, -0.0)] == [True, False]
    image, kernel = graphc.ones([1, 1, 4, 4]), graphc.ones([1, 1, 1, 1])
    for stride in (1, 2, np.int64(1), np.int64(2), graphc.to_tensor(1), graphc.to_tensor(2)):
        assert F.conv2d(image, kernel, stride=stride).shape[2] == 4 // int(stride)
    for size in ([7, 7], [8, 8]):
        assert F.conv2d_transpose(image, kernel, stride=2, output_size=graphc.to_tensor(size)).shape[2:] == size


@graphc.no_grad()
def test_a_packed_weight_follows_each_kind_of_write(native):
    layer, x = nn.Linear(128, 128), graphc.randn([8, 128])

    def step():
        layer.weight.grad = graphc.ones([128, 128])
        graphc.optimizer.SGD(0.5, layer.parameters()).step()

    def through_dlpack():
        np.from_dlpack(layer.weight.detach())[0] = 3

    writes = [
        step,
        lambda: layer.weight.add_(1.0),
        lambda: layer.weight.T[3].zero_(),
        lambda: layer.weight.set_value(x.T @ x),
    ]
    for write in [*writes, through_dlpack, through_dlpack]:
        for _ in range(2):
            assert_close(layer(x).numpy(), x.numpy() @ layer.weight.numpy(), 1e-3)
        write()


def test_a_weight_is_packed_once_while_it_stays(native):
    from graphc.eager.kernel import _packed

    layer, x = nn.Linear(128, 128), graphc.randn([8, 128])
    with graphc.no_grad():
        layer(x), layer(x)
    ((_, _, (workspace,)),) = (entry for key, entry in _packed.items() if key[1] == id(layer.weight.array))
    assert len(workspace.preparations.held) == 1
    assert not any(
        workspace.cells[cell] for cell, kind, *_ in workspace.preparations._code.plan["cells"] if kind == "stale"
    )
    count = len(_packed)
    del layer
    assert len(_packed) == count - 1


def test_a_retained_graph_gives_its_gradient_again_and_a_freed_one_raises(native):
    x = leaf(5, 3)
    loss = F.softmax(x @ x.T).square().sum()
    (once,) = graphc.grad(loss, x, retain_graph=True)
    loss.backward(retain_graph=True)
    loss.backward()
    assert_close(x.grad.numpy(), 2 * once.numpy())
    with pytest.raises(ValueError, match="freed by an earlier backward pass"):
        loss.backward()


def test_the_gradient_of_a_value_in_the_middle_of_a_stretch(native):
    x = leaf(6)
    middle = x.exp()
    by_middle, by_x = graphc.grad(middle.sin().sum(), [middle, x])
    assert_close(by_middle.numpy(), np.cos(middle.numpy()))
    assert_close(by_x.numpy(), np.cos(middle.numpy()) * middle.numpy())


def test_a_sparse_gradient_stays_sparse(native):
    table, ids = nn.Embedding(50, 4, sparse=True), graphc.to_tensor([3, 7])
    (table(ids).sum() + table(ids + 1).square().sum()).backward()
    assert sorted(table.weight.grad.value.ids.tolist()) == [3, 4, 7, 8]


def train(model, steps=3):
    optimizer, x = graphc.optimizer.Adam(parameters=model.parameters()), graphc.ones([256, 160])
    for _ in range(steps):
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
    return model[0].weight.numpy().tobytes()


def same_model(_=None):
    initial = graphc.ParamAttr(initializer=nn.initializer.Assign(normal(160, 160) / 10))
    return nn.Sequential(nn.Linear(160, 160, initial), nn.Tanh())


def test_threads_and_forks_share_the_kernels(native):
    expected, kernels = train(same_model()), BUDGET.kernels
    models = list(map(same_model, range(4)))
    assert in_threads(4, lambda k: train(models[k])) == [expected] * 4
    assert BUDGET.kernels <= kernels + 4  # Each optimizer links its step.

    @forked
    def in_child():
        assert train(same_model()) == expected

    in_child()


def test_another_thread_never_sees_a_weight_in_the_middle_of_a_step(native):
    weight = graphc.create_parameter([1 << 20], "float32", is_bias=True)
    optimizer, weight.grad, is_over = graphc.optimizer.SGD(1.0, [weight]), graphc.ones([1 << 20]), []
    optimizer.step()

    def work(number):
        if number:
            return all(np.ptp(weight.array[:: 1 << 12]) == 0 for _ in iter(lambda: bool(is_over), True))
        for _ in range(40):
            optimizer.step()
        return is_over.append(True) or True

    assert in_threads(2, work) == [True, True] and weight[0] == -41


def pointwise(width):
    return nn.Conv2D(width, 2 * width + 3, 1)


def depthwise(width):
    return nn.Conv2D(width, width, 3, padding=1, groups=width)


def in_groups(width):
    return nn.Conv2D(6 * width, 12, 1, groups=2 + width % 2)


def multiplied(width):
    return nn.Conv1D(width, width * (1 + width % 3), 4, stride=2, groups=width)


def enlarging(width):
    return nn.Conv2DTranspose(width, 1, 3, stride=2)


@pytest.mark.on_cpu
@pytest.mark.parametrize(
    "make",
    [depthwise, *(pytest.param(f, marks=pytest.mark.thorough) for f in (pointwise, in_groups, multiplied, enlarging))],
)
def test_thin_convolutions_of_many_widths_share_their_kernels(make):
    widths = (2, 5, 16, 3, 24, 17, 9, 40, 33, 8, 12, 7, 4, 31, 48, 10)

    def script():
        for k, layer in enumerate(map(make, widths)):
            x = leaf(2, layer._in_channels, *[5 + k % 4] * (layer.weight.ndim - 2))
            yield (y := layer(x))
            yield from graphc.grad(y, [x, *layer.parameters()], y.detach())
        if BUDGET.kernels:
            convolutions = [job for job in JOBS.values() if "conv" in getattr(job, "name", "")]
            assert all(job.run for job in convolutions) and len(convolutions) == 2 * len(widths)
            assert len({job.run.func.__self__ for job in convolutions}) <= 12

    for want, got in on_both(script):
        assert_close(got, want, 1e-4)


def test_a_thin_convolution_of_large_images_keeps_its_widths():
    with eager_policy("numpy"):
        for width in (8, 12):
            depthwise(width)(leaf(2, width, 96, 96))
        assert len({job.family for job in JOBS.values() if getattr(job, "name", "") == "conv2d"}) == 2


@pytest.mark.thorough
@pytest.mark.parametrize("channels, filters, groups", [(6, 9, 6), (6, 6, 3), (6, 12, 12), (7, 14, 6)])
def test_a_shared_kernel_takes_no_groups_that_do_not_fit(native, channels, filters, groups):
    def convolve(channels, filters, groups):
        return F.conv2d(leaf(2, channels, 5, 5), graphc.create_parameter([filters, 1, 3, 3], "float32"), groups=groups)

    for width in range(2, 9):
        convolve(width, width * (1 + width % 3), width)
    with pytest.raises(ValueError, match=r"(?s)conv2d: .*test_native_ops\.py"):
        convolve(channels, filters, groups)
