"""What `Model` calls as it trains."""

from graphc.hapi.callbacks import Callback, EarlyStopping, LRScheduler, ModelCheckpoint, ReduceLROnPlateau
from graphc.hapi.loggers import ProgBarLogger, VisualDL, WandbCallback

# fmt: off
__all__ = [
    "Callback", "EarlyStopping", "LRScheduler", "ModelCheckpoint", "ProgBarLogger", "ReduceLROnPlateau", "VisualDL",
    "WandbCallback",
]
