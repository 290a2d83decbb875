"""Special functions, and the samplers that are made of them."""

# ruff: noqa: F403

from graphc.ops.api import other_forms
from graphc.ops.special import bessel, elementary, gamma, incomplete_gamma, inverse_erf, samplers
from graphc.ops.special.bessel import *
from graphc.ops.special.elementary import *
from graphc.ops.special.gamma import *
from graphc.ops.special.incomplete_gamma import *
from graphc.ops.special.inverse_erf import *
from graphc.ops.special.samplers import *

# Type checkers follow `__all__` only in this spelling.
__all__: list[str] = []
__all__ += bessel.__all__
__all__ += elementary.__all__
__all__ += gamma.__all__
__all__ += incomplete_gamma.__all__
__all__ += inverse_erf.__all__
__all__ += samplers.__all__
__all__ += other_forms(globals())
