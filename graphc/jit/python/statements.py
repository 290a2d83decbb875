"""Rewriting a function so that each branch and each loop's body is a closure, which can be traced any number of times.

A closure returns a signal in place of a jump, and the statements after one that may jump are a closure too. A
generator keeps its own statements, since a `yield` cannot move.
"""

from __future__ import annotations

import ast
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from graphc.jit.python.expressions import OPERATORS, Expressions, helper, later, no_parameters, pattern
from graphc.jit.python.source import Definition

GO_ON, CONTINUE, BREAK, RETURN = range(4)
RESULT = "<result>"
_SIGNALS: dict[type, int] = {ast.Continue: CONTINUE, ast.Break: BREAK, ast.Return: RETURN}
_NUMBERS = itertools.count()


def _in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Without what lies in nested functions, and without the targets of comprehensions."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from _in_scope([node.iter, *node.ifs])
        elif not isinstance(node, ast.FunctionDef | ast.Lambda):
            yield from _in_scope(ast.iter_child_nodes(node))


def _bound_names(statements: Sequence[ast.stmt]) -> set[str]:
    names = set()
    for node in _in_scope(statements):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.FunctionDef | ast.ExceptHandler) and node.name:
            names.add(node.name)
    return names


def _jumps(nodes: Iterable[ast.AST]) -> set[int]:
    """The signals with which these statements may be left."""
    found: set[int] = set()
    for node in nodes:
        if type(node) in _SIGNALS:
            found.add(_SIGNALS[type(node)])
        elif isinstance(node, ast.For | ast.While):
            found |= _jumps(node.body) & {RETURN} | _jumps(node.orelse)
        elif not isinstance(node, ast.FunctionDef | ast.expr):
            found |= _jumps(ast.iter_child_nodes(node))
    return found


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _cells(names: Iterable[str]) -> ast.expr:
    """A lambda whose closure has the cells of these variables."""
    return later(ast.Tuple([_name(name) for name in sorted(names)], ast.Load()))


