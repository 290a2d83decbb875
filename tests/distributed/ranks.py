"""What each rank of a test's job does: `python ranks.py SCENARIO FOLDER`."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import graphc
from graphc import distributed as dist
from graphc import nn, static
from graphc.distributed import ReduceOp, fleet
from graphc.nn import functional as F

ROWS, BATCH = 12, 6
COMBINED = {ReduceOp.SUM: np.sum, ReduceOp.MAX: np.max, ReduceOp.MIN: np.min, ReduceOp.PROD: np.prod}


class Model(nn.Layer):
    def __init__(self, width=4):
        super().__init__()
        self.table, self.hidden = nn.Embedding(ROWS, 3, sparse=True), nn.Linear(3, width)
        self.head = nn.Linear(width, 1)

    def forward(self, ids, y):
        return F.mse_loss(self.head(graphc.tanh(self.hidden(self.table(ids)))), y)


def adam(parameters=None):
    clip = nn.ClipGradByGlobalNorm(0.5)  # Clipping before averaging would give other weights.
    return graphc.optimizer.Adam(0.05, parameters=parameters, grad_clip=clip, lazy_mode=True)


def share(step):
    """This rank's part of a batch that is the same in every job. Row 0 is never used."""
    rng, rank, size = np.random.default_rng(step), dist.get_rank(), dist.get_world_size()
    return {"ids": rng.integers(1, ROWS, BATCH)[rank::size], "y": rng.normal(size=(BATCH, 1))[rank::size]}


def build(wrap=fleet.distributed_optimizer, batch=-1, **options):
    """The Program and its loss, after a startup in which each rank drew other weights."""
    graphc.enable_static()
    graphc.set_default_dtype("float64")
    graphc.seed(dist.get_rank())
    with graphc.utils.unique_name.guard():
        loss = Model(**options)(static.data("ids", [batch], "int64"), static.data("y", [batch, 1], "float64"))
        wrap(adam()).minimize(loss)
    static.Executor().run(static.default_startup_program())
    return static.default_main_program(), loss


def train(program, loss, steps):
    for step in steps:
        static.Executor().run(program, share(step), [loss])
    return [parameter.numpy() for parameter in program.all_parameters()]


def train_eagerly(wrap=fleet.distributed_optimizer):
    graphc.set_default_dtype("float64")
    graphc.seed(dist.get_rank())
    model = Model()
    optimizer = wrap(adam(model.parameters()))
    for step in range(4):
        model(*map(graphc.to_tensor, share(step).values())).backward()
        optimizer.step()
        optimizer.clear_grad(False)
    return [parameter.numpy() for parameter in model.parameters()]


def report(folder, name, arrays):
    np.savez(folder / f"{name}{dist.get_rank()}.npz", *arrays)


def training(folder):
    report(folder, "eager", train_eagerly())
    program, loss = build()
    train(program, loss, range(2))
    if dist.get_rank() == 0:  # Evaluation waits for nobody.
        static.Executor().run(program.clone(for_test=True), share(0), [loss])
        static.Executor().run(program, share(0), [loss], use_prune=True)
    static.save(program, folder / f"checkpoint{dist.get_rank()}")
    report(folder, "static", train(program, loss, range(2, 4)))
    (folder / f"ir{dist.get_rank()}").write_text(program.to_text())


