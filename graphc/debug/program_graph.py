"""The diagram of a Program: a box for each op, whose key is its position, and a region for each Block."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphc.debug.picture import Box, Diagram, to_svg
from graphc.graph import primitives as prim
from graphc.graph.graph import Graph
from graphc.graph.nodes import Block, Literal, Op, Value
from graphc.graph.sizes import Atom, Size
from graphc.graph.text.printer import value_names
from graphc.graph.text.syntax import reference
from graphc.tracing.replay import resized

_STYLES = {"data": "input", "state": "variable", "constant": "variable", "pooled": "variable"}
_INFIX = {prim.lt: "<", prim.le: "<=", prim.eq: "==", prim.and_: "and", prim.or_: "or"}


def program_svg(program: Graph) -> str:
    return to_svg(ProgramGraph(program).diagram)


class ProgramGraph:
    def __init__(self, program: Graph, renumber: bool = False, sizes: Mapping[Atom, Size] | None = None) -> None:
        """`sizes` renames symbols."""
        self.names, self.sizes = value_names(program, renumber), dict(sizes or {})
        self.numbers = {op: number for number, op in enumerate(program.block.walk())}
        self.diagram = self._block(program.block, "", 0)

    def types(self, values: Sequence[Value]) -> str:
        return ", ".join(str(resized(value.type, self.sizes)) for value in values)

    def _block(self, block: Block, key: str, carries: int) -> Diagram:
        used = {*block.params[:carries], *block.results, *(value for op in block.ops for value in op.inputs)}
        params = [param for param in block.params if param in used]
        boxes = [Box(f"{key}.{k}", reference(self.names[x]), self.types([x]), "input") for k, x in enumerate(params)]
        places, edges = {param: k for k, param in enumerate(params)}, []
        for op in block.ops:
            edges += [(places[value], len(boxes)) for value in op.inputs if value in places]
            places.update(dict.fromkeys(op.results, len(boxes)))
            boxes.append(self._box(op))
        if key:
            edges += [(places[value], len(boxes)) for value in block.results if value in places]
            edges += [(len(boxes), k) for k in range(carries)]
            boxes.append(Box(f"{key}.r", "next step" if carries else "return", self.types(block.results), "output"))
        return Diagram(boxes, list(dict.fromkeys(edges)))

    def _box(self, op: Op) -> Box:
        title = reference(self.names[op.results[0]]) if op.kind in (prim.data, prim.state) else op.kind.name
        style, key = "control" if op.blocks else _STYLES.get(op.kind.name, "op"), str(self.numbers[op])
        regions = [
            (caption, self._block(block, f"{key}.{k}", carries))
            for k, (block, (caption, carries)) in enumerate(zip(op.blocks, self._captions(op), strict=False))
        ]
        return Box(key, title, self.types(op.results), style, (), regions, op.location.scope)

    def _captions(self, op: Op) -> list[tuple[str, int]]:
        """With the number of carries that each Block steps."""
        if op.kind is prim.cond:
            return [(f"if {self._formula(op.inputs[0])}", 0), ("else", 0)]
        if op.kind is prim.while_:
            return [(f"while {self._formula(op.blocks[0].results[0])}", 0), ("do", len(op.results))]
        if op.kind is prim.scan:
            return [(f"for {resized(op.attrs['length'], self.sizes)} steps", op.attrs["carries"])]
        return [("its derivative", 0)]

    def _formula(self, value: Value, depth: int = 2) -> str:
        op = value.producer
        if isinstance(value, Literal):
            return str(value.array)
        if op is None or not op.inputs or op.blocks or not depth:
            return reference(self.names[value])
        if op.kind in (prim.reshape, prim.identity):
            return self._formula(op.inputs[0], depth)
        operands = [self._formula(operand, depth - 1) for operand in op.inputs]
        if op.kind in _INFIX:
            return f" {_INFIX[op.kind]} ".join(operands)
        return f"{op.location.call or op.kind}({', '.join(operands)})"
