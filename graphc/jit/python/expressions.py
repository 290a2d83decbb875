"""Rewriting expressions into calls of `graphc.jit.python.syntax`, which see every read, write and call."""

from __future__ import annotations

import ast
from typing import Any

HELPERS = "<syntax>"  # No identifier, so that it meets none of the user's.
GLOBALS = "<globals>"

# fmt: off
OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Div: "truediv", ast.Mod: "mod",
    ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitOr: "or",
    ast.BitXor: "xor", ast.BitAnd: "and", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Eq: "eq",
    ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Is: "is", ast.IsNot: "is not",
    ast.In: "in", ast.NotIn: "not in",
}
# fmt: on


def helper(name: str, *arguments: Any) -> ast.Call:
    nodes = [argument if isinstance(argument, ast.expr) else ast.Constant(argument) for argument in arguments]
    return ast.Call(ast.Attribute(ast.Name(HELPERS, ast.Load()), name, ast.Load()), nodes, [])


def no_parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def later(node: ast.expr) -> ast.Lambda:
    return ast.Lambda(no_parameters(), node)


def _binds_or_yields(node: ast.AST) -> bool:
    """Such an expression cannot move into a lambda."""
    return any(isinstance(part, ast.NamedExpr | ast.Yield | ast.YieldFrom) for part in ast.walk(node))


def pattern(target: ast.expr) -> Any:
    """How a target unpacks: None if it does not, and otherwise its parts' patterns, with "*" for the starred one."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple("*" if isinstance(part, ast.Starred) else pattern(part) for part in target.elts)
    return None


class Expressions(ast.NodeTransformer):
    def __init__(self) -> None:
        self.global_names: set[str] = set()  # Those that the function declares.
        self.first_parameter: str | None = None

    def visit(self, node: ast.AST) -> Any:
        rewritten = super().visit(node)
        if isinstance(rewritten, ast.AST) and rewritten is not node:
            ast.copy_location(rewritten, node)
        return rewritten

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters. Its parts then are bools, which any two branches can share."""
        if isinstance(node, ast.BoolOp) and not _binds_or_yields(node):
            return self._short_circuit(node, [self.test(value) for value in node.values])
        return ast.copy_location(helper("truth", self.visit(node)), node)

    def _short_circuit(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        result = values.pop()
        while values:
            name = "both" if isinstance(node.op, ast.And) else "either"
            result = ast.copy_location(helper(name, values.pop(), later(result)), node)
        return result

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        if _binds_or_yields(node):
            *tested, last = map(self.visit, node.values)
            return ast.BoolOp(node.op, [*(helper("testable", value) for value in tested), last])
        return self._short_circuit(node, [self.visit(value) for value in node.values])

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        stays = _binds_or_yields(node.body) or _binds_or_yields(node.orelse)
        test, sides = self.test(node.test), [self.visit(node.body), self.visit(node.orelse)]
        return ast.IfExp(test, *sides) if stays else helper("branch", test, *map(later, sides))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return helper("negation", self.test(node.operand))
        return helper("unary", OPERATORS[type(node.op)], self.visit(node.operand))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return helper("binary", OPERATORS[type(node.op)], self.visit(node.left), self.visit(node.right))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        names = tuple(OPERATORS[type(op)] for op in node.ops)
        if any(map(_binds_or_yields, node.comparators[1:])):
            raise SyntaxError("an assignment inside a chained comparison")
        left, right, *rest = map(self.visit, [node.left, *node.comparators])
        return helper("compare", names, left, right, *map(later, rest))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.global_names:
            return ast.Subscript(helper("Items", ast.Name(GLOBALS, ast.Load())), ast.Constant(node.id), node.ctx)
        return helper("resolved", node) if isinstance(node.ctx, ast.Load) else node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        if node.target.id in self.global_names:
            raise SyntaxError("an assignment expression to a global")
        return ast.NamedExpr(node.target, self.visit(node.value))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return ast.Subscript(helper("Attributes", self.visit(node.value)), ast.Constant(node.attr), node.ctx)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        return ast.Subscript(helper("Items", self.visit(node.value)), self.visit(node.slice), node.ctx)

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        return helper("span", *(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        value = self.visit(node.value)
        return ast.Starred(helper("iterate", value) if isinstance(node.ctx, ast.Load) else value, node.ctx)

    def visit_keyword(self, node: ast.keyword) -> ast.keyword:
        return ast.keyword(node.arg, self.visit(node.value) if node.arg else helper("mapping", self.visit(node.value)))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args and self.first_parameter:
            node.args = [
                ast.copy_location(ast.Name(name, ast.Load()), node) for name in ("__class__", self.first_parameter)
            ]
        call = helper("call", self.visit(node.func), *map(self.visit, node.args))
        call.keywords = [self.visit(keyword) for keyword in node.keywords]
        return call

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return helper("joined", *map(self.visit, node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        conversion = "" if node.conversion < 0 else chr(node.conversion)
        return helper("formatted", self.visit(node.value), self.visit(node.format_spec or ast.Constant("")), conversion)

    def visit_comprehension(self, node: ast.comprehension) -> ast.comprehension:
        items = helper("iterate", self.visit(node.iter), pattern(node.target))
        return ast.comprehension(self.visit(node.target), items, [self.test(test) for test in node.ifs], 0)

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        return ast.YieldFrom(helper("iterate", self.visit(node.value)))

    def _new(self, node: ast.expr) -> ast.expr:
        return helper("born", self.generic_visit(node))

    visit_GeneratorExp = _new

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        """A function gives the part of the list that comes from some items, so that there can be a loop over them."""
        if _binds_or_yields(node):
            return self._new(node)
        items, node.generators[0].iter = self.visit(node.generators[0].iter), ast.Name("<items>", ast.Load())
        return helper("listed", items, ast.Lambda(no_parameters("<items>"), self._new(node)))

    def visit_List(self, node: ast.List) -> ast.AST:
        return self._new(node) if isinstance(node.ctx, ast.Load) else self.generic_visit(node)

    def visit_Set(self, node: ast.Set) -> ast.expr:
        return helper("new_set", self.generic_visit(ast.List(node.elts, ast.Load())))

    def visit_SetComp(self, node: ast.SetComp) -> ast.expr:
        return helper("new_set", self.generic_visit(ast.ListComp(node.elt, node.generators)))

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        keys = [key and helper("key", self.visit(key)) for key in node.keys]
        values = [
            self.visit(v) if key else helper("mapping", self.visit(v)) for key, v in zip(keys, node.values, strict=True)
        ]
        return helper("born", ast.Dict(keys, values))

    def visit_DictComp(self, node: ast.DictComp) -> ast.expr:
        self.generic_visit(node)
        node.key = helper("key", node.key)
        return helper("born", node)

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def _refuse(self, node: ast.AST) -> None:
        raise SyntaxError(f"Python's {type(node).__name__}")

    visit_ClassDef = visit_Match = visit_AsyncFunctionDef = visit_Await = visit_TryStar = visit_TemplateStr = _refuse
