"""Eager tensors on a GPU."""

import copy
import pickle

import numpy as np
import pytest
from cards import counted, needs_gpu, needs_simulator
from harness import assert_close, normal

import graphc
from graphc import io, nn, static
from graphc.device import cuda
from graphc.nn import functional as F

pytestmark = needs_gpu
GPU, CPU = graphc.CUDAPlace(0), graphc.CPUPlace()


@pytest.fixture(autouse=True)
def on_the_cpu(fresh_defaults):
    graphc.set_device("cpu")


def on_gpu(array, **options):
    return graphc.to_tensor(array, place=GPU, **options)


def test_tensors_are_made_where_they_are_asked_for():
    x = on_gpu(normal(2, 3))
    made = [x, x + 1, x.T, graphc.zeros_like(x), x.new_ones([2]), graphc.rand([2], device="gpu"), x.cpu().cuda()]
    made += [graphc.ones([2]).to("gpu", "int8"), graphc.ones([2]).to(x), copy.deepcopy(x), x.detach(), x.sum()]
    assert {y.place for y in made} == {GPU} and x.is_cuda and x.get_device() == 0 and "gpu:0" in repr(x)
    assert {y.place for y in (graphc.ones([2]), x.cpu(), x.to("cpu"), graphc.zeros_like(x, device="cpu"))} == {CPU}
    assert graphc.set_device("gpu") == GPU == static.Executor().place and graphc.get_device() == "gpu:0"
    made = [graphc.to_tensor(1), graphc.arange(3), graphc.eye(2), graphc.randn([2]), nn.Linear(2, 2).weight]
    assert {y.place for y in made} == {GPU} and (x.cpu() * 2).place == graphc.tril(x.cpu()).place == CPU


def test_mixing_devices_names_both():
    x, y = on_gpu(normal(2, 3)), graphc.ones([2, 3])
    layer = nn.Linear(3, 2)
    calls = [lambda: x + y, lambda: y * x, lambda: graphc.concat([x, y]), lambda: x.add_(y), lambda: layer(x)]
    calls += [lambda: nn.Linear(3, 2).to("gpu")(y), lambda: graphc.jit.to_static(graphc.add)(x, y)]
    for call in calls:
        with pytest.raises(graphc.DeviceError, match=r"(?s)Place\(gpu:0\) and Place\(cpu\).*test_tensors.py"):
            call()
    assert (x * graphc.to_tensor(2.0)).place == GPU  # A number goes along.


def test_gradients_cross_devices():
    x = graphc.to_tensor(normal(4), stop_gradient=False)
    y = x.cuda()
    y.retain_grads()
    ((y * y).cpu() * 3).sum().backward()
    assert (x.grad.place, y.grad.place) == (CPU, GPU)
    assert_close(x.grad.numpy(), 6 * normal(4))


def test_views_and_writes_are_as_on_the_cpu():
    def play(place):
        x = graphc.to_tensor(normal(4, 6), place=place, stop_gradient=False)
        y = x * 2
        row, before = y[1], y.clone()
        y[:, ::2] += 1
        y.T[3].scale_(3)
        y[graphc.to_tensor([3, 0, 3], place=place)] = y[:3] * 5
        y[y > 3] = 0
        y.flip(1).reshape([-1])[5:].square().sum().backward()
        assert y.place == x.grad.place == place
        return [part.numpy() for part in (y, row, before, x.grad, graphc.concat([row] * 12))]

    for got, want in zip(play(GPU), play(CPU), strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_layer_trains_as_on_the_cpu(compiled):
    def train(place):
        graphc.seed(1)
        model = nn.Sequential(nn.Embedding(9, 8, sparse=True), nn.Conv1D(5, 4, 3), nn.BatchNorm1D(4), nn.Dropout(0.2))
        model = nn.Sequential(model, nn.Flatten(), nn.Linear(24, 3))
        optimizer = graphc.optimizer.Momentum(0.1, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1))
        forward, losses = graphc.jit.to_static(model) if compiled else model, []
        for device in (CPU, place, place, place):
            model.to(device)
            ids, labels = (
                graphc.to_tensor(x, place=device) for x in (np.arange(30).reshape(6, 5) % 9, np.arange(6) % 3)
            )
            losses.append(F.cross_entropy(forward(ids), labels))
            losses[-1].backward()
            optimizer.step()
            optimizer.clear_grad()
        assert {x.place for x in (losses[-1], *model.state_dict().values())} == {place}
        return list(map(float, losses))

    assert_close(train(GPU), train(CPU), 1e-4)


def test_a_bad_index_raises_at_its_own_line():
    x = on_gpu(normal(5, 2))
    x[on_gpu([4])]
    with pytest.raises(IndexError, match=r"(?s)7 is out of range.*on_gpu\(\[7\]\)"):
        x[on_gpu([7])]
    assert_close(x[on_gpu([4])].numpy(), normal(5, 2)[4:])


