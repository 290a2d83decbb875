"""What scripts wrap around their loops, in a job of one rank."""

import importlib

import numpy as np
import pytest

import graphc
from graphc import distributed as dist
from graphc import nn, static
from graphc.distributed import fleet, left_out
from graphc.tracing import world


@pytest.fixture(autouse=True)
def fresh_job(monkeypatch):
    monkeypatch.setattr(world, "_world", None)
    yield
    assert "comm" not in vars(world.join())  # MPI has not started.


def test_the_wrappers_train_as_the_plain_model_does():
    def weights(wrap_model, wrap_optimizer):
        graphc.seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4))
        optimizer = wrap_optimizer(graphc.optimizer.Momentum(0.1, parameters=model.parameters()))
        wrapped = wrap_model(model)
        (wrapped(graphc.randn([5, 3])) ** 3).mean().backward()
        optimizer.step()
        return {key: value.numpy() for key, value in wrapped.state_dict().items()}

    fleet.init(is_collective=True, strategy=fleet.DistributedStrategy())
    found = weights(
        lambda m: graphc.DataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(m)), fleet.distributed_optimizer
    )
    np.testing.assert_equal(found, weights(fleet.distributed_model, lambda optimizer: optimizer))


def test_converting_keeps_parameters_modes_and_sharing():
    shared = nn.BatchNorm2D(2, use_global_stats=True).eval()
    model = nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(shared, nn.BatchNorm(2), shared))
    assert [type(layer) for layer in model] == [nn.SyncBatchNorm, nn.BatchNorm, nn.SyncBatchNorm]
    assert model[0] is model[2] and model[0].weight is shared.weight and model[0]._mean is shared._mean
    assert not model[0].training and model[0]._use_global_stats


def test_the_job_is_this_process():
    env, topology = dist.ParallelEnv(), fleet.get_hybrid_communicate_group()
    assert (env.local_rank, env.nranks, fleet.worker_index(), fleet.worker_num()) == (0, 1, 0, 1)
    assert topology.get_model_parallel_group().nranks == topology.get_data_parallel_world_size() == 1
    whole, group = dist.init_parallel_env(), dist.new_group([0])
    assert dist.is_initialized() and (dist.get_group(), dist.get_group(group.id)) == (whole, group)
    dist.destroy_process_group()
    assert not dist.parallel.parallel_helper._is_parallel_ctx_initialized() and dist.get_group(group.id) is None
    assert fleet.util.get_file_shard(["a", "b"]) == ["a", "b"] and fleet.util.all_reduce([1, 2]).tolist() == [1, 2]


def test_collectives_copy_and_leave_the_gradient_alone():
    def run(x):
        y, parts = x * 2, [graphc.zeros_like(x)]
        dist.all_reduce(y, dist.ReduceOp.AVG)
        dist.broadcast(y, 0)
        dist.all_gather(parts, y)
        dist.barrier()
        assert parts[0].stop_gradient
        return graphc.grad((y * parts[0]).sum(), x)[0]

    x = graphc.to_tensor([1.0, 3.0], stop_gradient=False)
    assert run(x).tolist() == graphc.jit.to_static(run, full_graph=True)(x).tolist() == [4, 12]
    graphc.enable_static()
    fed = static.data("x", [-1])
    fed.stop_gradient = False
    assert static.Executor().run(feed={"x": np.float32([1, 3])}, fetch_list=[run(fed)])[0].tolist() == [4, 12]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("sharding", True, "leaves out"),
        ("localsgd", True, "exact gradients"),
        ("hybrid_configs", {"mp_degree": 2}, "mp_degree=2"),
        ("gradient_scale_configs", {"scale_strategy": "sum"}, "'sum'"),
    ],
)
def test_a_switch_that_would_change_the_result_is_refused(name, value, message):
    strategy = fleet.DistributedStrategy()
    setattr(strategy, name, value)
    with pytest.raises(NotImplementedError, match=message):
        fleet.init(is_collective=True, strategy=strategy)
    with pytest.raises(AttributeError, match="shardnig"):
        strategy.shardnig = True


def test_what_is_left_out_can_be_imported_and_subclassed_but_not_used():
    for (_, remedy), modules in left_out.LEFT_OUT.items():
        for path, names in modules.items():
            module = importlib.import_module(f"graphc.distributed.{path}".rstrip("."))
            for name in names.split():
                with pytest.raises(NotImplementedError, match=name) as caught:
                    type("Mine", (getattr(module, name),), {})(1, axis=2)
                assert remedy in str(caught.value)


def test_sharded_storage_has_dtypes_to_fill_a_table_with():
    from graphc.distributed.fleet.meta_parallel.sharding.group_sharded_utils import Type

    assert {Type.fp16.value: 2, Type.fp32.value: 4}[graphc.ones([1]).dtype] == 4
