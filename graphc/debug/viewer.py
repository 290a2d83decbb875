"""The viewer's page: viewer.html, with the style and the scripts beside it, and a Compilation as JSON."""

from __future__ import annotations

import ast
import functools
import itertools
import json
import linecache
import re
import textwrap
from collections.abc import Mapping
from importlib import resources
from typing import TYPE_CHECKING, Any

from graphc.debug.diffs import graph_diff, plan_diff
from graphc.debug.fates import fates
from graphc.debug.folding import pictures_of
from graphc.debug.kernel_graph import KernelGraph
from graphc.debug.memory import memory_data
from graphc.debug.picture import Diagram, to_svg
from graphc.debug.program_graph import ProgramGraph
from graphc.graph.graph import Graph
from graphc.graph.sizes import Atom, Size, as_symbol
from graphc.passes.plan.text import PlanPrinter
from graphc.passes.program.extract import Inputs
from graphc.runtime.loops.text import function_text
from graphc.runtime.stages import Lowered

if TYPE_CHECKING:
    from graphc.debug.compilation import Compilation

_LLVM_FUNCTION = re.compile(r"^define [^@\n]*@(\w+)\(.*\n(?:.*\n)*?}$", re.MULTILINE)
_PTX_FUNCTION = re.compile(r"^(?:\.visible )?\.(?:entry|func) .*?(\w+)\(\n(?:.*\n)*?}$", re.MULTILINE)
_ASSEMBLY_FUNCTION = re.compile(r"^(\w+):\n(?:.*\n)*?(?=\.Lfunc_end)", re.MULTILINE)
_SCRIPTS = ("text", "memory", "details", "graphs", "main")


def page(
    compilation: Compilation,
    graphs: Mapping[str, Graph],
    lowered: Lowered,
    printer: PlanPrinter,
    sizes: Mapping[Atom, int],
) -> str:
    source, kernels = graphs["source"], dict(zip(lowered.generated.functions, compilation.kernels, strict=True))
    drawn = ProgramGraph(source, True, _unified(source, graphs["infer_shapes"]))
    fused = KernelGraph(source, drawn, lowered.plan, kernels, printer)
    places = {place: k for k, place in enumerate(dict.fromkeys(op.location[:2] for op in drawn.numbers))}
    titles = {box.key: box.title for box in drawn.diagram.walk()}
    unplaced = fates(graphs, {position for found in fused.positions.values() for position in found})
    statements = functools.cache(_statements)
    data: dict[str, Any] = {
        "graphs": {"fused": _folded(fused.diagram), "program": _folded(drawn.diagram)},
        "lines": [
            {"file": file, "line": line, "text": _statement(file, line, statements(file) if line else [])}
            for file, line in places
        ],
        "ops": [
            {
                "name": titles[str(k)],
                "type": drawn.types(op.results),
                "line": places[op.location[:2]],
                "scope": op.location.scope,
                "names": [value.name for value in op.results if value.name and not value.name.isdigit()],
                "fate": unplaced.get(k),
            }
            for op, k in drawn.numbers.items()
        ],
        "steps": {key: {"ops": list(found.items())} for key, found in fused.positions.items()},
        "kernelCount": len(kernels),
        "functions": _functions(compilation, lowered),
        "stages": _stages(compilation, graphs),
        "memory": memory_data(lowered.memory, fused.step_of, printer.buffer, sizes),
    }
    for key, step in fused.step_of.items():
        own = kernels[step]._asdict() if step in kernels else {"plan": "\n".join(printer.steps([step], ""))}
        data["steps"][key] = own | data["steps"][key]
    folder = resources.files(__package__)
    parts = {suffix: (folder / f"viewer.{suffix}").read_text("utf-8") for suffix in ("html", "css")}
    parts["js"] = "\n".join((folder / f"viewer.{name}.js").read_text("utf-8") for name in _SCRIPTS)
    parts["data"] = json.dumps(data).replace("<", "\\u003c")  # So that no name can end the script element.
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], parts["html"])


def _unified(source: Graph, inferred: Graph) -> dict[Atom, Size]:
    """What the feeds' sizes are called once those that must be equal are one."""
    declared = dict(Inputs.of(source).feeds)
    pairs = (zip(declared[name].shape, type.shape, strict=True) for name, type in Inputs.of(inferred).feeds)
    return {symbol: now for then, now in itertools.chain(*pairs) if (symbol := as_symbol(then)) and now != then}


def _folded(diagram: Diagram) -> dict[str, Any]:
    pictures = pictures_of(diagram)
    boxes: dict[str, dict[str, Any]] = {
        box.key: {"title": box.title, "note": box.note, "picture": key, "from": []}
        for key, picture in pictures.items()
        for box in picture.diagram.walk()
        if box.key not in pictures
    }
    for level in [diagram, *(region for box in diagram.walk() for _, region in box.regions)]:
        for source, target in level.edges:
            boxes[level.boxes[target].key]["from"].append(level.boxes[source].key)
    drawn = {
        key: {"scope": scope, "parent": parent, "svg": to_svg(own)} for key, (scope, parent, own) in pictures.items()
    }
    return {"pictures": drawn, "boxes": [boxes[box.key] | {"key": box.key} for box in diagram.walk()]}


def _statements(file: str) -> list[tuple[int, int]]:
    """The first and last line of each statement. Of one that has a body, only the heading counts."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):  # IR text, or a file that has changed since.
        return []
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    return [(s.lineno, s.body[0].lineno - 1 if hasattr(s, "body") else s.end_lineno or s.lineno) for s in statements]


def _statement(file: str, line: int, statements: list[tuple[int, int]]) -> str:
    first, last = max((span for span in statements if span[0] <= line <= span[1]), default=(line, line))
    return textwrap.dedent("".join(linecache.getlines(file)[first - 1 : last])).rstrip() if line else ""


def _functions(compilation: Compilation, lowered: Lowered) -> dict[str, Any]:
    """Those of the kernels, and all that these call."""
    llvm, assembly = (
        {match[1]: match[0] for match in pattern.finditer(text)}
        for pattern, text in ((_LLVM_FUNCTION, compilation.llvm), (_ASSEMBLY_FUNCTION, compilation.assembly))
    )
    ptx, host = {match[1]: match[0] for match in _PTX_FUNCTION.finditer(compilation.ptx)}, lowered.generated.module
    built = host.functions | (host.device.functions if host.device else {})
    functions, pending = {}, list(lowered.generated.functions.values())
    for name in pending:
        if name not in functions:
            calls = built[name].launches + [
                callee for callee in dict.fromkeys(re.findall(r"call [^@\n]*@(\w+)", llvm[name])) if callee in llvm
            ]
            loops = function_text(built[name])
            code = ptx.get(name) or assembly.get(name, "")
            functions[name] = {"Loop IR": loops, "LLVM": llvm[name], "Assembly": code, "calls": calls}
            pending += calls
    return functions


def _stages(compilation: Compilation, graphs: Mapping[str, Graph]) -> list[dict[str, Any]]:
    texts, times = compilation.stages, compilation.pass_times
    stages: list[dict[str, Any]] = [{"name": "source", "text": texts["source"], "seconds": None}]
    for before, name in itertools.pairwise(texts):
        is_same = texts[before] == texts[name]
        stages.append({"name": name, "text": None if is_same else texts[name], "seconds": times[name]})
        if is_same:
            stages[-1]["diff"] = []
        elif name in graphs:
            stages[-1]["diff"] = graph_diff(graphs[before], graphs[name])
        elif before not in graphs and name != "loop_ir":
            stages[-1]["diff"] = plan_diff(texts[before], texts[name])
    return stages
