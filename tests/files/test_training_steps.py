"""A training step in each version of IR text gives what it gave when it was written.

Version 1 has its gradients expanded. Version 2 has each op, attribute and flag that it added.
"""

from pathlib import Path

import numpy as np
import pytest
from harness import assert_close

from graphc import ir, static


def stored(folder, part):
    with np.load(folder / "step.npz") as arrays:
        return {key.partition("/")[2]: arrays[key] for key in arrays if key.startswith(f"{part}/")}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.thorough
def test_a_step_and_its_test_clone(version):
    folder = Path(__file__).parent / f"version{version}"
    text = (folder / "step.ir").read_text()
    program, feed = ir.parse(text), stored(folder, "feed")
    assert text.startswith(f"graphc {version}\n") and ("gradient(" in text) == (version == 2)
    assert program.to_text().splitlines()[1:] == text.splitlines()[1:]
    program.set_state_dict(stored(folder, "before"))
    for run, part in ((program.clone(for_test=True), "test"), (program, "train")):
        expected = stored(folder, part)
        for got, want in zip(static.Executor().run(run, feed, list(expected)), expected.values(), strict=True):
            assert_close(got, want, 1e-4)
    for name, want in stored(folder, "after").items():
        np.testing.assert_allclose(static.global_scope().arrays[name], want, rtol=1e-4, atol=1e-5)


def test_a_model_of_version_2():
    folder = Path(__file__).parent / "version2"
    program, _, fetches = static.load_inference_model(folder / "model", None)
    (slope,) = static.Executor().run(program, stored(folder, "feed"), fetches)
    assert_close(slope, stored(folder, "model")["slope"], 1e-4)
