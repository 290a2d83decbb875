"""Unchanged scripts, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

SCRIPT = """
import multiprocessing, subprocess, sys
import paddle
import paddle.nn.functional as F
from paddle.optimizer.momentum import Momentum

def owner():
    return paddle.Tensor.__module__.partition(".")[0]

if __name__ == "__main__":
    import graphc
    assert F is graphc.nn.functional is sys.modules["paddle.nn.functional"] and F.__name__ == "graphc.nn.functional"
    assert Momentum is graphc.optimizer.Momentum and F.__spec__.name == "graphc.nn.functional"
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(paddle.__version__[:4], graphc.__version__ != paddle.__version__, pool.apply(owner), sys.argv[1:])
    sys.exit(7)
"""


@pytest.fixture
def python(tmp_path):
    installed = tmp_path / "installed" / "paddle"
    installed.mkdir(parents=True)
    (installed / "__init__.py").write_text("REAL = True")

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(installed.parent)])}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)

    return run


def test_the_command_runs_a_script_and_its_workers(python, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    run = python("-m", "graphc", "paddle", "train.py", "-h", "--lr", "a b")
    assert (run.returncode, run.stdout) == (7, "3.3. True graphc ['-h', '--lr', 'a b']\n"), run.stderr


@pytest.mark.thorough
def test_the_import_does_the_same(python, tmp_path):
    (tmp_path / "train.py").write_text("import graphc.as_paddle" + SCRIPT)
    run = python("train.py")
    assert (run.returncode, run.stdout) == (7, "3.3. True graphc []\n"), run.stderr


@pytest.mark.thorough
def test_a_module_runs_and_so_does_one_of_paddles(python, tmp_path):
    (tmp_path / "test_it.py").write_text("from paddle import *\ndef test_it():\n    assert ones([2]).sum() == 2\n")
    assert "1 passed" in python("-m", "graphc", "paddle", "-m", "pytest", "-q", "-p", "no:cacheprovider").stdout
    assert python("-m", "graphc", "paddle", "-m", "paddle.__main__", "--version").stdout.startswith("graphc 0.")


@pytest.mark.thorough
def test_a_module_does_not_replace_the_function_of_its_name(python):
    source = "import paddle.vision.models.alexnet, paddle; print(callable(paddle.vision.models.alexnet))"
    assert python("-m", "graphc", "paddle", "-c", source).stdout == "True\n"


@pytest.mark.thorough
def test_an_installed_paddle_is_left_alone(python):
    assert python("-c", "import graphc.base, paddle; print(paddle.REAL)").stdout == "True\n"
    assert "has been imported already" in python("-c", "import paddle, graphc.as_paddle").stderr
    assert "No module named 'paddle.nope'" in python("-c", "import graphc.as_paddle, paddle.nope").stderr
