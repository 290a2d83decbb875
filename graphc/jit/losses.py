"""A large eager loss of a compiled function's result is compiled too. In NumPy it would take as long as the model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from graphc.framework.program import Program
from graphc.graph.errors import GraphcError
from graphc.static.program import data
from graphc.tracing.bind import bind, recording
from graphc.tracing.composite import Composite
from graphc.tracing.tensor import Tensor
from graphc.utils.warming import Warming

Function: TypeAlias = Callable[[Sequence[Tensor]], list[Tensor]]

_FEWEST_ELEMENTS = 1 << 19
_PASSES = 10  # Over its operand, for a loss and its gradient in NumPy.


class Losses:
    """Those of one function's results."""

    def __init__(self, compile: Callable[[Program, list[Tensor], list[Tensor]], Function]) -> None:
        self._compile, self._functions = compile, Warming[Function]()

    def __call__(
        self, loss: Composite[..., Any], operands: Sequence[Tensor], attrs: dict[str, Any]
    ) -> list[Tensor] | None:
        """The results, or None to leave them to NumPy."""
        count = operands[0].count
        if not isinstance(count, int) or count < _FEWEST_ELEMENTS:
            return None

        def compile() -> Function:
            with recording(program := Program()):
                feeds = [data(f"x{k}", x.shape, x.dtype) for k, x in enumerate(operands)]
                for feed, x in zip(feeds, operands, strict=True):
                    feed.stop_gradient = x.stop_gradient
                return self._compile(program, feeds, bind(loss, *feeds, **attrs))

        kind = (loss, repr(attrs), *((x.type, x.stop_gradient) for x in operands))
        function = self._functions.code_for(kind, _PASSES * count, compile, is_expected=True)
        try:
            return function(operands) if function else None
        except GraphcError:
            return None  # NumPy raises it again, at the line of this call.
