"""In-place functions, strides, shared memory, and the members of Tensor that come from PyTorch."""

import copy
import pickle

import numpy as np
import pytest

import graphc


def matrix():
    return graphc.arange(12.0).reshape([3, 4]).clone()


def test_in_place_functions_and_synonyms():
    x = graphc.to_tensor([-1.0, 2.0])
    assert graphc.abs_(x=x) is graphc.sub_(input=x, other=3) is x.mul_(2) is graphc.where_(x < -3, x, 5) is x
    assert x.tolist() == [-4, 5]
    assert graphc.scatter_add_(x, 0, graphc.to_tensor([1, 1]), x) is x
    assert x.tolist() == [-4, 6]
    assert graphc.cat([x, x.clamp(0)]).tolist() == [-4, 6, 0, 6]
    assert graphc.swapdims(matrix(), [1, 0]).shape == graphc.transpose(matrix(), axis0=0, axis1=1).shape == [4, 3]


def test_strided_views_share_memory_and_gradients():
    leaf = matrix().requires_grad_()
    x = leaf * 1
    assert (x.T.strides, x[1:, ::2].stride(1), x[1:].offset, x.T.is_contiguous()) == ([1, 4], 2, 16, False)
    x.unfold(1, 2, 2)[0, 1] = 0.0
    column = x[2].as_strided([3], [4], 12)
    assert column.tolist() == [0, 7, 11]
    assert x.as_strided([], [], 4).item() == 1
    column.scale_(2)
    x.as_strided([2, 2], [4, 4], 12).sum().backward()
    assert leaf.grad[:, 3].tolist() == [0, 4, 2]


def test_data_ptr_tells_views_from_copies():
    x = matrix()
    twin, view = x.clone(), x[1]
    assert view.data_ptr() == x.data_ptr() + 16 == x.detach().data_ptr() + 16
    assert twin.data_ptr() != x.data_ptr()
    assert x._is_shared_buffer_with(view)
    assert not x._is_shared_buffer_with(twin)


def test_replacing_memory():
    x, source = graphc.ones([2]), matrix()
    x.set_(source, [2], [5], 4).zero_()
    assert source[:2, 1:3].tolist() == [[0, 2], [5, 0]]
    assert source.resize_([2, 2]).tolist() == [[0, 0], [2, 3]]
    assert source.resize_([5]).tolist() == [0, 0, 2, 3, 0]
    source._clear()
    assert not source._is_initialized()


def test_get_tensor_reaches_a_parameter():
    weight = graphc.nn.Linear(1, 2).weight
    weight.value().get_tensor().set(np.float32([[1, 2]]), graphc.CPUPlace())
    assert weight.tolist() == np.array((weight * 1).value().get_tensor()).tolist() == [[1, 2]]
    with pytest.raises(NotImplementedError, match="through value"):
        (weight * 1).value().get_tensor().set(np.float32([[3, 4]]))


def test_capsules_share_and_conversions_copy():
    x, array = matrix(), np.zeros(2)
    graphc.from_dlpack(graphc.to_dlpack(x))[0, 0] = 9
    assert x[0, 0] == 9
    made = [graphc.asarray(array, copy=False), graphc.asarray(array), graphc.from_numpy(array), graphc.tensor(array)]
    array[0] = 1
    assert [tensor[0].item() for tensor in made] == [1, 0, 0, 0]


def test_new_tensors():
    x = graphc.LongTensor([1, 2])
    made = [x.new_zeros(2, 1), x.new_full([1], 3), x.new_ones(size=[1], dtype="bool"), graphc.ones([1]).type_as(x)]
    assert [tensor.tolist() for tensor in made] == [[[0], [0]], [3], [True], [1]]
    assert [tensor.dtype for tensor in made] == [x.dtype, x.dtype, graphc.bool, graphc.int64]
    assert not graphc.Tensor(value=np.ones(2), stop_gradient=False).stop_gradient


def test_shape_and_size():
    x = matrix()
    assert x.shape == (3, 4) == x.size() == pickle.loads(pickle.dumps(x.shape))
    assert x.shape != (4, 3)
    assert ((2,) + x.shape[:1] + (5,)).numel() == 30  # noqa: RUF005
    assert (x.size, x.size(-1), copy.deepcopy(x.size)) == (12, 4, 12)


def test_the_generator_is_that_of_seed():
    generator = graphc.manual_seed(5)
    state, first = generator.get_state(), graphc.rand([3]).tolist()
    generator.set_state(state)
    assert graphc.rand([3]).tolist() == first
    assert graphc.Generator().manual_seed(5).initial_seed() == 5
    assert graphc.rand([3]).tolist() == first


def test_refills():
    graphc.seed(0)
    x = graphc.empty([20000])
    assert x.exponential_(lambd=4).mean().item() == pytest.approx(0.25, rel=0.03)
    assert graphc.normal_(x, 3, 2).std().item() == pytest.approx(2, rel=0.03)
    assert x.random_(2, 5).unique().tolist() == [2, 3, 4]
    assert x.astype("uint8").random_().max() == 255


def test_the_name_uint16_means_bfloat16():
    x = graphc.to_tensor([1.5])
    assert x.astype("uint16").tolist() == x.astype(np.uint16).tolist() == [1.5]
    assert x.astype(graphc.uint16).tolist() == [1]
    assert str(x.astype("uint16").dtype) == "paddle.bfloat16"
