"""What real suites lean on."""

import numpy as np
import pytest
from harness import check_gradient, check_op, normal, run_compiled

import graphc
from graphc import nn


def test_private_helpers_are_at_paddles_paths():
    from graphc.hapi.model import _all_gather
    from graphc.nn.layer.norm import _InstanceNormBase
    from graphc.vision.transforms.transforms import _check_input, _get_image_size

    assert issubclass(nn.InstanceNorm2D, _InstanceNormBase)
    assert _all_gather(graphc.to_tensor([[1, 2]])).tolist() == [[1, 2]]
    assert graphc.device._convert_to_place("cpu").is_cpu_place()
    assert _get_image_size(normal(4, 6, 3)) == (6, 4) and graphc.distributed.fleet.worker_endpoints(True) == ""
    assert (_check_input(2, "contrast"), _check_input(0, "contrast")) == ([0, 3], None)
    with pytest.raises(ValueError, match="hue"):
        _check_input([-1, 0], "hue", 0, (-0.5, 0.5), False)


def test_add_n_takes_losses_with_and_without_an_axis():
    arrays = normal(dtype="float64"), normal(1, dtype="float64", seed=1)
    check_op(lambda x, y: graphc.add_n([x, y, x]), lambda x, y: 2 * x + y, *arrays)
    check_gradient(lambda x, y: graphc.add_n([x, y, x]), *arrays)


def test_an_attribute_is_checked_when_a_parameter_uses_it():
    attr = graphc.ParamAttr(initializer=nn.initializer.KaimingNormal)
    with pytest.raises(TypeError, match="ParamAttr's initializer must be an initializer"):
        nn.Linear(2, 2, attr)


def test_a_size_may_be_a_placeholder_of_unknown_length():
    def zeros(count):
        return graphc.zeros([count, 2])

    assert run_compiled(zeros, np.array([3]), unknown=[0])[0].shape == (3, 2)
    with pytest.raises(ValueError, match="2"):
        run_compiled(zeros, np.array([3, 4]), unknown=[0])


class Keeping(nn.Layer):
    def __init__(self, reads):
        super().__init__()
        self.reads, self.kept = reads, graphc.zeros([2, 3])

    def forward(self, x):
        y = x + self.kept.sum() if self.reads else x
        self.kept = y.clone()
        return self.kept * 2


def test_an_export_leaves_out_an_activation_that_a_layer_only_keeps(tmp_path):
    spec, path = [graphc.static.InputSpec([None, 3])], str(tmp_path / "model")
    graphc.jit.save(Keeping(reads=False), path, spec)
    assert graphc.jit.load(path)(graphc.ones([5, 3])).sum() == 30
    with pytest.raises(NotImplementedError, match=r"kept.* changes from"):
        graphc.jit.save(Keeping(reads=True), path, spec)


def test_another_method_may_read_what_is_kept(tmp_path):
    class Recalling(Keeping):
        @graphc.jit.to_static
        def recall(self):
            return self.kept + 1

    with pytest.raises(NotImplementedError, match=r"kept.* changes from"):
        graphc.jit.save(Recalling(reads=False), str(tmp_path / "model"), [graphc.static.InputSpec([None, 3])])
