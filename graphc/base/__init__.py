"""`paddle.base`, and the other private names that real code leans on. `paddle_layout` gives them their paths."""

from graphc.base import core, data_feeder, dygraph, framework, layer_helper
from graphc.base.data_feeder import DataFeeder
from graphc.base.dygraph import disable_dygraph, enable_dygraph
from graphc.base.flags import get_flags, set_flags
from graphc.base.framework import in_dygraph_mode, in_dynamic_or_pir_mode, in_pir_mode
from graphc.base.utilities import require_version
from graphc.device import is_compiled_with_cinn, is_compiled_with_cuda, is_compiled_with_rocm, is_compiled_with_xpu
from graphc.framework.parameter import ParamAttr, set_global_initializer
from graphc.static import (
    BuildStrategy,
    CompiledProgram,
    Executor,
    Program,
    Scope,
    Variable,
    WeightNormParamAttr,
    append_backward,
    cpu_places,
    cuda_places,
    default_main_program,
    default_startup_program,
    device_guard,
    global_scope,
    gradients,
    name_scope,
    program_guard,
    scope_guard,
)
from graphc.tracing.places import CPUPlace, CUDAPinnedPlace, CUDAPlace
from graphc.utils import unique_name

enable_imperative, disable_imperative = enable_dygraph, disable_dygraph

# fmt: off
__all__ = [
    "BuildStrategy", "CPUPlace", "CUDAPinnedPlace", "CUDAPlace", "CompiledProgram", "DataFeeder",
    "Executor", "ParamAttr", "Program", "Scope", "Variable", "WeightNormParamAttr", "append_backward", "core",
    "cpu_places", "cuda_places", "data_feeder", "default_main_program", "default_startup_program", "device_guard",
    "disable_dygraph", "dygraph", "enable_dygraph", "framework", "get_flags", "global_scope", "gradients",
    "in_dygraph_mode", "in_dynamic_or_pir_mode", "in_pir_mode", "is_compiled_with_cinn", "is_compiled_with_cuda",
    "is_compiled_with_rocm", "is_compiled_with_xpu", "layer_helper", "name_scope", "program_guard", "require_version",
    "scope_guard", "set_flags", "set_global_initializer", "unique_name",
]
# fmt: on
