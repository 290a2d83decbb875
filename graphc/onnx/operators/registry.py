"""The table of converters.

A converter takes a node's inputs by position (None for one that is left out) and its attributes by keyword, with the
specification's defaults filled in. An input that is annotated as `Items` or `Value` takes a sequence.
A converter may also ask for:

    version   the opset that last changed the operator
    outputs   the number of outputs
    ranks     for each output, the rank that the model declares, or None
    four_bit  the positions of the inputs that are 4-bit, and arrive as int8 or uint8
    variable  a function that gives the node a variable of its own, which starts as an array

ONNX Runtime's own operators, such as "com.microsoft.Gelu", have no specification in the onnx package. The signature
stands for one: it tells which inputs and attributes are required, and gives the defaults of the others.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from graphc.files.disk import FileFormatError
from graphc.graph.errors import UnsupportedError, located
from graphc.onnx.operands import Items, Value
from graphc.tracing.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


class Converter:
    def __init__(self, function: Callable[..., Any], constants: Sequence[int] = ()) -> None:
        self.function = function
        self.constants = constants  # The inputs that are settings: a float initializer there is not a parameter.
        self.parameters = inspect.signature(function).parameters
        self.takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in self.parameters.values())

    def bind(
        self, inputs: Sequence[Value | None], attributes: dict[str, Any], **facts: object
    ) -> Callable[[], list[Value]]:
        unknown = sorted(attributes.keys() - self.parameters.keys())
        if unknown and not self.takes_any:
            raise located(UnsupportedError, f"the attribute {unknown[0]!r} is not supported")
        keywords = attributes | {name: fact for name, fact in facts.items() if name in self.parameters}
        positional = [parameter for parameter in self.parameters.values() if parameter.kind < parameter.KEYWORD_ONLY]
        for parameter, x in zip(positional + positional[-1:] * len(inputs), inputs, strict=False):
            _require_kind(parameter, x)

        def convert() -> list[Value]:
            results = self.function(*inputs, **keywords)
            return [results] if isinstance(results, Tensor | Items) else list(results)

        return convert


def _require_kind(parameter: inspect.Parameter, x: Value | None) -> None:
    kind = str(parameter.annotation)
    if x is None and kind == "Tensor":
        raise FileFormatError(f"it lacks the input {parameter.name!r}")
    if not kind.startswith("Value") and isinstance(x, Items) != (kind == "Items"):
        raise FileFormatError(f"its input {parameter.name!r} must {'' if kind == 'Items' else 'not '}be a sequence")


CONVERTERS: dict[str, Converter] = {}


def converts(*operators: str, constants: Sequence[int] = ()) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(operators, Converter(function, constants)))
        return function

    return register


def convert_each(**functions: Callable[..., Any]) -> None:
    """Register converters under their operators' names."""
    CONVERTERS.update({operator: Converter(function) for operator, function in functions.items()})
