"""The node cases that onnx generates: a quick sample, and among the slow tests all of them."""

import importlib
import runpy
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from onnx.backend.test.case import node

SCRIPT = Path(__file__).with_name("node_cases.py")
run_case = runpy.run_path(str(SCRIPT))["run_case"]

# Importing one of these modules generates its cases; generating all of them takes a quarter of a minute.
MODULES = """affinegrid argmax bitshift cast col2im compress cumsum dft gathernd gemm gridsample layernormalization
logsoftmax loop mod nonmaxsuppression onehot pad roialign rotaryembedding scan scatternd stft topk trilu unique"""


@pytest.mark.thorough
def test_a_sample_passes_or_is_refused():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in MODULES.split():
            importlib.import_module(f"{node.__name__}.{name}")
    cases = [(c.name, c.model, c.data_sets, c.rtol, c.atol) for c in node._NodeTestCases]
    outcomes = [run_case(case, compiled=i % 25 == 0) for i, case in enumerate(cases)]
    assert [outcome for outcome in outcomes if outcome[1] not in ("passed", "refused")] == []
    assert sum(outcome[1] == "passed" for outcome in outcomes) > 300


@pytest.mark.slow
def test_every_case_passes_or_is_refused():
    finished = subprocess.run([sys.executable, SCRIPT], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
