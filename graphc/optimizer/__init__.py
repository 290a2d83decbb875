"""Optimizers. Each is written once: `step` updates eager parameters, and `minimize` appends the update to a Program."""

from graphc.optimizer import distributed as _distributed  # noqa: F401  Its ops must be known to the parser.
from graphc.optimizer import lr
from graphc.optimizer.adam import Adam, AdamW
from graphc.optimizer.adaptive import Adadelta, Adagrad, RMSProp
from graphc.optimizer.optimizer import Optimizer
from graphc.optimizer.sgd import SGD, Momentum

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Momentum", "Optimizer", "RMSProp", "lr"]
