"""Optimizers. Each is written once: `step` updates eager parameters, and `minimize` appends the update to a Program."""

from graphc.optimizer import distributed as _distributed  # noqa: F401  Its ops must be known to the parser.
from graphc.optimizer import lr
from graphc.optimizer.adam import Adam, AdamW
from graphc.optimizer.adam_variants import Adamax, Lamb, NAdam, RAdam
from graphc.optimizer.adaptive import Adadelta, Adagrad, RMSProp, Rprop
from graphc.optimizer.lbfgs import LBFGS
from graphc.optimizer.optimizer import Optimizer
from graphc.optimizer.sgd import ASGD, SGD, Momentum

# fmt: off
__all__ = [
    "ASGD", "LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "Lamb", "Momentum", "NAdam", "Optimizer",
    "RAdam", "RMSProp", "Rprop", "lr",
]
