"""A model's initializers: constants, or parameters with values of their own."""

from __future__ import annotations

import itertools

from onnx import TensorProto

from graphc.framework.program import Program
from graphc.framework.scope import global_scope
from graphc.framework.variables import declared_variable, with_value
from graphc.graph.arrays import aligned_copy
from graphc.graph.types import TensorType
from graphc.onnx.tensors import FOUR_BIT, read_array, stored_dtype
from graphc.tracing.random_bits import RNG_STATE
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor


class Weights:
    def __init__(self, folder: str | None, reserved: set[str]) -> None:
        self.folder = folder
        self._taken = {*reserved, RNG_STATE}
        # By identity, since a loop's body is converted more than once, and two bodies may use one name.
        self._parameters: dict[int, tuple[TensorProto, Tensor]] = {}
        self.four_bit: dict[int, object] = {}  # The tensors whose 8-bit elements stand for 4-bit ones, by identity.

    def constant(self, stored: TensorProto) -> Tensor:
        x = Tensor(EagerValue(read_array(stored, self.folder)))
        if stored.data_type in FOUR_BIT:
            self.four_bit[id(x)] = x
        return x

    def operand(self, stored: TensorProto) -> Tensor:
        """A float initializer as a parameter. A 0-d one is an exponent or an epsilon, and stays a literal."""
        dtype = stored_dtype(stored)
        if not dtype.is_float or min(stored.dims, default=0) < 1:
            return self.constant(stored)
        if id(stored) not in self._parameters:
            names = itertools.chain([stored.name], (f"{stored.name}_{k}" for k in itertools.count(1)))
            name = next(name for name in names if name not in self._taken)
            self._taken.add(name)
            parameter = declared_variable(name, TensorType(dtype, tuple(stored.dims)), True)
            parameter.stop_gradient = False
            self._parameters[id(stored)] = stored, parameter
        return self._parameters[id(stored)][1]

    def store(self, program: Program) -> None:
        """Read one tensor at a time, so that there is never a third copy of the model."""
        for stored, parameter in self._parameters.values():
            if parameter.name in program.variables:
                with_value(parameter, aligned_copy(read_array(stored, self.folder)))
        global_scope().assign(program.variables, {})
