"""Jobs that `launch` and `spawn` start on this machine."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import graphc

pytestmark = pytest.mark.thorough

SCRIPT, ROOT = Path(__file__).with_name("replicas.py"), Path(graphc.__file__).parents[1]


def python(*arguments):
    """mpiexec itself ends a job that hangs, so that no rank is left over."""
    environment = os.environ | {"PYTHONPATH": str(ROOT), "GRAPHC_NUM_THREADS": "", "MPIEXEC_TIMEOUT": "200"}
    job = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert "TIMED OUT" not in job.stdout
    return job.returncode, job.stdout + job.stderr


def test_two_replicas_equal_one_process_and_one_that_leaves_a_subgroup_ends_the_job(tmp_path):
    launcher = "-m", "graphc.distributed.launch", "--nproc_per_node=2", "--log_dir", tmp_path
    status, output = python(*launcher, SCRIPT, "everything", "leaving_a_subgroup")
    assert status != 0 and "rank 0 is done" in output and "it waits for rank 1, which has exited" in output, output
    assert (tmp_path / "workerlog.1").read_text() == "rank 1 is done\n"


def test_spawn_returns_results_and_raises_a_ranks_error():
    status, output = python(SCRIPT, "spawning")
    assert status == 0, output


def test_paddles_launcher_hands_on_arguments_and_the_meaning_of_paddle(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import sys, paddle.distributed.fleet.meta_parallel; print(paddle.nn.__name__, sys.argv[1:]); sys.exit(3)"
    )
    found = python("-m", "graphc", "paddle", "-m", "paddle.distributed.launch", script, "--gpus", "1")
    assert found == (3, "graphc.nn ['--gpus', '1']\n")
