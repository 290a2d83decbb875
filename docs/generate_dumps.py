"""Refresh the dumps in docs/architecture.md from its first example. Run it after a change to the compiler."""

import re
import textwrap
from pathlib import Path

import graphc
from graphc.debug import Compilation
from graphc.passes.cpu.target import cpu_target
from graphc.passes.cpu.tuning import Caches
from graphc.runtime.cpu.backend import CpuBackend
from graphc.runtime.execution.runner import Runner
from graphc.runtime.options import Options

PAGE = Path(__file__).with_name("architecture.md")
# The same on every machine that makes the page.
TARGET = cpu_target("x86_64-unknown-linux-gnu", "x86-64-v3", "+avx2,+fma", Caches())
# A marker names a stage, and may go on with a pattern for the part of it to show.
DUMP = re.compile(r"^(<!-- dump (?P<stage>\w+)(?: (?P<pattern>.+?))? -->\n```\w*\n)(?s:.*?)^```$", re.MULTILINE)


def render():
    """The text of the page, by its path."""
    page, example = PAGE.read_text(encoding="utf-8"), {}
    with graphc.utils.unique_name.guard():
        exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], example)
    program = example["program"]
    compiled = Compilation(Runner(program, [example["y"].value], {}, Options(CpuBackend(TARGET))))
    texts = compiled.stages | {"program": str(program), "llvm": compiled.llvm, "assembly": compiled.assembly}

    def refreshed(marker):
        text = texts[marker["stage"]].expandtabs()
        shown = re.search(marker["pattern"], text, re.MULTILINE)[0] if marker["pattern"] else text
        return f"{marker[1]}{textwrap.dedent(shown).rstrip()}\n```"

    return {PAGE: DUMP.sub(refreshed, page)}


if __name__ == "__main__":
    for path, text in render().items():
        path.write_text(text, encoding="utf-8")
