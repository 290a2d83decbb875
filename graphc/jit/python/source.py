"""The syntax tree of a function, proven to be that of the code which the function runs."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import inspect
import itertools
import linecache
import re
import sys
from collections.abc import Container, Iterator
from types import CodeType, FunctionType
from typing import Any, TypeAlias

Definition: TypeAlias = "ast.FunctionDef | ast.Lambda"

_DECISIVE = ("UNARY_", "BINARY_", "COMPARE_OP", "IS_OP", "CONTAINS_OP", "RAISE_", "BUILD_")
_NAMING = re.compile("FAST|_DEREF|SMALL_INT")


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
        vars(node)["type_params"] = []  # Those of `def f[T]` are among the free variables already.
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
    """What an edit would change, or another lambda of the line. The bytes also depend on what else the file has."""
    stars = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    named = code.co_argcount + code.co_kwonlyargcount
    yield code.co_posonlyargcount, code.co_argcount, stars, code.co_varnames[: named + stars.bit_count()]
    tuples = itertools.count()
    for instruction in dis.get_instructions(code):
        name, place, is_constant = instruction.opname, instruction.positions, instruction.opcode in dis.hasconst
        value = code.co_consts[instruction.arg or 0] if is_constant else instruction.argval
        if isinstance(value, CodeType):
            yield from _traits(value, skipped)
        elif place is None or place.lineno is None or place.lineno in skipped:
            continue
        elif "JUMP" in name:
            yield place.lineno, name
        elif is_constant and isinstance(value, tuple):  # The place of a call's keywords depends on the file's imports.
            yield next(tuples), repr(value)
        elif name.startswith(_DECISIVE):
            yield place.end_lineno, place.end_col_offset, name, instruction.argrepr
        elif value is not None and (is_constant or instruction.opcode in dis.hasname or _NAMING.search(name)):
            yield place.end_lineno, place.end_col_offset, value if isinstance(value, frozenset) else repr(value)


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
