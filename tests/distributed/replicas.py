"""What each rank of a job with a `DataParallel` model does. It is started by `launch`, or spawns its ranks itself."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest

import graphc
from graphc import amp, nn, static
from graphc import distributed as dist
from graphc.distributed import fleet
from graphc.distributed.fleet.utils.hybrid_parallel_util import fused_allreduce_gradients
from graphc.tracing import groups, world

BATCHES = np.random.default_rng(0).normal(100, 2, (3, 7, 2, 3))
CUTS = [3, 0, 5]  # Where rank 1's part of each batch starts.


def network(seed, norm=nn.SyncBatchNorm):
    graphc.seed(seed)
    model = nn.Sequential(norm(2), nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1), norm(2))
    model[1].weight.stop_gradient = True
    model.register_buffer("noise", graphc.rand([2]))
    return model


def state(model):
    return np.concatenate([x.numpy().ravel() for x in model.state_dict().values()])


def trained(model, call, part, ranks, wrap=lambda optimizer: optimizer):
    """The loss is the mean over the whole batch, once the ranks' gradients are averaged."""
    optimizer = wrap(graphc.optimizer.Momentum(0.1, parameters=model.parameters()))
    for batch, cut in zip(BATCHES, CUTS, strict=True):
        (call(graphc.to_tensor(part(batch, cut))).exp().sum() * ranks / len(batch)).backward()
        optimizer.step()
        optimizer.clear_grad()
    return state(model)


def own_part(batch, cut):
    return np.split(batch, [cut])[dist.get_rank()]


