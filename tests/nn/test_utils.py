import copy

import numpy as np
import pytest
from harness import assert_close, normal

import graphc
from graphc import nn, static
from graphc.nn import utils

X = normal(5, 3)


def trained(layer):
    (layer(graphc.to_tensor(X)) ** 2).sum().backward()
    return layer


@pytest.mark.parametrize("dim, axes", [(0, 1), (1, 0), (-2, 1), (None, None), (-1, None)])
def test_weight_norm_separates_length_from_direction(dim, axes):
    layer = nn.Linear(3, 2)
    weight = layer.weight.numpy()
    utils.weight_norm(layer, dim=dim)
    assert list(layer.state_dict()) == ["bias", "weight_v", "weight_g"]
    assert_close(layer.weight_g.numpy(), np.linalg.norm(weight, axis=axes))
    layer.weight_g.set_value(layer.weight_g * 2)
    assert_close(copy.deepcopy(layer)(graphc.to_tensor(X)).numpy(), X @ weight * 2)
    assert np.abs((trained(layer).weight_v.grad.numpy() * weight).sum(axes)).max() < 1e-3
    assert list(utils.remove_weight_norm(layer).state_dict()) == ["bias", "weight"]
    assert_close(layer(graphc.to_tensor(X)).numpy(), X @ weight * 2)


def test_spectral_norm_converges_in_training_only():
    layer = utils.spectral_norm(nn.Linear(3, 2, nn.initializer.Assign(normal(3, 2))), n_power_iterations=40)
    assert list(layer.state_dict()) == ["bias", "weight_orig", "weight_u", "weight_v"]
    u, x = layer.weight_u.tolist(), graphc.to_tensor(X)
    layer.eval()(x)
    assert layer.weight_u.tolist() == u and len(u) == 2
    (layer.train()(x) + layer(x)).sum().backward()
    assert_close(np.linalg.norm(layer.weight.numpy(), 2), np.float32(1))
    assert abs((layer.weight_orig.grad * layer.weight_orig).sum()) < 1e-4


@pytest.mark.parametrize("wrap", [utils.weight_norm, utils.spectral_norm])
def test_a_normalised_weight_compiles_and_exports(wrap, tmp_path):
    layer = wrap(nn.Linear(3, 2))
    compiled = graphc.jit.to_static(copy.deepcopy(layer), full_graph=True)
    for _ in range(2):
        trained(layer), trained(compiled)
    for ours, theirs in zip(compiled.parameters(), layer.parameters(), strict=True):
        assert_close(ours.grad.numpy(), theirs.grad.numpy(), 1e-3)
    graphc.jit.save(layer.eval(), str(tmp_path / "m"), [static.InputSpec([None, 3])])
    x = graphc.to_tensor(X)
    assert_close(graphc.jit.load(str(tmp_path / "m"))(x).numpy(), layer(x).numpy())


def test_both_norms_work_in_a_program():
    graphc.enable_static()
    weight = nn.initializer.Assign(normal(3, 3))
    layers = [utils.weight_norm(nn.Linear(3, 3, weight)), utils.spectral_norm(nn.Linear(3, 3, weight))]
    x = static.data("x", [-1, 3])
    results, executor = [layer(x) for layer in layers], static.Executor()
    executor.run(static.default_startup_program())
    for _ in range(60):
        got = executor.run(feed={"x": X}, fetch_list=results)
    assert_close(got[0], X @ normal(3, 3))
    assert_close(got[1], X @ normal(3, 3) / np.linalg.norm(normal(3, 3), 2), 1e-3)


@pytest.mark.parametrize("order", [1, 2, np.inf])
def test_clip_grad_norm_scales_dense_and_sparse_gradients(order):
    model = nn.Sequential(nn.Embedding(4, 3, sparse=True), nn.Linear(3, 2))
    model(graphc.to_tensor([1, 1, 3])).sum().backward()
    before = np.concatenate([p.grad.numpy().ravel() for p in model.parameters()])
    total = utils.clip_grad_norm_(iter(model.parameters()), 0.5, order)
    assert_close(total.numpy(), np.linalg.norm(before, order))
    assert_close(np.concatenate([p.grad.numpy().ravel() for p in model.parameters()]), before * 0.5 / float(total))


def test_clip_grad_value_and_gradients_that_are_not_finite():
    x = graphc.zeros([3])
    assert utils.clip_grad_norm_(x, 1) == 0
    x.grad = graphc.to_tensor([-3, 0.5, np.inf])
    with pytest.raises(RuntimeError, match="norm is inf"):
        utils.clip_grad_norm_(x, 1, error_if_nonfinite=True)
    held = x.grad
    utils.clip_grad_value_([x], 1)
    assert held.tolist() == [-1, 0.5, 1]


def test_parameters_pass_through_a_vector():
    source, target = nn.Linear(3, 2), nn.Linear(3, 2)
    vector = utils.parameters_to_vector(source.parameters())
    utils.vector_to_parameters(vector, target.parameters())
    assert vector.shape == [8] and target.weight.tolist() == source.weight.tolist() and target.weight.is_leaf
    with pytest.raises(ValueError, match=r"8 elements, but vec is f32\[7\]"):
        utils.vector_to_parameters(vector[1:], target.parameters())


def test_a_subclass_clips_in_paddles_way():
    class Halving(nn.clip.ClipGradBase):
        def _dygraph_clip(self, params_grads):
            return [(p, g / 2) for p, g in params_grads]

    layer = trained(nn.Linear(3, 2))
    expected = (layer.bias - layer.bias.grad / 2).numpy()
    graphc.optimizer.SGD(1.0, layer.parameters(), grad_clip=Halving()).step()
    assert_close(layer.bias.numpy(), expected)


def test_a_programs_gradients_cannot_be_clipped_in_place(static_mode):
    with pytest.raises(RuntimeError, match="give the optimizer a grad_clip"):
        utils.clip_grad_value_(nn.Linear(3, 2).parameters(), 1)
