"""Jobs of several ranks on this machine."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from distributed import ranks

import graphc
from graphc import static

pytestmark = pytest.mark.thorough


def launch(count, scenario, folder, script=ranks.__file__):
    """Run a scenario under mpiexec, or with a count of 1 as a plain script."""
    launcher = [Path(sysconfig.get_path("scripts"), "mpiexec"), "-n", str(count)] if count > 1 else []
    environment = os.environ | {"PYTHONPATH": str(Path(graphc.__file__).parents[1]), "GRAPHC_NUM_THREADS": ""}
    command = [*launcher, sys.executable, script, scenario, folder]
    environment["MPIEXEC_TIMEOUT"] = "200"  # The launcher itself ends a job that hangs, so that no rank is left over.
    job = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return job.returncode, job.stdout


def succeed(count, scenario, folder):
    status, output = launch(count, scenario, folder)
    assert status == 0, output


def reported(folder, name):
    with np.load(folder / f"{name}.npz") as arrays:
        return list(arrays.values())


def assert_close(found, expected, tolerance=1e-10):
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance)


def test_ranks_reach_the_weights_of_one_process_and_resume_at_other_sizes(tmp_path):
    succeed(2, "training", tmp_path)
    eager = ranks.train_eagerly(wrap=lambda optimizer: optimizer)
    compiled = ranks.train(*ranks.build(wrap=lambda optimizer: optimizer), range(4))
    for name, expected in {"eager": eager, "static": compiled}.items():
        assert_close(reported(tmp_path, f"{name}0"), expected)
        assert_close(reported(tmp_path, f"{name}1"), reported(tmp_path, f"{name}0"), tolerance=0)
    assert {path.stem for path in tmp_path.glob("checkpoint*")} == {"checkpoint0", "checkpoint1"}

    text = (tmp_path / "ir0").read_text()
    assert text.count("all_reduce_mean(") == text.count("all_gather_rows(") == 1
    assert graphc.ir.parse(text).to_text() == text

    for count in (3, 1):
        succeed(count, "resuming", tmp_path)
        assert_close(reported(tmp_path, f"resumed{count - 1}"), compiled)


@pytest.mark.parametrize("scenario", ["collectives", "details", "uneven_rows", "saving", "point_to_point"])
def test_what_the_ranks_assert_themselves(scenario, tmp_path):
    succeed(2, scenario, tmp_path)


def test_a_message_that_never_comes_ends_the_job(tmp_path):
    status, output = launch(2, "unanswered", tmp_path)
    assert status and "it waits for rank 1, which has exited" in output


def test_dropout_differs_by_rank_and_resumes(tmp_path):
    succeed(2, "dropout", tmp_path)
    masks = [[mask.tobytes() for mask in reported(tmp_path, f"masks{rank}")] for rank in range(2)]
    assert len({*masks[0], *masks[1]}) == 4
    assert all(resumed == second for _, second, resumed in masks)


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("bad_index", "rank 1 of 2 ends the job: graphc.graph.errors.OutOfRangeError"),
        ("early_exit", "rank 1: exit"),
        ("killed", "signal 9"),
    ],
)
def test_a_fault_on_one_rank_ends_the_job(scenario, message, tmp_path):
    status, output = launch(2, scenario, tmp_path)
    assert status != 0 and message in output and "TIMED OUT" not in output, output
    assert static.load_program_state(tmp_path / "checkpoint")["embedding_0.w_0"].shape == (ranks.ROWS, 3)
