"""Creation, elementwise math, logic, reductions and random numbers."""

# ruff: noqa: F403

from graphc.ops.api import other_forms
from graphc.ops.math import (  # noqa: F401 (`description`, `devices` and `memory` only attach members.)
    bits,
    complex_numbers,
    conversion,
    creation,
    description,
    devices,
    elementwise,
    exchange,
    functions,
    logic,
    memory,
    printing,
    reductions,
    refilling,
    sampling,
)
from graphc.ops.math.bits import *
from graphc.ops.math.complex_numbers import *
from graphc.ops.math.conversion import *
from graphc.ops.math.creation import *
from graphc.ops.math.elementwise import *
from graphc.ops.math.exchange import *
from graphc.ops.math.functions import *
from graphc.ops.math.logic import *
from graphc.ops.math.printing import *
from graphc.ops.math.reductions import *
from graphc.ops.math.refilling import *
from graphc.ops.math.sampling import *

# Type checkers follow `__all__` only in this spelling.
__all__: list[str] = []
__all__ += bits.__all__
__all__ += complex_numbers.__all__
__all__ += conversion.__all__
__all__ += creation.__all__
__all__ += elementwise.__all__
__all__ += exchange.__all__
__all__ += functions.__all__
__all__ += logic.__all__
__all__ += printing.__all__
__all__ += reductions.__all__
__all__ += refilling.__all__
__all__ += sampling.__all__
__all__ += other_forms(globals())
