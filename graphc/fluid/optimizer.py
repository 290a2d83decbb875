"""Optimizers with the arguments of Paddle 1.8, whose eager `minimize` is a `step` after `backward`, as today's is."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from graphc import optimizer as new
from graphc.framework.defaults import statically
from graphc.graph.errors import ArgumentError, located
from graphc.optimizer import Optimizer
from graphc.optimizer.recording import is_eager
from graphc.static import ExponentialMovingAverage
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "SGD", "Adagrad", "AdagradOptimizer", "Adam", "AdamOptimizer", "ExponentialMovingAverage", "Lamb", "LambOptimizer",
    "Momentum", "MomentumOptimizer", "Optimizer", "RMSProp", "RMSPropOptimizer", "SGDOptimizer",
]
# fmt: on


class _OldArguments(Optimizer):
    """Today's optimizer of this name, with two of its arguments under their old names."""

    def __init__(self, *args: Any, parameter_list: Any = None, regularization: Any = None, **kwargs: Any) -> None:
        old = {"parameters": parameter_list, "weight_decay": regularization}
        kwargs |= {key: item for key, item in old.items() if item is not None}
        with nullcontext() if "parameters" in kwargs else statically():  # Scripts make one outside any guard.
            super().__init__(*args, **kwargs)

    def minimize(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Any = None,
        no_grad_set: Any = None,
        *,
        parameter_list: Any = None,
    ) -> Any:
        chosen = parameter_list if parameters is None else parameters
        if is_eager(loss) and not (chosen or self._parameters()):
            raise located(ArgumentError, "an optimizer needs a `parameter_list` in eager mode")
        return super().minimize(loss, startup_program, chosen, no_grad_set)


def _renamed(kind: type[Optimizer]) -> Callable[..., Optimizer]:
    return type(kind.__name__, (_OldArguments, kind), {"__module__": __name__})


SGD = SGDOptimizer = _renamed(new.SGD)
Momentum = MomentumOptimizer = _renamed(new.Momentum)
Adam = AdamOptimizer = _renamed(new.Adam)
Adagrad = AdagradOptimizer = _renamed(new.Adagrad)
RMSProp = RMSPropOptimizer = _renamed(new.RMSProp)
Lamb = LambOptimizer = _renamed(new.Lamb)
