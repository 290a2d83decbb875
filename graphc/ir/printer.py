"""IR text: one line per op."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.ir.dtypes import DType
from graphc.ir.graph import Block, Value
from graphc.ir.types import TensorType

if TYPE_CHECKING:
    from graphc.ir.program import Program


def print_program(program: Program) -> str:
    program.name_values()
    lines = ["program:", *_block(program.block, 1)]
    lines += [f"  update {name!r} = {_operand(value)}" for name, value in program.updates.items()]
    return "\n".join(lines)


def _block(block: Block, depth: int) -> list[str]:
    lines, indent = [], "  " * depth
    for op in block.ops:
        arguments = [*map(_operand, op.inputs), *(f"{key}={_attribute(item)}" for key, item in op.attrs.items())]
        results = ", ".join(map(repr, op.results)) + " = " * bool(op.results)
        lines.append(f"{indent}{results}{op.kind}({', '.join(arguments)})")
        for inner in op.blocks:
            lines += [f"{indent}  block({', '.join(map(repr, inner.params))}):", *_block(inner, depth + 2)]
    return [*lines, f"{indent}return {', '.join(map(_operand, block.results))}"]


def _operand(value: Value) -> str:
    return f"%{value.name}" if value.array is None else f"{value.array}:{value.type.dtype.short}"


def _attribute(item: Any) -> str:
    if isinstance(item, tuple) and not isinstance(item, TensorType):
        return f"[{','.join(map(_attribute, item))}]"
    if isinstance(item, np.ndarray):
        return str(item.tolist()) if item.size <= 8 else "..."
    return item.short if isinstance(item, DType) else repr(item)
