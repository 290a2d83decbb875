"""Static graphs: build a Program, then run it with an Executor."""

# ruff: noqa: F403

from graphc.framework.backward import append_backward, gradients
from graphc.framework.defaults import default_main_program, default_startup_program, program_guard
from graphc.framework.program import Program
from graphc.framework.scope import Scope, global_scope, scope_guard
from graphc.framework.variables import Parameter  # noqa: F401
from graphc.static import (
    averaging,
    exporting,
    helpers,
    input_spec,
    io,
    metrics,
    nn,
    printing,
    python_functions,
    strategy,
)
from graphc.static.averaging import *
from graphc.static.executor import Executor
from graphc.static.exporting import *
from graphc.static.helpers import *
from graphc.static.input_spec import *
from graphc.static.io import *
from graphc.static.metrics import *
from graphc.static.printing import *
from graphc.static.program import data
from graphc.static.python_functions import *
from graphc.static.strategy import *
from graphc.tracing.operations import Operation as Operator  # noqa: F401
from graphc.tracing.tensor import Tensor as Variable

__all__ = [
    "Executor",
    "Program",
    "Scope",
    "Variable",
    "append_backward",
    "data",
    "default_main_program",
    "default_startup_program",
    "global_scope",
    "gradients",
    "nn",
    "program_guard",
    "scope_guard",
]
# Type checkers follow `__all__` only in this spelling.
__all__ += helpers.__all__
__all__ += input_spec.__all__
__all__ += io.__all__
__all__ += averaging.__all__
__all__ += exporting.__all__
__all__ += metrics.__all__
__all__ += printing.__all__
__all__ += python_functions.__all__
__all__ += strategy.__all__
