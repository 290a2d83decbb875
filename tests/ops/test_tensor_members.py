import copy
import pickle

import numpy as np
import pytest

import graphc
from graphc import static


@pytest.mark.on_cpu
def test_arrays_never_share_memory_with_a_tensor():
    source = np.ones(2)
    x, imported = graphc.to_tensor(source), graphc.from_dlpack(source, copy=True)
    for array in (source, x.numpy(), np.asarray(x)):
        array[0] = 5
    assert x.tolist() == imported.tolist() == np.from_dlpack(x).tolist() == [1, 1]


def test_python_protocols():
    x = graphc.to_tensor([[1.5, -2]])
    assert (len(x), x.size, x.item(1), x.item(0, 0), x.dim(), x.element_size()) == (1, 2, -2, 1.5, 2, 4)
    assert (float(x[0, 0]), int(x[0, 0]), complex(x[0, 1]), f"{x[0, 0]:.2f}") == (1.5, 1, -2, "1.50")
    assert "abc"[graphc.to_tensor(1)] == "b"
    with pytest.raises(ValueError, match="one element"):
        bool(x)


@pytest.mark.parametrize("convert", [bool, float, int, len, np.asarray])
def test_a_static_value_has_no_data(convert):
    graphc.enable_static()
    with pytest.raises(TypeError, match="while_loop"):
        convert(static.data("x", [1]))


def test_bfloat16_leaves_as_bits_and_comes_back():
    x = graphc.to_tensor([1.0, -2.5], "bfloat16")
    assert x.numpy().tolist() == [0x3F80, 0xC020]
    assert graphc.to_tensor(x.numpy()).tolist() == np.asarray(x, "float32").tolist() == [1, -2.5]


@pytest.mark.on_cpu
def test_printing():
    assert repr(graphc.to_tensor([[1, -20], [300, 4]])) == (
        "Tensor(shape=[2, 2], dtype=int64, place=Place(cpu), stop_gradient=True,\n"
        "       [[1  , -20],\n"
        "        [300, 4  ]])"
    )
    assert repr(graphc.arange(2000.0)).endswith("[0.   , 1.   , 2.   , ..., 1997., 1998., 1999.])")


@pytest.mark.parametrize(
    "write",
    [
        lambda w: w.set_value(np.array([3.0, 3])),
        lambda w: w.fill_(3),
        lambda w: w.copy_(graphc.to_tensor(3)),
        lambda w: graphc.assign(np.full(2, 3, "float32"), w),
        lambda w: w.data.add_(graphc.ones([2])).scale_(1.5),
        lambda w: w.detach().__setitem__(slice(None), 3),
    ],
)
def test_a_leaf_that_is_overwritten_stays_trainable(write):
    w = graphc.ones([2], requires_grad=True)
    write(w)
    (w * w).sum().backward()
    assert w.is_leaf
    assert w.grad.tolist() == [6, 6]


def test_in_place_ops_keep_the_history():
    w = graphc.full([1], 3.0, requires_grad=True)
    y = w.clone()
    assert y.square_().add_(w) is y
    y.backward()
    assert (y.item(), w.item(), w.grad.item()) == (12, 3, 7)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_a_leaf_of_its_own(duplicate):
    w = graphc.ones([2], requires_grad=True)
    twin = duplicate(w)
    (twin * 2).sum().backward()
    assert (twin.grad.tolist(), w.grad) == ([2, 2], None)


def test_to_takes_dtypes_tensors_and_the_cpu():
    x = graphc.ones([1])
    converted = [x.to("cpu"), x.to("cpu", "int8"), x.to(dtype=graphc.float64), x.to(x > 0)]
    assert [y.dtype.label for y in converted] == ["float32", "int8", "float64", "bool"]
    with pytest.raises(NotImplementedError, match="xpu:0"):
        x.to("xpu:0")


def test_limits_of_dtypes():
    assert (graphc.finfo("bfloat16").eps, graphc.finfo("complex64").bits, graphc.iinfo("int8").min) == (2**-7, 32, -128)


def test_copies_of_a_program_and_its_values_run():
    graphc.enable_static()
    y = static.data("x", [1]) + 1
    program = copy.deepcopy(static.default_main_program())
    assert static.Executor().run(program, {"x": np.ones(1, "float32")}, [copy.copy(y), copy.deepcopy(y)]) == [2, 2]


def test_a_dtype_names_the_method_that_converts_to_it():
    x = graphc.to_tensor([0.0, 2.5])
    assert (x.bool().tolist(), x.long().tolist()) == ([False, True], [0, 2])
    assert (x.int8().dtype, x.double().dtype, x.complex64().dtype) == (graphc.int8, graphc.float64, graphc.complex64)


def test_only_a_scalar_is_a_python_index():
    one = graphc.to_tensor([1])
    assert np.ones((5, 2))[one].shape == (1, 2) and np.array([7])[one == 0].shape == (0,)
    assert "ab"[one[0]] == "ab"[int(one)] == "b"
    with pytest.raises(TypeError, match="hint: convert it with int"):
        range(one)


def test_graphc_takes_a_vector_of_one_for_an_int():
    one, nn, x = graphc.to_tensor([1]), graphc.nn, graphc.eye(2)
    for layers in (nn.LayerList([nn.ReLU(), nn.Tanh()]), nn.Sequential(nn.ReLU(), nn.Tanh())):
        assert isinstance(layers.insert(one, nn.GELU())[one], nn.GELU) and len(layers[one:]) == 2
        del layers[:one]
        assert len(layers) == 2
    assert x.item(one, one) == x.to_sparse_coo(one).to_sparse_coo(one).sparse_dim() == 1
    assert nn.GRU(2, 2, one).num_layers == len(nn.TransformerEncoder(nn.ReLU(), one).layers) == 1
    assert graphc.io.Subset("abc", [0, 2])[one] == "c"


def test_numpy_takes_paddles_flag():
    assert graphc.ones([]).numpy(False).shape == graphc.ones([]).numpy(True).shape == ()
