"""Several cards: in one process, and one for each rank. A simulator is asked for two."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cards import needs_gpu

import graphc
from graphc import distributed, nn
from graphc.device import cuda

pytestmark = [needs_gpu, pytest.mark.thorough]


def python(*arguments):
    paths = os.pathsep.join([str(Path(__file__).parents[1]), str(Path(graphc.__file__).parents[1])])
    settings = {"PYTHONPATH": paths, "CUDASIM_DEVICES": "2", "MPIEXEC_TIMEOUT": "200"}
    job = subprocess.run([sys.executable, *arguments], env=os.environ | settings, capture_output=True, text=True)
    assert job.returncode == 0, job.stdout + job.stderr
    return job.stdout


def trained(rows, wrap=lambda layer: layer):
    graphc.seed(1)
    model = wrap(nn.Linear(3, 2))
    optimizer = graphc.optimizer.Adam(0.1, parameters=model.parameters())
    for _ in range(3):
        model(graphc.to_tensor(rows)).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
    return model.parameters()[0]


def as_a_rank():
    rows, rank = np.arange(12, dtype="float32").reshape(4, 3) / 7, distributed.get_rank()
    expected = trained(rows).numpy()
    distributed.init_parallel_env()
    graphc.set_device("gpu")
    weight = trained(rows[2 * rank : 2 * rank + 2], graphc.DataParallel)
    assert weight.place == graphc.CUDAPlace(rank % cuda.device_count())
    np.testing.assert_allclose(weight.numpy(), expected, rtol=1e-5)
    distributed.all_gather(parts := [], weight[0] * rank)
    assert [part.place for part in parts] == [weight.place] * 2 and parts[1].tolist() == weight[0].tolist()


def with_two_cards():
    if cuda.device_count() < 2:
        return print("one card")
    x = graphc.to_tensor([1.0, 2.0], place="gpu:0", stop_gradient=False)
    y = x.cuda(1) ** 2
    y.sum().backward()
    assert (y.place, x.grad.place, x.grad.tolist()) == (graphc.CUDAPlace(1), x.place, [2, 4])
    with pytest.raises(graphc.DeviceError, match=r"Place\(gpu:0\) and Place\(gpu:1\)"):
        x + y


def test_each_rank_trains_on_its_own_card():
    python("-m", "graphc.distributed.launch", "--nproc_per_node=2", __file__, "as_a_rank")


def test_tensors_and_gradients_cross_cards():
    if "one card" in python(__file__, "with_two_cards"):
        pytest.skip("there is one card")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
