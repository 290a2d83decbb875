"""The syntax tree of a function, proven to be that of the code which the function runs."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import inspect
import linecache
import sys
from collections.abc import Container, Iterator
from types import CodeType, FunctionType
from typing import Any, TypeAlias

Definition: TypeAlias = "ast.FunctionDef | ast.Lambda"

_DECISIVE = ("JUMP", "POP_JUMP", "UNARY_", "BINARY_", "COMPARE_OP", "IS_OP", "CONTAINS_OP", "RAISE_", "BUILD_")
_PLACED = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_GLOBAL", "STORE_")


def definition_of(function: FunctionType) -> Definition | None:
    """A copy, with private names mangled. None if there is no source, or if the file has changed since it was run."""
    code = function.__code__
    for node, owner in _definitions(_text_of(function)).get((code.co_name, code.co_firstlineno), ()):
        node = _Mangler(owner).visit(copy.deepcopy(node))
        # pytest rewrites the `assert` statements of a test's file.
        is_rewritten = "@pytest_ar" in function.__globals__
        asserts = [found for found in ast.walk(node) if is_rewritten and isinstance(found, ast.Assert)]
        skipped = {line for found in asserts for line in range(found.lineno, (found.end_lineno or 0) + 1)}
        if set(_traits(compiled(node, code), skipped)) == set(_traits(code, skipped)):
            return node  # type: ignore[no-any-return]
    return None


def compiled(node: Definition, like: CodeType) -> CodeType:
    """The definition's code, with the name, the file and the free variables of `like`."""
    node = copy.copy(node)
    node.args = copy.copy(node.args)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list = "<converted>", []  # Under its own name, a recursive call would be a closure.
    module: Any = ast.parse(f"def outer({', '.join(like.co_freevars)}): pass")
    module.body[0].body = [node if isinstance(node, ast.FunctionDef) else ast.copy_location(ast.Expr(node), node)]
    flags = like.co_flags & __future__.annotations.compiler_flag
    (outer,) = _inner_code(compile(module, like.co_filename, "exec", flags, dont_inherit=True))
    code = next(code for code in _inner_code(outer) if code.co_name in ("<converted>", "<lambda>"))
    return code.replace(co_name=like.co_name, co_qualname=like.co_qualname)


def _inner_code(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _text_of(function: FunctionType) -> str:
    file = function.__code__.co_filename
    if file == "<string>" and "-c" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-c") + 1]
    linecache.checkcache(file)
    try:
        return "".join(linecache.getlines(file, function.__globals__) or inspect.findsource(function.__code__)[0])
    except OSError:
        return ""


@functools.lru_cache(maxsize=32)
def _definitions(text: str) -> dict[tuple[str, int], list[tuple[Definition, str]]]:
    """By name and first line, each with the name of the class that it is in."""
    found: dict[tuple[str, int], list[tuple[Definition, str]]] = {}
    try:
        pending: list[tuple[ast.AST, str]] = [(ast.parse(text), "")]
    except SyntaxError:
        return found
    for node, owner in pending:
        if isinstance(node, ast.FunctionDef):
            line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            found.setdefault((node.name, line), []).append((node, owner))
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append((node, owner))
        pending += [
            (child, node.name if isinstance(node, ast.ClassDef) else owner) for child in ast.iter_child_nodes(node)
        ]
    return found


def _traits(code: CodeType, skipped: Container[int]) -> Iterator[object]:
    """What an edit would change. The bytes themselves also depend on what else the file has."""
    for instruction in dis.get_instructions(code):
        name, value, place = instruction.opname, instruction.argval, instruction.positions
        if isinstance(value, CodeType):
            yield from _traits(value, skipped)
        elif place is None or place.lineno is None or place.lineno in skipped:
            continue
        elif name.startswith(_DECISIVE):
            yield place.lineno, name, None if "JUMP" in name else instruction.argrepr
        elif name.startswith(_PLACED) and value is not None and not isinstance(value, tuple):
            yield place.lineno, place.col_offset, value if isinstance(value, frozenset) else repr(value)
        elif (
            instruction.opcode in dis.hasname
            or instruction.opcode in dis.hasconst
            or "FAST" in name
            or "_DEREF" in name
        ):
            yield from (
                (place.lineno, repr(part))
                for part in (value if isinstance(value, tuple) else [value])
                if part is not None
            )


class _Mangler(ast.NodeTransformer):
    """Inside a class, Python reads `__name` as `_Class__name`."""

    def __init__(self, owner: str) -> None:
        self._prefix = f"_{owner.lstrip('_')}" if owner.strip("_") else ""

    def _mangled(self, name: str) -> str:
        return self._prefix + name if name.startswith("__") and not name.endswith("__") else name

    def generic_visit(self, node: ast.AST) -> ast.AST:
        field = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg", ast.FunctionDef: "name"}.get(type(node))
        if field is not None:
            setattr(node, field, self._mangled(getattr(node, field)))
        return super().generic_visit(node)
