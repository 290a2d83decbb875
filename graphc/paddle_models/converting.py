"""Walking a graph node by node, recording what each converter does."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from graphc.files.disk import FileFormatError
from graphc.graph.errors import GraphcError, Location, UnsupportedError, located
from graphc.paddle_models.nodes import Body, Name, Node, names_in
from graphc.paddle_models.operators import CONVERTERS, control
from graphc.paddle_models.operators.registry import IMPURE, SETTINGS, TRAINS, has_no_effect, keywords_of
from graphc.paddle_models.values import tensors_in
from graphc.tracing.bind import on_numpy
from graphc.tracing.folding import MAX_FOLDED, folded, is_small_constant
from graphc.tracing.mode import using
from graphc.tracing.tensor import Tensor

_CONTROL: dict[str, Callable[..., list[Any]]] = {"if": control.branch, "while": control.loop}


def lacks(node: Node) -> Iterator[str]:
    """What graphc cannot import of a node, as far as that shows without its operands."""
    if node.op in CONVERTERS:
        for key, value in node.attrs.items():
            if key not in keywords_of(node.op) and not has_no_effect(key, value):
                yield f"{node.op} with {key}" + ("" if any(names_in(value)) else f"={value!r:.60}")
    elif node.op not in _CONTROL:
        yield node.op


@dataclass(frozen=True)
class _Absent:
    """An output that only Paddle's own gradients need, such as the mask of a dropout."""

    op: str


@dataclass(frozen=True)
class Namespace:
    """The variables that a block sees. What it assigns goes into the first map."""

    values: ChainMap[Name, Any]
    constants: Mapping[Name, Tensor]  # The weights that nothing assigns to.
    path: str
    location: Location
    training: bool

    def read(self, item: Any) -> Any:
        if isinstance(item, list):
            return [self.read(part) for part in item]
        if not isinstance(item, Name):
            return item
        if item not in self.values:
            raise FileFormatError(f"cannot load {self.path}: it uses {item!r} before anything defines it")
        value = self.values[item]
        if isinstance(value, _Absent):
            raise located(UnsupportedError, f"graphc does not compute {item!r}, a further output of {value.op}")
        return value

    def run(self, body: Body) -> None:
        for node in body.nodes:
            what = f"Paddle's {node.op} that gives {next(names_in(node.outputs), 'no output')}"
            try:
                with using(location=self.location._replace(call=what, scope=self._scope_of(node))):
                    self._run_control(node) if node.op in _CONTROL else self._assign(node, self._convert(node))
            except FileFormatError:
                raise
            except GraphcError as error:
                raise type(error)(f"{what}: {str(error).removeprefix(f'{self.location.call}: ')}") from None
            except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
                cause = f"the operands and attributes of {what} do not fit together: {error}"
                raise FileFormatError(f"cannot load {self.path}: {cause}") from error

    def _scope_of(self, node: Node) -> str:
        """The Layers that made the op, for dumps and profiles."""
        path = node.attrs.get("struct_name") or node.attrs.get("op_namescope") or ""
        return "/".join(filter(None, [self.location.scope, *str(path).split("/")]))

    def _assign(self, node: Node, results: Sequence[Any]) -> None:
        for output, result in zip(node.outputs, results, strict=False):
            if isinstance(output, list):
                self.values.update(zip(output, result, strict=True))
            elif output is not None:
                self.values[output] = result
        self.values.update({name: _Absent(node.op) for name in names_in(node.outputs) if name not in self.values})

    def _operand(self, item: Any, is_setting: bool) -> Any:
        is_constant = is_setting and isinstance(item, Name) and item in self.constants
        return self.constants[item] if is_constant else self.read(item)

    def _convert(self, node: Node) -> Sequence[Any]:
        inputs = [self._operand(item, k in SETTINGS.get(node.op, ())) for k, item in enumerate(node.inputs)]
        attrs = {key: self.read(value) for key, value in node.attrs.items() if key in keywords_of(node.op)}
        if self.training and node.op in TRAINS:
            attrs["is_test"] = False

        def convert() -> Sequence[Any]:
            results = CONVERTERS[node.op](*inputs, **attrs)
            return results if isinstance(results, tuple) else (results,)

        # Recording comes first, since it tells how large the results are without allocating them.
        results = convert()
        computed = [x for x in tensors_in(results) if not x.is_eager]
        is_small = all(isinstance(x.count, int) and x.count <= MAX_FOLDED for x in computed)
        operands = tensors_in([*inputs, *attrs.values()])
        if computed and is_small and node.op not in IMPURE and all(map(is_small_constant, operands)):
            # A node that fails may lie in a branch that is never taken, so its error waits until it runs.
            with on_numpy(), suppress(GraphcError):
                return convert()
        return [folded(x) if isinstance(x, Tensor) else x for x in results]

    def _run_control(self, node: Node) -> None:
        """The outer variables that the blocks assign to become further operands and results."""
        assigned = dict.fromkeys(name for block in node.blocks for name in block.assigned())
        carried = [name for name in assigned if name in self.values and name not in node.outputs]
        blocks = [functools.partial(self._call, block, carried) for block in node.blocks]
        results = _CONTROL[node.op](*blocks, *map(self._known, [*node.inputs, *carried]))
        self.values.update(zip([*node.outputs, *carried], results, strict=True))

    def _call(self, block: Body, carried: Sequence[Name], *arguments: Any) -> list[Any]:
        given = dict(zip([*block.params, *carried], arguments, strict=True))
        inner = replace(self, values=self.values.new_child(given))
        inner.run(block)
        return [inner._known(name) for name in [*block.results, *carried]]

    def _known(self, name: Any) -> Any:
        """None for a variable that has no value yet."""
        value = self.values.get(name)
        return None if isinstance(value, _Absent) else value
