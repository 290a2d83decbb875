"""What needs no second rank. MPI itself only ever starts in a child process."""

import subprocess
import sys
from pathlib import Path

import pytest

import graphc
from graphc import distributed as dist
from graphc import static
from graphc.distributed import fleet
from graphc.graph import primitives as prim
from graphc.io import DistributedBatchSampler
from graphc.passes.program import data_parallel
from graphc.tracing.bind import apply, bind


def errors_of(script):
    root = Path(graphc.__file__).parents[1]
    return subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True).stderr


def test_without_mpi4py_only_a_job_of_several_fails_and_says_what_to_install():
    script = """
import os, sys
sys.modules["mpi4py"] = None
import graphc
assert len(graphc.io.DistributedBatchSampler(range(4), 2)) == 2
os.environ["PMI_RANK"] = "0"
graphc.distributed.init_parallel_env()
"""
    assert "pip install '.[mpi]'" in errors_of(script)


def test_a_program_for_another_job_size_is_refused():
    graphc.enable_static()
    x = apply(prim.broadcast_from, graphc.ones([2]), source=1, ranks=2)
    apply(prim.all_gather, apply(prim.all_reduce, x, ranks=2), ranks=2)
    bind(prim.barrier, ranks=2)
    text = static.default_main_program().to_text()
    assert graphc.ir.parse(text).to_text() == text
    script = f"import graphc; graphc.static.Executor().run(graphc.ir.parse({text!r}))"
    assert "built for 2 ranks, but this job has 1" in errors_of(script)


def test_buckets_are_few_large_and_of_one_dtype():
    graphc.enable_static()
    third = data_parallel.BUCKET_BYTES // 12
    kinds = [(third, "float32"), (3, "float64"), (third, "float32"), (4 * third, "float32"), (5, "float64")]
    gradients = [static.data(f"g{k}", [count], dtype) for k, (count, dtype) in enumerate(kinds)]
    means = data_parallel.average_gradients(gradients, [None] * 5, ranks=4)
    buckets = [[value.name for value in op.inputs] for op in static.default_main_program().block.ops[5:]]
    assert buckets == [["g0", "g2"], ["g1", "g4"], ["g3"]]
    assert [mean.type for mean in means] == [gradient.type for gradient in gradients]


def test_sampler_deals_out_each_batch_and_pads_the_last():
    def batches(**options):
        samplers = [DistributedBatchSampler(range(9), 2, 2, rank, **options) for rank in range(2)]
        assert all(len(sampler) == len(list(sampler)) for sampler in samplers)
        return [list(sampler) for sampler in samplers]

    assert batches() == [[[0, 1], [4, 5], [8]], [[2, 3], [6, 7], [0]]]
    assert batches(drop_last=True) == [[[0, 1], [4, 5]], [[2, 3], [6, 7]]]
    assert sorted(index for own in batches(shuffle=True) for batch in own for index in batch) == [0, *range(9)]


def test_sampler_shuffles_by_epoch():
    sampler = DistributedBatchSampler(range(20), 20, shuffle=True)
    first, second = list(sampler), list(sampler)
    sampler.set_epoch(1)
    assert first != second == list(sampler)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: DistributedBatchSampler(range(4), 0), ValueError),
        (lambda: DistributedBatchSampler(range(4), 1, 2, 2), ValueError),
        (lambda: dist.get_rank(group=3), TypeError),
        (lambda: dist.all_reduce([1.0]), TypeError),
        (lambda: fleet.init(fleet.UserDefinedRoleMaker(role=fleet.Role.SERVER)), NotImplementedError),
        (lambda: fleet.distributed_optimizer(None), TypeError),
        (lambda: apply(prim.broadcast_from, graphc.ones([1]), source=2, ranks=2), ValueError),
    ],
)
def test_bad_arguments(call, error):
    with pytest.raises(error):
        call()
