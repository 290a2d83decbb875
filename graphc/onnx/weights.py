"""A model's initializers: constants, or variables with values of their own."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable
from typing import IO

from onnx import TensorProto, numpy_helper

from graphc.files.disk import FileFormatError
from graphc.framework.program import Program
from graphc.framework.scope import global_scope
from graphc.framework.variables import declared_variable, with_value
from graphc.graph.dtypes import Array
from graphc.graph.types import TensorType
from graphc.onnx.tensors import FOUR_BIT, read_array, stored_dtype
from graphc.tracing.folding import MAX_FOLDED
from graphc.tracing.random_bits import RNG_STATE
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor


class Weights:
    def __init__(self, file: IO[bytes] | None, reserved: set[str]) -> None:
        self.file = file
        self.four_bit: dict[int, object] = {}  # The tensors whose 8-bit elements stand for 4-bit ones, by identity.
        self._taken = {*reserved, RNG_STATE}
        # By identity, since a loop's body is converted more than once, and two bodies may use one name.
        self._constants: dict[int, tuple[TensorProto, Tensor]] = {}
        self._variables: dict[Hashable, tuple[TensorProto, Tensor]] = {}

    def constant(self, stored: TensorProto) -> Tensor:
        if id(stored) not in self._constants:
            self._constants[id(stored)] = self._noted(stored, Tensor(EagerValue(read_array(stored, self.file))))
        return self._constants[id(stored)][1]

    def operand(self, stored: TensorProto) -> Tensor:
        """An initializer as a variable, or as a constant if it may be an exponent, an epsilon, a shape or an axis."""
        is_weight = _is_parameter(stored) or math.prod(stored.dims) > MAX_FOLDED
        return self.variable(stored) if is_weight else self.constant(stored)

    def variable(self, stored: TensorProto, key: Hashable = None) -> Tensor:
        key = key or id(stored)
        if key not in self._variables:
            if min(stored.dims, default=0) < 0:
                raise FileFormatError(f"the tensor {stored.name!r} has the shape {list(stored.dims)}")
            names = itertools.chain([stored.name], (f"{stored.name}_{k}" for k in itertools.count(1)))
            name = next(name for name in names if name not in self._taken)
            self._taken.add(name)
            variable = declared_variable(
                name, TensorType(stored_dtype(stored), tuple(stored.dims)), _is_parameter(stored)
            )
            variable.stop_gradient = not variable.is_parameter
            self._variables[key] = self._noted(stored, variable)
        return self._variables[key][1]

    def own_variable(self, owner: str, first: Array) -> Tensor:
        """What the node that gives the value `owner` keeps from run to run."""
        return self.variable(numpy_helper.from_array(first, f"{owner}.state"), (owner, first.tobytes()))

    def _noted(self, stored: TensorProto, x: Tensor) -> tuple[TensorProto, Tensor]:
        if stored.data_type in FOUR_BIT:
            self.four_bit[id(x)] = x
        return stored, x

    def store(self, program: Program) -> None:
        """Read one tensor at a time, so that there is never a third copy of the model."""
        for stored, variable in self._variables.values():
            if variable.name in program.variables:
                with_value(variable, read_array(stored, self.file))
        global_scope().assign(program.variables, {})


def _is_parameter(stored: TensorProto) -> bool:
    return stored_dtype(stored).is_float and min(stored.dims, default=0) > 0
