import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("static_mode")


def test_the_examples_of_the_manual_run(tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[2] / "docs" / "inspecting.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), {})
    assert "sigmoid" in capsys.readouterr().out
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.html", "trace.json"]
