"""The docs stay true: their examples run, and the generated files match the package."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]

# A line `<!-- not run: the reason -->` before a block leaves it out.
BLOCK = re.compile(r"^(?P<skip><!-- not run: .+ -->\n+)?```python\n(?P<code>(?s:.*?))^```$", re.MULTILINE)


def script_of(text):
    """A page's Python blocks as one script, each on the lines that it has in the page."""
    script = ""
    for block in BLOCK.finditer(text):
        if not block["skip"]:
            script += "\n" * (text.count("\n", 0, block.start("code")) - script.count("\n")) + block["code"]
    return script


SCRIPTS = {page.stem: script for page in PAGES if (script := script_of(page.read_text(encoding="utf-8")))}


def test_only_marked_blocks_are_left_out():
    text = "```python\na\n```\n<!-- not run: it downloads -->\n```python\nb\n```\n```sh\nc\n```\n```python\nd\n```\n"
    assert script_of(text) == "\na" + "\n" * 10 + "d\n"


@pytest.mark.parametrize("page", SCRIPTS)
@pytest.mark.thorough
def test_examples_run(page, tmp_path):
    script = tmp_path / f"{page}_page.py"
    script.write_text(SCRIPTS[page], encoding="utf-8")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    run = subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_the_guide_resumes_in_a_new_process(tmp_path):
    blocks = [block["code"] for block in BLOCK.finditer((ROOT / "docs/guide.md").read_text(encoding="utf-8"))]
    imports, training, saving, resuming = blocks[:4]
    definitions = training.partition("main, startup, x, logits, loss, schedule = build()")[0]

    def run(script):
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)

    weights = "print([array.numpy().tobytes() for array in main.state_dict().values()])"
    loss, first = run(f"{imports}{training}{saving}print(float(uninterrupted))\n{weights}").splitlines()
    assert run(f"{imports}{definitions}uninterrupted = {loss}\n{resuming}{weights}").strip() == first


@pytest.mark.parametrize("script", ["docs/generate_api.py", "docs/generate_dumps.py"])
def test_generated_pages_are_current(script):
    for path, text in runpy.run_path(ROOT / script)["render"]().items():
        advice = f"if the change is meant, refresh {path.name} with `python {script}`"
        assert path.read_text(encoding="utf-8").splitlines() == text.splitlines(), advice
