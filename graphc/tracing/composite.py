"""Composites: ops that are one Python function over other ops."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, cast

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import CompilerError
from graphc.graph.graph import Graph
from graphc.graph.nodes import Block, OpKind
from graphc.graph.types import Constraints, TensorType
from graphc.tracing.bind import current_interpreter, read, recording
from graphc.tracing.eager import taped
from graphc.tracing.mode import mode, using
from graphc.tracing.replay import CALLER
from graphc.tracing.tape import TapeEntry
from graphc.tracing.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")
Rule = TypeVar("Rule", bound=Callable[..., Any])

# The derivative of each primitive, and of the composites that bring their own. See `graphc.transforms.derivatives`.
VJP: dict[OpKind, Callable[..., Any]] = {}

_REARRANGING = (prim.identity, prim.cast, prim.reshape, prim.transpose, prim.slice_)
_SCRATCH_PROGRAMS = itertools.count()


class Composite(OpKind, Generic[P, R]):
    """A pure function of tensors (positional) and attributes (keywords) that dumps and saved files show as one op.

    It returns a Tensor, or a tuple of two or more. It must not touch state or capture tensors, and its results' sizes
    must follow from its operands' and its attributes. Its name and attributes are part of the file format.
    """

    def __init__(self, function: Callable[P, R], name: str, is_loss: bool = False) -> None:
        super().__init__(name)
        self.is_loss = is_loss
        self.function = cast(Callable[..., Any], function)
        self.__doc__ = function.__doc__

    def __call__(self, *operands: P.args, **attrs: P.kwargs) -> R:
        tensors, named = cast(Sequence[Tensor], operands), cast(dict[str, Any], attrs)
        results = current_interpreter().bind(self, tensors, named)
        return cast(R, results[0] if len(results) == 1 else tuple(results))

    def vjp(self, rule: Rule) -> Rule:
        """Give the composite a derivative of its own, where that is cheaper or more stable than its body's."""
        VJP[self] = rule
        return rule

    def expand(self, operands: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        results = self.function(*operands, **attrs)
        return [results] if isinstance(results, Tensor) else list(results)

    def evaluate(self, operands: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        if self.is_loss and (losses := _losses_of(operands[0])) and (compiled := losses(self, operands, attrs)):
            return cast(list[Tensor], compiled)
        if self not in VJP or not mode.grad_enabled:
            return self.expand(operands, attrs)
        with using(grad_enabled=False):
            results = self.expand(operands, attrs)
        return taped(self, operands, attrs, [result.array for result in results])

    def body(self, inputs: Sequence[TensorType], attrs: dict[str, Any]) -> Block:
        """The function traced on these types. Repeated layers share one trace."""
        key = _Attributes(attrs)
        key.items = attrs
        return _trace(self, tuple(inputs), key)

    def infer(
        self, sizes: Constraints, inputs: Sequence[TensorType], attrs: dict[str, Any], blocks: Sequence[Block]
    ) -> Sequence[TensorType]:
        return [result.type for result in self.body(inputs, attrs).results]

    def passes_gradient(self, inputs: Sequence[TensorType], attrs: dict[str, Any], index: int) -> bool:
        return self in VJP or not self.body(inputs, attrs).results[index].stop_gradient


def _losses_of(x: Tensor) -> Any:
    """What compiles the losses of `x`, if that is the result of a compiled function, or a rearrangement of one."""
    entry = x.value.producer
    while isinstance(entry, TapeEntry) and entry.kind in _REARRANGING and entry.inputs:
        entry = entry.inputs[0].producer
    return entry.attrs.get("losses") if isinstance(entry, TapeEntry) else None


class _Attributes(str):
    """They are compared as text, since 1 == 1.0 and 0.0 == -0.0."""

    items: dict[str, Any]


@functools.lru_cache(maxsize=512)
def _trace(kind: Composite[..., Any], inputs: tuple[TensorType, ...], attrs: _Attributes) -> Block:
    block = traced(lambda params: kind.expand(params, attrs.items), inputs)
    if block.owner and block.owner.variables:
        raise CompilerError(f"the composite {kind.name} touches the state {list(block.owner.variables)}")
    return block


def traced(function: Callable[[list[Tensor]], Sequence[Tensor]], inputs: Sequence[TensorType]) -> Block:
    """A function that captures no tensors, as a Block whose ops take the location of whoever replays it."""
    scratch = Graph()
    scratch.symbol_prefix = f"t{next(_SCRATCH_PROGRAMS)}_"
    block = scratch.block
    with recording(scratch), using(grad_enabled=True, location=CALLER, group=0):
        params = [Tensor(block.add_param(type, type.dtype is DType.bool)) for type in inputs]
        block.results = [read(result) for result in function(params)]
    return block


def composite(name: str, *, is_loss: bool = False) -> Callable[[Callable[P, R]], Composite[P, R]]:
    """Make a function the composite that IR text and saved models call by this name, which must never change.

    A loss is compiled in eager mode too, if its first operand is large and comes from a compiled function.
    """
    return lambda function: Composite(function, name, is_loss)
