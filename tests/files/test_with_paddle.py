"""Training goes on in Paddle from graphc's files, and the reverse. PADDLE_PYTHON names a Python that has Paddle."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.thorough

PYTHONS = {"graphc": sys.executable, "paddle": os.environ.get("PADDLE_PYTHON")}


@pytest.mark.skipif(not PYTHONS["paddle"], reason="PADDLE_PYTHON is not set")
@pytest.mark.parametrize(("writer", "reader"), [("graphc", "paddle"), ("paddle", "graphc")])
def test_a_run_resumes_in_the_other_library(writer, reader, tmp_path):
    for library, action in ((writer, "save"), (reader, "resume")):
        subprocess.run(
            [PYTHONS[library], Path(__file__).with_name("either_library.py"), library, action, tmp_path], check=True
        )
    np.testing.assert_allclose(np.load(tmp_path / "resume.npy"), np.load(tmp_path / "save.npy"), rtol=1e-3, atol=1e-5)