def resuming(folder):
    program, loss = build(batch=BATCH // dist.get_world_size())
    static.load(program, folder / "checkpoint0")
    report(folder, "resumed", train(program, loss, range(2, 4)))


def messages(rank):
    base = (np.arange(6).reshape(2, 3) - 2) * (rank + 1) + rank
    yield from (base.astype(dtype) for dtype in ("float32", "float16", "int8", "int64", "bool"))
    yield from (base + 1j * rank, np.array([np.nan, 1.0])[:: 1 - 2 * rank], np.array(rank + 2.0), np.zeros((0, 2)))


def exchanged(x):
    """Each collective on a transposed view, with the results that they leave."""
    ops = [op for op in COMBINED if not x.is_complex() or op in (ReduceOp.SUM, ReduceOp.PROD)]
    results = [x.T.clone() for _ in range(len(ops) + 1)]
    for result, op in zip(results, ops, strict=False):
        dist.all_reduce(result, op)
    dist.broadcast(results[-1], 1)
    dist.all_gather(gathered := [], x.T)
    return ops, results + gathered


def collectives(folder):
    """Rank 0 runs compiled code against rank 1 in eager mode, and then the other way around."""
    for compiling in range(2):
        for both in zip(messages(0), messages(1), strict=True):
            own = both[dist.get_rank()]
            if dist.get_rank() == compiling:
                graphc.enable_static()
                with static.program_guard(static.Program()):
                    ops, results = exchanged(static.data("x", [-1] * own.ndim, own.dtype))
                    found = static.Executor().run(feed={"x": own}, fetch_list=results)
                graphc.disable_static()
            else:
                ops, results = exchanged(graphc.to_tensor(own))
                found = [result.numpy() for result in results]
            expected = [COMBINED[op](both, 0).astype(own.dtype) for op in ops] + [both[1], *both]
            for actual, wanted in zip(found, expected, strict=True):
                np.testing.assert_array_equal(actual, wanted.T, strict=True)
    if dist.get_rank() == 0:
        dist.barrier()
    else:
        graphc.jit.to_static(lambda x: dist.barrier() or x + 1)(graphc.ones([1]))


def details(folder):
    rank = dist.get_rank()
    assert int(os.environ["GRAPHC_NUM_THREADS"]) == max(1, len(os.sched_getaffinity(0)) // 2)
    assert list(graphc.io.DistributedBatchSampler(range(4), 1)) == [[rank], [rank + 2]]

    x = graphc.to_tensor(rank + 1.0, stop_gradient=False)
    mean, first, parts = x * x, x * 1, []
    dist.all_reduce(mean, ReduceOp.AVG).wait()
    dist.broadcast(first, 0)
    dist.all_gather(parts, x)
    (mean + 10 * first + 100 * parts[1]).backward()
    assert (float(mean), float(x.grad)) == (2.5, [2 + 10, 4 + 10][rank])
    dist.all_reduce(x.grad)
    dist.broadcast(x, 1)
    assert (float(x), float(x.grad), x.is_leaf, x.stop_gradient) == (2, 26, True, False)

    with pytest.raises(ValueError, match=r"(?s)out of step.*rank 0: all_reduce of float32\[2, 3\].*\[3, 2\]"):
        dist.all_reduce(graphc.ones([2 + rank, 3 - rank]))

    weights = [graphc.create_parameter([1], "float32", default_initializer=nn.initializer.Constant(0)) for _ in "abc"]
    optimizer = fleet.distributed_optimizer(graphc.optimizer.SGD(1.0, parameters=weights))
    (weights[rank] * (rank + 1)).sum().backward()  # Each rank takes its own path.
    optimizer.step()
    assert [float(weight) for weight in weights] == [-0.5, -1, 0] and weights[2].grad is None

    with pytest.raises(ValueError, match=r"linear_0.w_0.*f64\[3,4\].*f64\[3,5\]"):
        build(width=4 + rank)


def point_to_point(folder):
    rank, other = dist.get_rank(), 1 - dist.get_rank()
    large, got = graphc.full([300_000], rank + 1.0), [graphc.zeros([300_000]) for _ in range(2)]
    dist.send(large, other)  # Both send first, which must not block.
    dist.isend(large * 2, other)
    large.zero_()
    first, second = (dist.irecv(x, other) for x in got)
    assert second.wait() and first.is_completed()
    assert [set(x.tolist()) for x in got] == [{other + 1}, {2 * other + 2}]

    group, x = dist.new_group([0, 1]), graphc.zeros([], "int64")
    dist.send_object_list([{"from": rank}], other)
    batch = [dist.P2POp(dist.irecv, x, other, group), dist.P2POp(dist.isend, graphc.to_tensor(rank), other, group)]
    assert all(task.wait() for task in dist.batch_isend_irecv(batch)) and x.item() == other
    dist.recv_object_list(objects := [None], src_in_group=other)
    assert objects == [{"from": other}]

    dist.send(graphc.ones([3]), other)
    with pytest.raises(ValueError, match=r"has sent f32\[3\], which does not fit f32\[2\]"):
        dist.recv(graphc.ones([2]), other)
    with pytest.raises(ValueError, match="another rank"):
        dist.send(x, rank)

    rows, out = graphc.arange(3) + 10 * rank, graphc.zeros([2 + 2 * rank], "int64")
    dist.alltoall_single(out, rows, [1, 2], [1 + rank] * 2)
    assert out.tolist() == [[0, 10], [1, 2, 11, 12]][rank]
    dist.alltoall_single(out := graphc.zeros([2], "int64"), rows[:2])
    assert out.tolist() == [rank, 10 + rank]


def unanswered(folder):
    if dist.get_rank() == 0:
        dist.recv(graphc.ones([2]), 1)


def uneven_rows(folder):
    """Rank 0 has no ids at all, and rank 1 has three."""
    graphc.enable_static()
    table = nn.Embedding(5, 2, sparse=True, weight_attr=nn.initializer.Constant(1.0))
    loss = table(static.data("ids", [-1], "int64")).sum()
    fleet.distributed_optimizer(graphc.optimizer.SGD(1.0)).minimize(loss)
    static.Executor().run(static.default_startup_program())
    static.Executor().run(feed={"ids": np.array([3, 1, 3][: 3 * dist.get_rank()], np.int64)})
    assert table.weight.numpy()[:, 0].tolist() == [1, 0.5, 1, 0, 1]


def dropout(folder):
    graphc.enable_static()
    mask = F.dropout(graphc.ones([64]), 0.5)
    loss = (mask * static.create_parameter([64], "float32")).sum()
    fleet.distributed_optimizer(graphc.optimizer.SGD(0.1)).minimize(loss)
    graphc.seed(0)
    run, program = static.Executor().run, static.default_main_program()
    run(static.default_startup_program())
    masks = run(fetch_list=[mask])
    static.save(program, folder / "dropout")
    dist.barrier()
    masks += run(fetch_list=[mask])
    static.save_inference_model(folder / "served", [], [loss], None)
    assert "rank" not in (folder / "served.pdmodel").read_text()
    static.load(program, folder / "dropout")
    report(folder, "masks", masks + run(fetch_list=[mask]))


def saving(folder):
    graphc.enable_static()
    program, rank = static.default_main_program(), dist.get_rank()
    own = static.create_global_var([], rank, "int64", persistable=True)
    weight = static.create_parameter([], "float32", is_bias=True)
    static.Executor().run(static.default_startup_program())
    for name, order, expected in (("up", (0, 1), 0), ("down", (1, 0), 0), ("later", (0, 1), 1)):
        for turn in order:
            if name == "later":
                weight.set_value(np.float32(turn))
            if turn == rank:
                static.save(program, folder / name)
            dist.barrier()
        assert static.load_program_state(folder / name)[own.name] == expected


def failing(fault):
    def scenario(folder):
        program, loss = build()
        train(program, loss, [0])
        static.save(program, folder / "checkpoint")
        dist.barrier()
        if dist.get_rank() == 1:
            fault(program)
        train(program, loss, range(10**6))

    return scenario


bad_index = failing(lambda program: static.Executor().run(program, share(0) | {"ids": np.array([1, 2, 99])}))
early_exit = failing(lambda program: sys.exit(0))
killed = failing(lambda program: os.kill(os.getpid(), signal.SIGKILL))

if __name__ == "__main__":
    fleet.init(is_collective=True)
    globals()[sys.argv[1]](Path(sys.argv[2]))
