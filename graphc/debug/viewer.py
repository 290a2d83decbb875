"""The viewer's page: viewer.html, .css and .js, with a Compilation as JSON."""

from __future__ import annotations

import json
import linecache
import re
from importlib import resources
from typing import TYPE_CHECKING

from graphc.debug.kernel_graph import KernelGraph
from graphc.debug.picture import program_graph, to_svg
from graphc.passes.program.extract import Source
from graphc.runtime.loops.text import function_text
from graphc.runtime.stages import Lowered

if TYPE_CHECKING:
    from graphc.debug.compilation import Compilation

_LLVM_FUNCTION = re.compile(r"^define [^@\n]*@(\w+)\(.*\n(?:.*\n)*?}$", re.MULTILINE)
_ASSEMBLY_FUNCTION = re.compile(r"^(\w+):\n(?:.*\n)*?(?=\.Lfunc_end)", re.MULTILINE)


def page(compilation: Compilation, source: Source, lowered: Lowered) -> str:
    kernels, times = compilation.kernels, compilation.pass_times
    graph = KernelGraph(source, lowered.plan, dict(zip(lowered.generated.functions, kernels, strict=True)))
    boxes, edges = program_graph(source.program, renumber=True)
    lines = {place: number for number, place in enumerate(dict.fromkeys(where[:2] for where in source.locations))}
    llvm, assembly = (
        {match[1]: match[0] for match in pattern.finditer(text)}
        for pattern, text in ((_LLVM_FUNCTION, compilation.llvm), (_ASSEMBLY_FUNCTION, compilation.assembly))
    )
    functions = lowered.generated.module.functions
    data = {
        "graphs": {"fused": to_svg(graph.boxes, list(graph.edges)), "program": to_svg(boxes, edges)},
        "lines": [{"file": file, "line": line, "text": linecache.getline(file, line).strip()} for file, line in lines],
        "ops": [
            {"name": box.title, "type": box.note, "line": lines[where[:2]]}
            for box, where in zip(boxes, source.locations, strict=True)
        ],
        "kernels": [
            kernel._asdict() | {"ops": [op.position for op in kernel.ops], "box": graph.box_of[kernel.name]}
            for kernel in kernels
        ],
        "functions": {
            name: {"Loop IR": function_text(functions[name]), "LLVM": llvm[name], "Assembly": assembly.get(name, "")}
            for name in dict.fromkeys(kernel.function for kernel in kernels)
        },
        "stages": [{"name": k, "text": text, "seconds": times.get(k)} for k, text in compilation.stages.items()],
        "memory": str(compilation.memory),
    }
    folder = resources.files(__package__)
    parts = {suffix: (folder / f"viewer.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")}
    parts["data"] = json.dumps(data).replace("<", "\\u003c")  # So that no name can end the script element.
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], parts["html"])