def equal_one_process():
    rank, whole = dist.get_rank(), network(0, nn.BatchNorm1D)
    expected = trained(whole, whole, lambda batch, cut: batch, 1)
    plain = graphc.DataParallel(network(rank))
    converted = fleet.distributed_model(nn.SyncBatchNorm.convert_sync_batchnorm(network(rank, nn.BatchNorm1D)))
    compiled = copy.deepcopy(graphc.DataParallel(network(rank)))
    for found in (
        trained(plain, plain, own_part, 2),
        trained(converted, converted, own_part, 2, fleet.distributed_optimizer),
        trained(
            compiled,
            graphc.jit.to_static(compiled, [static.InputSpec([-1, 2, 3], "float64")], full_graph=True),
            own_part,
            2,
        ),
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
        dist.all_gather_object(both := [], found)
        np.testing.assert_array_equal(*both)

    graphc.enable_static()
    model = nn.Sequential(*network(rank))
    y = model(static.data("x", [-1, 2, 3], "float64"))
    fleet.distributed_optimizer(graphc.optimizer.Momentum(0.1)).minimize(y.exp().sum() * 2 / 7)
    run = static.Executor().run
    run(static.default_startup_program())
    graphc.disable_static()
    start = network(0).state_dict()
    graphc.enable_static()
    model.set_state_dict(start)
    for batch, cut in zip(BATCHES, CUTS, strict=True):
        run(feed={"x": own_part(batch, cut)})
    np.testing.assert_allclose(state(model), expected[2:], rtol=1e-9, atol=1e-12)
    if rank == 0:  # Evaluation waits for nobody.
        run(static.default_main_program().clone(for_test=True), {"x": BATCHES[0]}, [y])
    graphc.disable_static()


class Paths(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weights = nn.ParameterList([self.create_parameter([], is_bias=True) for _ in range(3)])

    def forward(self, path, factor):
        return {"loss": self.weights[path] * factor}

    def gradients(self):
        found = [None if weight.grad is None else float(weight.grad) for weight in self.weights]
        self.clear_gradients(False)
        return found


def when_gradients_are_averaged():
    rank, inner = dist.get_rank(), Paths()
    model = graphc.DataParallel(inner, find_unused_parameters=True)
    model(rank, rank + 1)["loss"].backward()
    assert inner.gradients() == [0.5, 1, None]

    with model.no_sync():
        model(0, rank + 1)["loss"].backward()
    assert float(inner.weights[0].grad) == rank + 1
    first, second = model(0, 10 * rank)["loss"], model(1, rank)["loss"]
    first.backward()
    second.backward()
    assert inner.gradients() == [6.5, 0.5, None]

    if rank == 0:  # What does not go through the wrapper is this rank's own business.
        inner(2, 3)["loss"].backward()
    fused_allreduce_gradients(model.parameters(), None)
    assert inner.gradients() == [None, None, 1.5]

    scaler, optimizer = amp.GradScaler(), fleet.distributed_optimizer(graphc.optimizer.SGD(1, Paths().parameters()))
    scaler.scale(optimizer._parameter_list[0] * [1, np.inf][rank]).backward()
    assert fleet.distributed_scaler(scaler).minimize(optimizer, None) == (None, None)


def collectives():
    rank = dist.get_rank()
    assert (os.environ["PADDLE_TRAINER_ID"], dist.ParallelEnv().nranks) == (str(rank), 2)

    if rank == 1:
        asking = [sys.executable, "-c", "from graphc.tracing import world; print(world.rank_and_size())"]
        assert subprocess.check_output(asking, text=True) == "(1, 2)\n"

    def pair():
        return [graphc.to_tensor(10 * rank + k) for k in range(2)]

    dist.broadcast_object_list(items := [rank, {"rank": rank}], 1)
    dist.scatter_object_list(own := [], ["a", "b"] if rank == 0 else None)
    dist.alltoall(swapped := [], pair())
    dist.gather(pair()[0], gathered := [], 1)
    assert (items, own, list(map(int, swapped))) == ([1, {"rank": 1}], ["ab"[rank]], [rank, 10 + rank])
    assert list(map(int, gathered)) == [0, 10] * rank
    scattered, reduced = pair()
    dist.scatter(scattered, pair(), 1)
    dist.reduce(reduced, 1)
    dist.reduce_scatter(total := graphc.to_tensor(0), pair())
    assert list(map(int, (scattered, reduced, total))) == [10 + rank, [1, 12][rank], 10 + 2 * rank]

    last, x = dist.new_group([1]), graphc.to_tensor(rank + 1.0)
    dist.all_reduce(x, group=last)
    assert (float(x), dist.get_rank(last), dist.get_world_size(last)) == (rank + 1, rank - 1, 1)
    with pytest.raises(ValueError, match=r"one of the ranks \[0, 1\], not 2"):
        dist.broadcast(x, 2, dist.new_group())
    assert fleet.util.all_reduce(np.array([rank, 1]), "sum").tolist() == [1, 2]
    assert fleet.util.get_file_shard(list("abc")) == [["a", "b"], ["c"]][rank]


def everything():
    graphc.set_default_dtype("float64")
    equal_one_process()
    when_gradients_are_averaged()
    collectives()
    print(f"rank {dist.get_rank()} is done\n", end="")  # One write, which the other rank cannot split.


def summed(failing_rank):
    if dist.get_rank() == failing_rank:
        raise KeyError("no such sample")
    dist.all_reduce(x := graphc.full([1] * dist.get_rank(), dist.get_rank() + 1))
    return dist.get_rank(), int(x)


def spawning():
    assert [results.get() for results in dist.spawn(summed, [None], 2).return_queues] == [(0, 3), (1, 3)]
    with pytest.raises(RuntimeError, match=r"(?s)Rank 1:.*KeyError: 'no such sample'"):
        dist.spawn(summed, [1], gpus="0,1")


def leaving_a_subgroup():
    """With two ranks, a subgroup has to be made by hand."""
    group = dist.new_group()
    groups.TEAMS[group.id] = world.Subgroup(group.ranks, 100)
    for _ in range(2 - dist.get_rank()):
        dist.all_reduce(x := graphc.ones([2]), group=group)
        assert x.tolist() == [2, 2]


if __name__ == "__main__":
    for scenario in sys.argv[1:]:
        globals()[scenario]()
