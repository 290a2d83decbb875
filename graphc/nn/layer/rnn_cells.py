"""One step of a recurrent network."""

from __future__ import annotations

import math
from typing import Any

from graphc.framework.initializers import Constant, Uniform
from graphc.framework.parameter import Attr, ParamAttr
from graphc.graph.dtypes import as_dtype
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.nn.functional.common import linear_by_rows
from graphc.nn.functional.recurrence import advance, run_sequence
from graphc.nn.layer.layers import Layer
from graphc.tracing import core
from graphc.tracing.mode import mode
from graphc.tracing.placement import beside
from graphc.tracing.tensor import Tensor
from graphc.utils import structures

__all__ = ["GRUCell", "LSTMCell", "RNNCellBase", "SimpleRNNCell"]


class RNNCellBase(Layer):
    """The base of cells. A subclass has `state_shape`, and `forward(inputs, states)` returns (output, new states)."""

    def get_initial_states(
        self, batch_ref: Any, shape: Any = None, dtype: Any = None, init_value: float = 0.0, batch_dim_idx: int = 0
    ) -> Any:
        """States full of `init_value`, for the batch of `batch_ref`. `shape` and `dtype` may be nested."""
        reference = structures.extract(batch_ref, Tensor)[0][0]

        def filled(shape: Any, dtype: Any) -> Any:
            if not all(isinstance(size, int) for size in shape):
                dtypes = dtype if isinstance(dtype, list | tuple) else [dtype] * len(shape)
                return type(shape)(map(filled, shape, dtypes))
            sizes = shape[1:] if shape and shape[0] == -1 else shape
            return beside(reference, core.full((reference.sizes[batch_dim_idx], *sizes), init_value, as_dtype(dtype)))

        if shape is None and not hasattr(self, "state_shape"):
            raise NotImplementedError(f"{type(self).__name__} must define state_shape, or be given a shape")
        usual = reference.dtype if reference.dtype.is_float else mode.default_dtype
        return filled(self.state_shape if shape is None else shape, dtype or getattr(self, "state_dtype", usual))


class GatedCell(RNNCellBase):
    """A cell whose inputs only pass through a matrix product, which a loop can then do for all steps at once."""

    def __init__(self, gates: int, input_size: int, hidden_size: int, output_size: int, attrs: list[Attr]) -> None:
        super().__init__()
        if hidden_size <= 0:
            raise located(ArgumentError, f"hidden_size must be positive, not {hidden_size}")
        self.input_size, self.hidden_size = input_size, hidden_size
        self.weight_ih = self._create([gates * hidden_size, input_size], attrs[0])
        self.weight_hh = self._create([gates * hidden_size, output_size], attrs[1])
        self.bias_ih, self.bias_hh = (self._create([gates * hidden_size], attr) for attr in attrs[2:])

    def _create(self, shape: list[int], attr: Attr) -> Any:
        is_bias, bound = len(shape) == 1, 1 / math.sqrt(self.hidden_size)
        if attr is False:  # Paddle keeps the entry in the state_dict, frozen.
            attr = ParamAttr(initializer=Constant(0 if is_bias else 1), trainable=False)
        return self.create_parameter(shape, attr, is_bias=is_bias, default_initializer=Uniform(-bound, bound))

    @property
    def state_shape(self) -> Any:
        """The shape of one sample's state."""
        return (self.hidden_size,)

    @property
    def _rule(self) -> str:
        raise NotImplementedError

    def _operands(self, inputs: Tensor, states: Any) -> list[Any]:
        """Those of `advance`."""
        if self._rule != "LSTM":
            states = [states]
        elif not isinstance(states, list | tuple) or len(states) != 2:
            raise located(ShapeError, "an LSTM's states must be a pair (h, c)")
        projected = linear_by_rows(inputs, self.weight_ih, self.bias_ih)
        narrowing = self.weight_ho if getattr(self, "proj_size", 0) else None
        return [self._rule, projected, self.weight_hh, self.bias_hh, narrowing, *states]

    def forward(self, inputs: Tensor, states: Any = None) -> tuple[Tensor, Any]:
        states = advance(*self._operands(inputs, self.get_initial_states(inputs) if states is None else states))
        return states[0], states[0] if len(states) == 1 else tuple(states)

    def _along_time(self, inputs: Tensor, states: Any, mask: Tensor | None, reverse: bool) -> tuple[Tensor, Any]:
        outputs, *states = run_sequence(*self._operands(inputs, states), mask=mask, reverse=reverse)
        return outputs, states[0] if len(states) == 1 else tuple(states)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class SimpleRNNCell(GatedCell):
    """`h = activation(W_ih x + b_ih + W_hh h + b_hh)`, with tanh or relu."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: str = "tanh",
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        if activation not in ("tanh", "relu"):
            raise located(ArgumentError, f"activation must be 'tanh' or 'relu', not {activation!r}")
        attrs = [weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr]
        super().__init__(1, input_size, hidden_size, hidden_size, attrs)
        self.activation = activation

    @property
    def _rule(self) -> str:
        return f"RNN_{self.activation.upper()}"


class LSTMCell(GatedCell):
    """A long short-term memory step. The states are (h, c), and the gates are input, forget, cell and output.

    With `proj_size`, `h` is projected to that size by `weight_ho`.
    """

    _rule = "LSTM"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        if proj_size and not 0 < proj_size < hidden_size:
            raise located(ArgumentError, f"proj_size={proj_size} must be between 0 and hidden_size={hidden_size}")
        attrs = [weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr]
        super().__init__(4, input_size, hidden_size, proj_size or hidden_size, attrs)
        self.proj_size = proj_size
        if proj_size:
            is_named = isinstance(getattr(weight_hh_attr, "name", weight_hh_attr), str)
            self.weight_ho = self._create([hidden_size, proj_size], None if is_named else weight_hh_attr)

    @property
    def state_shape(self) -> Any:
        return (self.proj_size or self.hidden_size,), (self.hidden_size,)


class GRUCell(GatedCell):
    """A gated recurrent unit's step. The gates are reset, update and candidate."""

    _rule = "GRU"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        attrs = [weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr]
        super().__init__(3, input_size, hidden_size, hidden_size, attrs)
