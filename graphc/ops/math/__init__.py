"""Creation, elementwise math, logic, reductions and random numbers."""

# ruff: noqa: F403

from graphc.ops.math import conversion, creation, functions, members, printing, reductions, sampling  # noqa: F401
from graphc.ops.math.conversion import *
from graphc.ops.math.creation import *
from graphc.ops.math.functions import *
from graphc.ops.math.printing import *
from graphc.ops.math.reductions import *
from graphc.ops.math.sampling import *

__all__: list[str] = []
__all__ += conversion.__all__
__all__ += creation.__all__
__all__ += functions.__all__
__all__ += printing.__all__
__all__ += reductions.__all__
__all__ += sampling.__all__
