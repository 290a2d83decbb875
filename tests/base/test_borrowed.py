"""What real suites lean on."""

import copy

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


def test_the_casts_can_be_asked_for():
    from graphc.amp.auto_cast import amp_global_state, amp_state, auto_cast

    with auto_cast(dtype="bfloat16"):
        assert amp_state() and amp_global_state().amp_dtype == "bfloat16"
    assert not amp_state() and amp_global_state().amp_dtype == "float32"


def test_a_named_stream_of_random_numbers_leaves_the_usual_one_alone():
    from graphc.distributed.fleet.meta_parallel import RNGStatesTracker

    def after(seed):
        graphc.seed(seed)
        return [graphc.rand([3]).tolist() for _ in range(2)]

    named, usual, tracker, drawn = after(5), after(1), RNGStatesTracker(), []
    graphc.seed(1)
    tracker.add("local", 5)
    for _ in range(2):
        saved = tracker.get_states_tracker()
        with tracker.rng_state("local"):
            drawn.append(graphc.rand([3]).tolist())
        drawn.append(graphc.rand([3]).tolist())
    assert (drawn[::2], drawn[1::2]) == (named, usual)
    tracker.set_states_tracker(saved)
    with tracker.rng_state("local"):
        assert graphc.rand([3]).tolist() == named[1]
    with pytest.raises(ValueError, match="no stream is called 'other'"), tracker.rng_state("other"):
        pass


def test_fused_ops_are_their_formulas():
    from graphc.incubate.nn import functional as fused

    x, weight, bias = graphc.rand([2, 4, 4]), graphc.rand([3, 4]), graphc.rand([3])
    hidden = graphc.full([4, 4], -np.inf).triu(1)
    pairs = [
        (fused.fused_linear(x, weight, bias, True), x @ weight.T + bias),
        ((layer := graphc.incubate.nn.FusedLinear(4, 3))(x), x @ layer.weight),
        ((layer := graphc.incubate.nn.FusedLinear(4, 3, transpose_weight=True))(x), x @ layer.weight.T),
        (fused.fused_dropout_add(x, x, training=False), 2 * x),
        (graphc.incubate.softmax_mask_fuse_upper_triangle(x), graphc.incubate.softmax_mask_fuse(x, hidden)),
    ]
    assert all(graphc.allclose(*pair) for pair in pairs)


def test_the_default_clip_is_at_paddles_path():
    from graphc.fluid import clip
    from graphc.nn.clip import ClipGradByNorm, set_gradient_clip

    assert set_gradient_clip is clip.set_gradient_clip and ClipGradByNorm is graphc.nn.ClipGradByNorm


def test_the_older_kernels_take_names_and_values_in_turn():
    from graphc import _legacy_C_ops as kernels
    from graphc.vision import ops

    x = graphc.to_tensor([1.0, 3, 3, 2], stop_gradient=False)
    values, order = kernels.argsort(x, "axis", 0, "descending", True)
    (values * graphc.arange(4.0)).sum().backward()
    assert (values.tolist(), order.tolist(), x.grad.tolist()) == ([3, 3, 2, 1], [1, 2, 3, 0], [3, 0, 1, 2])

    boxes, scores = graphc.to_tensor([[0.0, 0, 4, 4], [1, 1, 5, 6]]), graphc.to_tensor([[[0.4, 0.9]]])
    coded = kernels.box_coder(boxes, None, boxes + 1, "box_normalized", False, "variance", [0.1, 0.1, 0.2, 0.2])
    assert coded.tolist() == ops.box_coder(boxes, [0.1, 0.1, 0.2, 0.2], boxes + 1, box_normalized=False).tolist()
    limits = "score_threshold", 0.1, "post_threshold", 0.5, "nms_top_k", 9, "keep_top_k", 9, "background_label", -1
    table, index, counts = kernels.matrix_nms(boxes[None], scores, *limits)
    assert (table[:, 2:].tolist(), index.tolist(), counts.tolist()) == ([[1, 1, 5, 6]], [[1]], [1])
    with pytest.raises(ValueError, match="names and values in turn"):
        kernels.argsort(x, 0, True)


def test_a_job_of_one_rank_takes_the_private_collectives():
    from graphc.distributed.communication.group import _get_global_group

    from graphc.distributed.communication import stream
    from graphc.distributed.parallel import sync_params_buffers

    layer, x = graphc.nn.Linear(2, 2), graphc.ones([2])
    before = layer.weight.tolist()
    sync_params_buffers(layer, _get_global_group())
    stream.all_reduce(x, use_calc_stream=True)
    assert (layer.weight.tolist(), x.tolist()) == (before, [1, 1])


class Mending(nn.Linear):
    def __setstate__(self, state):
        super().__setstate__(state | {"is_mended": True})


def test_a_subclass_can_mend_its_state_as_it_is_copied():
    twin = copy.deepcopy(original := Mending(2, 2))
    assert twin.is_mended and twin.weight.tolist() == original.weight.tolist()
