import copy

import numpy as np
import pytest
from harness import assert_close, normal

import graphc
from graphc import nn, static
from graphc.jit import to_static
from graphc.jit.unguarded import trace_for_export
from graphc.static import InputSpec
from graphc.transforms.row_gradient import as_rows
from graphc.utils.structures import fill


def leaf(*shape, seed=0):
    return graphc.to_tensor(normal(*shape, seed=seed), stop_gradient=False)


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), nn.Tanh(), nn.Dropout(0.5), nn.Linear(4, 2))
        self.calls = []

    def forward(self, x):
        self.calls.append(None)
        batch, length, _ = x.shape
        return self.body(x.reshape([batch * length, 3])).reshape([batch, -1])


def test_training_matches_eager_mode_with_one_trace_for_all_sizes():
    eager = Net()
    compiled, results = to_static(copy.deepcopy(eager), [InputSpec([None, None, 3])]), []
    for model in (eager, compiled):
        graphc.seed(1)
        trainer = graphc.optimizer.SGD(0.1, model.parameters())
        for shape in [(2, 5, 3), (4, 1, 3), (1, 3, 3)]:
            x = leaf(*shape)
            (model(x) ** 2).sum().backward()
            trainer.step()
            trainer.clear_grad()
        model.eval()
        results.append([x.grad, model(x), graphc.rand([3]), *model.state_dict().values()])
    for want, got in zip(*results, strict=True):
        np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-3, atol=1e-4)
    assert len(compiled.calls) == 4 and len(compiled.forward._traces.entries) == 2  # For training and for evaluation.


def test_nested_arguments_and_results_and_python_values():
    traces = []

    @to_static
    def function(pair, scale=2, *, extra):
        traces.append(scale)
        return {"sum": (pair[0] + pair[1]) * scale, "rest": (extra["x"], None, "text")}

    a, b = graphc.ones([2]), np.full(2, 3, "float32")
    for scale in (2, 2.5, 2):
        result = function([a, b], scale=scale, extra={"x": a})
        assert_close(result["sum"].numpy(), [4 * scale] * 2)
    assert traces == [2, 2.5, 2] and result["rest"][1:] == (None, "text")


def test_tensors_and_layers_from_outside_stay_live():
    weight, dropout = leaf(3), nn.Dropout(1.0)
    function = to_static(lambda x: dropout(x * weight))
    x = graphc.ones([3])
    assert not function(x).numpy().any()
    dropout.eval()
    function(x).backward()
    assert_close(weight.gradient(), [1, 1, 1])
    weight.set_value(np.full(3, 5, "float32"))
    assert_close(function(x).numpy(), [5, 5, 5])
    weight.stop_gradient = True
    assert function(x).stop_gradient


def test_assignments_reach_arguments_attributes_and_outer_tensors():
    count = graphc.zeros([1])

    class Summing(nn.Layer):
        def __init__(self):
            super().__init__()
            self.total = graphc.zeros([2])

        @to_static
        def forward(self, x):
            self.total = self.total + x
            graphc.assign(count + 1, count)
            x[0] = 0

    first, second, x = Summing(), Summing(), graphc.ones([2])
    for layer in (first, first, second):
        layer(x)
    assert [t.numpy().tolist() for t in (first.total, second.total, count, x)] == [[1, 2], [0, 1], [3], [0, 1]]


def test_parameters_of_the_same_name_are_kept_apart():
    first, second = (nn.Linear(2, 2, weight_attr="w", bias_attr=False) for _ in range(2))
    x = leaf(1, 2)
    assert_close(to_static(lambda x: second(first(x)))(x).numpy(), second(first(x)).numpy())


def test_an_unused_output_sends_no_gradient():
    x, y = graphc.to_tensor([0.0], stop_gradient=False), leaf(1)
    used, _, constant = to_static(lambda x, y: (x * 2, graphc.sqrt(x) + y, x.detach()))(x, y)
    used.backward()
    assert x.gradient() == [2] and y.grad is None and constant.stop_gradient


def test_second_derivatives_through_nested_functions():
    inner = to_static(lambda x: graphc.exp(x))
    outer, x = to_static(lambda x: inner(x) * x), leaf(3)
    (first,) = graphc.grad(outer(x), x, create_graph=True)
    assert_close(graphc.grad(first, x)[0].numpy(), np.exp(x.numpy()) * (x.numpy() + 2))


def test_gradients_through_branches_loops_and_data_dependent_sizes():
    def function(x):
        _, y = static.nn.while_loop(lambda i, y: i < 3, lambda i, y: [i + 1, graphc.sin(y) * x], [graphc.zeros([]), x])
        y = static.nn.cond(y.sum() > 0, lambda: y * y, lambda: -y)
        return graphc.exp(graphc.masked_select(y, x > 0))

    compiled = to_static(function, [InputSpec([None])])
    for x in (leaf(5), leaf(8, seed=1)):
        assert_close(graphc.grad(compiled(x), x)[0].numpy(), graphc.grad(function(x), x)[0].numpy())


def test_a_sparse_gradient_stays_sparse():
    table = to_static(nn.Embedding(50, 2, sparse=True))
    table(graphc.to_tensor([7, 9, 7])).backward()
    assert as_rows(table.weight.grad)[0].numpy().tolist() == [7, 9, 7]
    assert table.weight.gradient()[7].tolist() == [2, 2]


def test_an_input_that_contradicts_its_spec_warns():
    with pytest.warns(UserWarning, match="does not fit"):
        assert to_static(lambda x: x + 1, [InputSpec([None, 2])])(graphc.ones([3])).shape == [3]


def test_a_copied_layer_uses_its_own_parameters():
    original, x = to_static(nn.Linear(2, 1, bias_attr=False)), graphc.ones([1, 2])
    before, twin = original(x).numpy(), copy.deepcopy(original)
    twin.weight.set_value(np.ones((2, 1), "float32"))
    assert twin(x).numpy() == 2 and original(x).numpy() == before


def test_export_names_feeds_after_arguments_and_keeps_sizes_free():
    layer = nn.Linear(3, 2)
    program, feeds, outputs, structure = trace_for_export(lambda image: {"y": layer(image)}, [InputSpec([None, 3])])
    assert [(feed.name, feed.shape) for feed in feeds] == [("image", [-1, 3])]
    assert fill(structure, outputs)["y"].shape == [-1, 2]
    assert [id(x) for x in program.all_parameters()] == [id(x) for x in layer.parameters()]
    with pytest.raises(ValueError, match="input_spec"):
        trace_for_export(layer, None)


def test_input_spec():
    spec = InputSpec.from_numpy(np.zeros((2, 3), "int64"), "ids").unbatch().batch(-1)
    assert spec == InputSpec([None, 3], "int64", "ids") and spec.shape == (-1, 3)
    with pytest.raises(ValueError, match="integer"):
        InputSpec([1.5])
