"""Rewrite the lists of operators at the end of docs/onnx.md from the code."""

import textwrap
from pathlib import Path

from graphc.onnx.definitions import supported_operators

HEADING = "## Operators\n"
TITLES = {
    "converter": "With a converter",
    "function": "Through the specification's function body",
    "runtime": "Of ONNX Runtime",
    "unsupported": "Not supported",
}


def operator_lists():
    groups = supported_operators().items()
    lists = [f"### {TITLES[kind]} ({len(names)})\n\n{textwrap.fill(', '.join(names), 120)}\n" for kind, names in groups]
    return "\n".join([HEADING, "`python tests/onnx/list_operators.py` generates these lists.\n", *lists])


if __name__ == "__main__":
    page = Path(__file__).parents[2] / "docs/onnx.md"
    page.write_text(page.read_text().partition(HEADING)[0] + operator_lists())
