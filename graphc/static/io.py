"""Saving and loading Programs."""

from graphc.ir.graph import Value
from graphc.ir.program import Program
from graphc.ir.types import TensorType
from graphc.ops.tensor import Tensor

__all__: list[str] = []


def _make_variable(name: str, type: TensorType, is_parameter: bool) -> Tensor:
    variable = Tensor(Value(type))
    variable.state_name, variable.is_parameter = name, is_parameter
    return variable


Program.make_variable = _make_variable
