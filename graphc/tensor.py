"""The tensor functions, under the module name that Paddle also gives them."""

# ruff: noqa: F403

from graphc.ops import linalg, manipulation, math
from graphc.ops.linalg import *
from graphc.ops.manipulation import *
from graphc.ops.math import *

__all__ = []
__all__ += linalg.__all__ + manipulation.__all__ + math.__all__