def test_checkpoints_move_between_devices(tmp_path):
    layer, twin = nn.Linear(3, 2).to("gpu"), nn.Linear(3, 2)
    graphc.save(layer.state_dict(), tmp_path / "weights")
    twin.set_state_dict(graphc.load(tmp_path / "weights"))
    assert twin.weight.place == CPU and twin.weight.tolist() == layer.weight.tolist()
    layer.set_state_dict(nn.Linear(3, 2).state_dict())
    assert layer.weight.place == GPU and twin.weight.tolist() != layer.weight.tolist()
    assert pickle.loads(pickle.dumps(layer.weight)).tolist() == layer.weight.tolist()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool"])
def test_dlpack_shares_the_memory(dtype):
    class Foreign:
        def __init__(self, x):
            self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__

    x = graphc.zeros([2, 3], dtype, device="gpu")
    shared = [graphc.from_dlpack(graphc.to_dlpack(x)), graphc.from_dlpack(Foreign(x[1]))]
    assert x.__dlpack_device__() == (2, 0) and shared[0].data_ptr() == x.data_ptr() and shared[1].dtype is x.dtype
    shared[1][2] = 1
    assert x.tolist() == shared[0].tolist() == [[0, 0, 0], [0, 0, 1]]
    assert graphc.from_dlpack(Foreign(x.T)).tolist() == x.T.tolist()
    assert graphc.from_dlpack(Foreign(x), device="cpu").place == CPU


def test_dlpack_with_pytorch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    theirs, ours = torch.zeros(3, device="cuda"), graphc.zeros([3], device="gpu")
    graphc.from_dlpack(theirs)[1] = 2
    cuda.synchronize()
    torch.from_dlpack(ours)[2] = 3
    torch.cuda.synchronize()
    assert theirs.tolist() == [0, 2, 0] and ours.tolist() == [0, 0, 3]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_loader_gives_batches_on_the_current_device():
    class Squares(io.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return graphc.to_tensor([index]) ** 2

    graphc.set_device("gpu")
    loaders = [io.DataLoader(Squares(), batch_size=4, num_workers=count) for count in (0, 1)]
    batches = [*(next(iter(loader)) for loader in loaders)]
    batches += next(iter(io.DataLoader(io.TensorDataset([batches[0]]), batch_size=4)))
    assert [(batch.place, batch.tolist()) for batch in batches] == [(GPU, [[0], [1], [4], [9]])] * 3


@needs_simulator
def test_a_warm_eager_step_stays_on_the_card():
    graphc.set_device("gpu")
    model = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Dropout(0.1), nn.LayerNorm(64))
    optimizer, x = graphc.optimizer.AdamW(parameters=model.parameters()), graphc.randn([32, 64])

    def step():
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    step(), step(), step()
    done = counted(step)
    assert done.kernels and (done.waits, done.downloaded, done.allocations) == (0, 0, 0) and done.uploaded <= 32


@needs_simulator
def test_small_matrices_of_many_orders_stay_on_the_card():
    for order in (2, 3, 4, 5, 6):
        x = on_gpu(normal(2, order, order), stop_gradient=False)
        done = counted(lambda x=x: (x.eigvals().abs().sum() + graphc.linalg.det(x).sum()).backward())
        assert done.kernels and done.downloaded < x.size * 4 + 200


def test_the_card_describes_itself_and_its_memory():
    assert graphc.is_compiled_with_cuda() and static.cuda_places()[0] == GPU and cuda.get_device_capability() >= (8, 0)
    assert cuda.get_device_properties().name == cuda.get_device_name() != ""
    cuda.reset_peak_memory_stats()
    before, start, end = cuda.memory_allocated(), cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    start.record()
    x = on_gpu(np.zeros(1 << 20, "uint8"))
    end.record()
    assert cuda.memory_allocated() == before + (1 << 20) and start.elapsed_time(end) >= 0 and end.query()
    del x
    assert cuda.memory_allocated() == before < cuda.max_memory_allocated() <= cuda.max_memory_reserved()


def test_what_layers_make_from_nothing_lies_beside_their_arguments():
    x, attention, cell = on_gpu(normal(2, 1, 4)), nn.MultiHeadAttention(4, 2).to(GPU), nn.GRUCell(4, 3).to(GPU)
    cache, state = attention.gen_cache(x), cell.get_initial_states(x)
    assert {tensor.place for tensor in (*cache, state, *attention(x, cache=cache)[1])} == {GPU}
    assert graphc.summary(attention, (2, 1, 4))["total_params"] == 80


def test_a_gradient_of_a_sum_reaches_a_hook_on_the_card():
    places, y = [], on_gpu(normal(3), stop_gradient=False) * 2
    y.register_hook(lambda gradient: places.append(gradient.place))
    y.sum().backward()
    assert places == [GPU]


def test_a_pickle_opens_on_the_current_device():
    stored = pickle.dumps([on_gpu([1.0]), graphc.to_tensor([2.0]), static.Executor(GPU)])
    assert [x.place for x in pickle.loads(stored)] == [CPU, CPU, GPU]
    graphc.set_device("gpu")
    assert [x.place for x in pickle.loads(stored)] == [GPU, CPU, GPU]
