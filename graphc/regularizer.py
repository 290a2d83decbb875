"""Penalties on a parameter's size, which an optimizer adds to its gradient."""

from __future__ import annotations

from graphc.tracing.arithmetic import sign
from graphc.tracing.tensor import Tensor

__all__ = ["L1Decay", "L2Decay", "WeightDecayRegularizer"]


class WeightDecayRegularizer:
    """The base of regularizers. Calling one gives the term that is added to the parameter's gradient."""

    def __call__(self, param: Tensor, grad: Tensor, block: object = None) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class _Decay(WeightDecayRegularizer):
    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = float(coeff)

    def __str__(self) -> str:
        return f"{type(self).__name__}, coeff={self._coeff:f}"


class L1Decay(_Decay):
    """The penalty `coeff * sum(abs(w))`, which drives weights to zero."""

    def __call__(self, param: Tensor, grad: Tensor, block: object = None) -> Tensor:
        return self._coeff * sign(param)


class L2Decay(_Decay):
    """The penalty `coeff / 2 * sum(w ** 2)`, which keeps weights small."""

    def __call__(self, param: Tensor, grad: Tensor, block: object = None) -> Tensor:
        return self._coeff * param
