"""The table of converters.

A converter takes a node's inputs by position (None for one that is left out) and its attributes by keyword, with the
specification's defaults filled in. It may also ask for `version`, the opset that last changed the operator, and for
the number of `outputs`. A 4-bit tensor arrives as int8 or uint8, and `four_bit` lists the positions of such inputs.

ONNX Runtime's own operators, such as "com.microsoft.Gelu", have no specification in the onnx package. The signature
stands for one: it tells which inputs and attributes are required, and gives the defaults of the others.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from graphc.files.disk import FileFormatError
from graphc.graph.errors import UnsupportedError, located
from graphc.tracing.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


class Converter:
    def __init__(self, function: Callable[..., Any], constants: Sequence[int] = ()) -> None:
        self.function = function
        self.constants = constants  # The inputs that are settings: a float initializer there is not a parameter.
        self.parameters = inspect.signature(function).parameters
        self.takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in self.parameters.values())

    def bind(
        self, inputs: Sequence[Tensor | None], attributes: dict[str, Any], **facts: object
    ) -> Callable[[], list[Tensor]]:
        unknown = sorted(attributes.keys() - self.parameters.keys())
        if unknown and not self.takes_any:
            raise located(UnsupportedError, f"the attribute {unknown[0]!r} is not supported")
        keywords = attributes | {name: fact for name, fact in facts.items() if name in self.parameters}
        for parameter, x in zip(self.parameters.values(), inputs, strict=False):
            if x is None and parameter.annotation == "Tensor":
                raise FileFormatError(f"it lacks the input {parameter.name!r}")

        def convert() -> list[Tensor]:
            results = self.function(*inputs, **keywords)
            return [results] if isinstance(results, Tensor) else list(results)

        return convert


CONVERTERS: dict[str, Converter] = {}


def converts(*operators: str, constants: Sequence[int] = ()) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(operators, Converter(function, constants)))
        return function

    return register


def convert_each(**functions: Callable[..., Any]) -> None:
    """Register converters under their operators' names."""
    CONVERTERS.update({operator: Converter(function) for operator, function in functions.items()})