def _define(name: str, parameters: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    node: Any = ast.parse("def f(): pass").body[0]
    node.name, node.args, node.body = name, parameters, body
    del node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
    return node  # type: ignore[no-any-return]


def rewritten(node: Definition) -> ast.FunctionDef:
    """Raises `SyntaxError` for what has no converted form."""
    if isinstance(node, ast.Lambda):
        node = ast.copy_location(_define("f", node.args, [ast.copy_location(ast.Return(node.body), node.body)]), node)
    result = ast.fix_missing_locations(_Function(node).definition(Expressions()))
    for part in ast.walk(result):
        if isinstance(part, ast.Attribute):  # Python puts a method's call on the last line of the attribute.
            part.end_lineno, part.end_col_offset = part.lineno, part.col_offset
    return result


class _Function(Expressions):
    def __init__(self, node: ast.FunctionDef) -> None:
        super().__init__()
        self._node, own = node, list(_in_scope(node.body))
        self.global_names = {name for part in own if isinstance(part, ast.Global) for name in part.names}
        self.first_parameter = next((part.arg for part in node.args.posonlyargs + node.args.args), None)
        self._nonlocal_names = {name for part in own if isinstance(part, ast.Nonlocal) for name in part.names}
        self._names = _bound_names(node.body) - self.global_names | {RESULT}
        self._keeps_statements = any(isinstance(part, ast.Yield | ast.YieldFrom) for part in own) or not any(
            isinstance(part, ast.If | ast.For | ast.While | ast.Assert) for part in own
        )
        self._own_calls = {part for part in own if isinstance(part, ast.Call)}
        parameters = [part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)]
        mentioned = sorted((part.lineno, part.col_offset, part.id) for part in own if isinstance(part, ast.Name))
        self._in_order = tuple(dict.fromkeys([*parameters, *(name for *_, name in mentioned), *sorted(self._names)]))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if isinstance(node.func, ast.Name) and node.func.id == "locals" and not node.args and node in self._own_calls:
            names = tuple(name for name in self._in_order if name != RESULT)
            return helper("variables", self.visit(node.func), names, _cells(names))
        return super().visit_Call(node)

    def definition(self, outer: Expressions) -> ast.FunctionDef:
        node, local_names = self._node, self._names - self._nonlocal_names
        body: list[ast.stmt] = [ast.Nonlocal(sorted(self._nonlocal_names))] if self._nonlocal_names else []
        # An annotation makes a name local without binding it.
        body += [ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(0), None, 1) for name in sorted(local_names)]
        keywords = node.args.kwarg and _name(node.args.kwarg.arg)
        body.append(ast.Expr(helper("entered", _cells(local_names), _cells(self._nonlocal_names), keywords)))
        if self._keeps_statements:
            body += self._block(node.body)
        else:
            whole = self._closure(body, [*node.body, ast.copy_location(ast.Return(), node.body[-1])])
            body += [ast.Expr(ast.Call(whole, [], [])), ast.Return(helper("returned", _name(RESULT)))]
        result = ast.copy_location(_define(node.name, outer.visit(node.args), body), node)
        result.decorator_list = [helper("decorator", outer.visit(decorator)) for decorator in node.decorator_list]
        return result

    def _closure(
        self, into: list[ast.stmt], statements: Sequence[ast.stmt], target: ast.expr | None = None
    ) -> ast.Name:
        """Append a function that runs these statements, after assigning its parameter to `target`."""
        if target is not None:
            statements = [ast.copy_location(ast.Assign([target], _name("<item>")), target), *statements]
        parameters = no_parameters(*["<item>"] * (target is not None))
        return self._enclosed(into, self._block(statements), parameters)

    def _enclosed(self, into: list[ast.stmt], body: list[ast.stmt], parameters: ast.arguments) -> ast.Name:
        name = f"<block {next(_NUMBERS)}>"
        into.append(
            _define(name, parameters, [ast.Nonlocal(sorted(self._names)), *body, ast.Return(ast.Constant(GO_ON))])
        )
        return _name(name)

    def _block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        block: list[ast.stmt] = []
        for position, node in enumerate(statements):
            start, jumps = len(block), not self._keeps_statements and bool(_jumps([node]))
            signal = None if self._keeps_statements else self._signal(node, block, jumps)
            if signal is None:
                found = self.visit(node)
                block += found if isinstance(found, list) else [found]
            elif not jumps:
                block.append(ast.Expr(signal))
            elif type(node) in _SIGNALS or _never_ends(node) or position + 1 == len(statements):
                block.append(ast.Return(helper("endless", signal) if _never_ends(node) else signal))
            else:
                block.append(ast.Return(helper("then", signal, self._closure(block, statements[position + 1 :]))))
            for added in block[start:]:
                ast.copy_location(added, node)
            if jumps:
                break
        return block

    def _signal(self, node: ast.stmt, block: list[ast.stmt], jumps: bool) -> ast.expr | None:
        """What runs the statement and gives its signal, or None if it stays a statement."""
        if isinstance(node, ast.Return):
            block.append(ast.Assign([ast.Name(RESULT, ast.Store())], self.visit(node.value or ast.Constant(None))))
        if type(node) in _SIGNALS:
            return ast.Constant(_SIGNALS[type(node)])
        if isinstance(node, ast.Assert) and not sys.flags.optimize:
            node = _as_if(node)
        if isinstance(node, ast.If):
            return helper(
                "branch", self.test(node.test), self._closure(block, node.body), self._closure(block, node.orelse)
            )
        if isinstance(node, ast.While | ast.For):
            signals, otherwise = tuple(_jumps(node.body)), self._closure(block, node.orelse) if node.orelse else None
            if isinstance(node, ast.For):
                body = self._closure(block, node.body, node.target)
                return helper("for_loop", self.visit(node.iter), body, otherwise, signals)
            test = self._enclosed(
                block, [ast.copy_location(ast.Return(self.test(node.test)), node.test)], no_parameters()
            )
            return helper("while_loop", test, self._closure(block, node.body), otherwise, signals)
        if not jumps:
            return None
        if isinstance(node, ast.Try) and (_jumps(node.finalbody) or (node.orelse and _jumps(node.body))):
            raise SyntaxError("a jump out of a `finally`, or out of a `try` that has an `else`")
        return ast.Call(self._enclosed(block, [self.visit(node)], no_parameters()), [], [])

    def visit_If(self, node: ast.If) -> ast.stmt:
        return ast.If(self.test(node.test), self._block(node.body), self._block(node.orelse))

    def visit_While(self, node: ast.While) -> ast.stmt:
        return ast.While(self.test(node.test), self._block(node.body), self._block(node.orelse))

    def visit_For(self, node: ast.For) -> ast.stmt:
        items = helper("iterate", self.visit(node.iter), pattern(node.target))
        return ast.For(self.visit(node.target), items, self._block(node.body), self._block(node.orelse))

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        return ast.Pass() if sys.flags.optimize else self.visit_If(_as_if(node))

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        return ast.Raise(node.exc and helper("raised", self.visit(node.exc)), node.cause and self.visit(node.cause))

    def visit_With(self, node: ast.With) -> ast.stmt:
        items = [
            ast.withitem(
                helper("Managed", self.visit(item.context_expr), item.optional_vars and pattern(item.optional_vars)),
                item.optional_vars and self.visit(item.optional_vars),
            )
            for item in node.items
        ]
        return ast.With(items, self._block(node.body))

    def visit_Try(self, node: ast.Try) -> ast.stmt:
        for handler in node.handlers:
            handler.type, handler.body = handler.type and self.visit(handler.type), self._block(handler.body)
            handler.body.insert(0, ast.Expr(helper("caught")))
        return ast.Try(self._block(node.body), node.handlers, self._block(node.orelse), self._block(node.finalbody))

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        value, shape = self.visit(node.value), next(filter(None, map(pattern, node.targets)), None)
        if shape is not None:
            value = helper("unpacked" if len(node.targets) == 1 else "plainly", value, shape)
        return ast.Assign([self.visit(target) for target in node.targets], value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        return ast.Assign([self.visit(node.target)], self.visit(node.value)) if node.value else ast.Pass()

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        target, name, value = self.visit(node.target), OPERATORS[type(node.op)], self.visit(node.value)
        if isinstance(target, ast.Name):
            return ast.Assign([target], helper("in_place", name, helper("resolved", _name(target.id)), value))
        return ast.Expr(helper("updated", helper("place", target.value, target.slice), name, value))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        module, package = "." * node.level + (node.module or ""), _name("__package__") if node.level else None
        targets = [self.visit(ast.Name(alias.asname or alias.name, ast.Store())) for alias in node.names]
        values = [helper("imported", module, package, alias.name) for alias in node.names]
        return [ast.Assign([target], value) for target, value in zip(targets, values, strict=True)]

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        if node.name in self.global_names:
            raise SyntaxError("a definition of a global function")
        return _Function(node).definition(self)

    def visit_Global(self, node: ast.stmt) -> ast.stmt:
        return ast.Pass()

    visit_Nonlocal = visit_Global


def _as_if(node: ast.Assert) -> ast.If:
    error = ast.Call(_name("AssertionError"), [node.msg] if node.msg else [], [])
    branch = ast.If(node.test, [ast.Pass()], [ast.Raise(error)])
    return ast.fix_missing_locations(ast.copy_location(branch, node))


def _never_ends(node: ast.stmt) -> bool:
    """`while True` without a `break`, which only a `return` leaves."""
    is_always = isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and bool(node.test.value)
    return is_always and BREAK not in _jumps(getattr(node, "body", ()))
