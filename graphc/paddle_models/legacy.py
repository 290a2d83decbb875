"""The `.pdmodel` of Paddle 1 and 2: a protocol buffer of blocks, whose ops read and assign named variables."""

from __future__ import annotations

from typing import Any

from graphc.graph.nodes import MAX_NESTING
from graphc.paddle_models.legacy_ops import Slots, translated
from graphc.paddle_models.nodes import ASSERTED, Body, Declared, Name, Node, Source, names_in
from graphc.paddle_models.wire import Message, described

_TENSOR, _TENSOR_ARRAY = 7, 13
# fmt: off
_MAY_GIVE_SCALARS = {
    "all", "all_finite", "allclose", "amax", "amin", "any", "any_inf", "any_nan", "argmax", "argmin", "det", "dist",
    "dot", "einsum", "equal_all", "frobenius_norm", "gather_nd", "is_empty", "kthvalue", "logsumexp", "matmul", "max",
    "mean", "mean_all", "min", "mode", "numel", "p_norm", "prod", "slice", "squeeze", "strided_slice", "sum", "trace",
    "unbind", "unstack",
}
# fmt: on


def read_legacy(data: bytes) -> Source:
    reader = _Reader(Message(data).messages(1))
    body = reader.body(0, 0)
    feeds = {name: reader.declared(name) for _, name in sorted(reader.feeds)}
    # Paddle saves every tensor that persists, whether or not an op reads it.
    persistent = [name for name, variable in reader.tensors.items() if variable.integer(3) and name not in feeds]
    fetches = [(str(name), name) for _, name in sorted(reader.fetches)]
    return Source(body, feeds, {name: reader.declared(name) for name in persistent}, fetches)


class _Reader:
    def __init__(self, blocks: list[Message]) -> None:
        self.unread = dict(enumerate(blocks))
        self.feeds, self.fetches = list[tuple[int, Name]](), list[tuple[int, Name]]()
        self.tensors: dict[Name, Message] = {}

    def declared(self, name: Name) -> Declared:
        if name not in self.tensors:
            raise ValueError(f"its input {name!r} is not a dense tensor")
        variable = self.tensors[name]
        dtype, shape = described(_description(variable))
        # Before 2.2 the file did not say which variables are parameters.
        return Declared(dtype, shape, bool(variable.integer(5, dtype.is_float)), bool(variable.integer(6)))

    def body(self, index: int, depth: int) -> Body:
        if index not in self.unread:
            raise ValueError(f"it is truncated or damaged: its block {index} is missing, or is used twice")
        if depth > MAX_NESTING:
            raise ValueError(f"its control flow is nested more than {MAX_NESTING} deep")
        block, nodes = self.unread.pop(index), []
        for variable in block.messages(3):
            name, type = Name(variable.text(1)), variable.message(2).integer(1)
            if type == _TENSOR:
                self.tensors.setdefault(name, variable)
            elif type == _TENSOR_ARRAY:
                nodes.append(Node("create_array", [], [name]))
        for op in block.messages(4):
            kind, inputs, outputs = op.text(3), _slots(op, 1), _slots(op, 2)
            attrs = {attribute.text(1): _attribute(attribute) for attribute in op.messages(4)}
            if kind == "feed":
                self.feeds.append((attrs["col"], outputs["Out"][0]))
            elif kind == "fetch":
                self.fetches.append((attrs["col"], inputs["X"][0]))
            elif kind == "assert":
                nodes.append(Node(kind, [ASSERTED, *inputs["Cond"]], [ASSERTED]))
            elif kind == "while":
                carried = outputs.get("Out", [])
                state = [*inputs["Condition"], *carried]
                body = self.body(attrs["sub_block"], depth + 1)._replace(params=carried, results=state)
                nodes.append(Node("while", state, carried, blocks=[body]))
            elif kind in ("conditional_block", "conditional_block_infer") and attrs["is_scalar_condition"]:
                results = outputs.get("Out", [])
                body = self.body(attrs["sub_block"], depth + 1)._replace(results=results)
                nodes.append(Node("if", inputs["Cond"], results, blocks=[body, Body([], results=results)]))
            else:
                nodes.append(translated(kind, inputs, outputs, attrs))
                nodes += [Node("at_least_1d", [name], [name]) for name in self.single_elements(nodes[-1])]
        return Body(nodes)

    def single_elements(self, node: Node) -> list[Name]:
        """The results that have the shape [1]. Before Paddle 2.5, so had those that now have no axis."""
        names = [name for name in names_in(node.outputs) if name in self.tensors and node.op in _MAY_GIVE_SCALARS]
        return [name for name in names if _description(self.tensors[name]).integers(2) == [1]]


def _description(variable: Message) -> Message:
    return variable.message(2).message(3).message(1)


def _slots(op: Message, field: int) -> Slots:
    return {slot.text(1): list(map(Name, names)) for slot in op.messages(field) if (names := slot.texts(2))}


def _scalar(scalar: Message) -> Any:
    match scalar.integer(1):
        case 1:
            return bool(scalar.integer(2))
        case 2:
            return scalar.integer(3)
        case 3:
            return scalar.floats(4, "d")[-1]
    return complex(*(scalar.message(5).floats(part, "d")[-1] for part in (1, 2)))


# By the number of the attribute's type.
_ATTRIBUTES: tuple[Any, ...] = (
    lambda a: a.integer(3),
    lambda a: a.floats(4, "f")[-1],
    lambda a: a.text(5),
    lambda a: a.integers(6),
    lambda a: a.floats(7, "f"),
    lambda a: a.texts(8),
    lambda a: bool(a.integer(10)),
    lambda a: list(map(bool, a.integers(11))),
    lambda a: a.integer(12),
    lambda a: a.integer(13),
    lambda a: a.integers(14),
    lambda a: a.integers(15),
    lambda a: a.floats(16, "d"),
    lambda a: Name(a.text(17)),
    lambda a: list(map(Name, a.texts(18))),
    lambda a: a.floats(19, "d")[-1],
    lambda a: _scalar(a.message(20)),
    lambda a: list(map(_scalar, a.messages(21))),
)


def _attribute(attribute: Message) -> Any:
    return _ATTRIBUTES[attribute.integer(2)](attribute)
