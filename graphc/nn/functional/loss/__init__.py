"""Losses. Those over classes are in `classification`."""

# ruff: noqa: F403

from graphc.nn.functional.classification import *  # Scripts name them through this module, as in Paddle.
from graphc.nn.functional.loss import alignment, elementwise, margins
from graphc.nn.functional.loss.alignment import *
from graphc.nn.functional.loss.elementwise import *
from graphc.nn.functional.loss.margins import *

__all__: list[str] = []
__all__ += alignment.__all__
__all__ += elementwise.__all__
__all__ += margins.__all__
