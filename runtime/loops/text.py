"""The loop IR as text, for dumps."""

from __future__ import annotations

from collections.abc import Iterator

from graphc.runtime.loops.lir import Function, Instruction, Module

# fmt: off
_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^", "shl": "<<",
    "shr": ">>", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "offset": "+",
}
# fmt: on


def module_text(module: Module) -> str:
    return "\n\n".join(map(function_text, module.functions.values())) + "\n"


def function_text(function: Function) -> str:
    params = ", ".join(f"{param}: {param.type}" for param in function.params)
    heading = f"function {function.name}({params}){f' -> {function.returns}' if function.returns else ''}:"
    return "\n".join([heading, *_lines(function.stack + function.body, "  ")])


def _lines(body: list[Instruction], indent: str) -> Iterator[str]:
    for op, result, args, detail, bodies in body:
        if op == "for":
            yield f"{indent}for {result} in range({', '.join(map(repr, args))}):"
        elif bodies:
            yield f"{indent}{op}{''.join(f' {arg}' for arg in args)}:"
        else:
            target = "" if result is None else f"{result}: {result.type} = "
            if op in _INFIX:
                yield f"{indent}{target}{args[0]} {_INFIX[op]} {args[1]}"
            else:
                operands = ", ".join(f"{arg}" if arg.literal is None else f"{arg}:{arg.type}" for arg in args)
                yield f"{indent}{target}{op}{'' if detail is None else f' {detail}'}({operands})"
        for position, inner in enumerate(bodies):
            if position and inner:
                yield f"{indent}else:"
            yield from _lines(inner, indent + "  ")
