"""Optimizers with the arguments of Paddle 1.8, whose eager `minimize` is a `step` after `backward`, as today's is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphc import optimizer as new
from graphc.optimizer import Optimizer

# fmt: off
__all__ = [
    "SGD", "Adagrad", "AdagradOptimizer", "Adam", "AdamOptimizer", "Momentum", "MomentumOptimizer", "Optimizer",
    "RMSProp", "RMSPropOptimizer", "SGDOptimizer",
]
# fmt: on


def _renamed(kind: Callable[..., Optimizer]) -> Callable[..., Optimizer]:
    def make(*args: Any, parameter_list: Any = None, regularization: Any = None, **kwargs: Any) -> Optimizer:
        """Today's optimizer of this name, with two of its arguments under their old names."""
        old = {"parameters": parameter_list, "weight_decay": regularization}
        return kind(*args, **{key: item for key, item in old.items() if item is not None}, **kwargs)

    return make


SGD = SGDOptimizer = _renamed(new.SGD)
Momentum = MomentumOptimizer = _renamed(new.Momentum)
Adam = AdamOptimizer = _renamed(new.Adam)
Adagrad = AdagradOptimizer = _renamed(new.Adagrad)
RMSProp = RMSPropOptimizer = _renamed(new.RMSProp)
