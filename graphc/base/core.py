"""What scripts take from Paddle's compiled library."""

from __future__ import annotations

from abc import ABCMeta
from types import SimpleNamespace

from graphc.device import (
    cuda,
    get_all_custom_device_type,
    is_compiled_with_cinn,
    is_compiled_with_cuda,
    is_compiled_with_custom_device,
    is_compiled_with_ipu,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
)
from graphc.device import is_compiled_with_distribute as is_compiled_with_dist
from graphc.device.cuda import device_count as get_cuda_device_count
from graphc.framework.scope import Scope
from graphc.graph.dtypes import DType
from graphc.graph.types import TensorType
from graphc.io.generators import EOFException
from graphc.tracing.places import CPUPlace, CUDAPinnedPlace, CUDAPlace, Place
from graphc.tracing.random_bits import Generator as default_cpu_generator
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "CPUPlace", "CUDAPinnedPlace", "CUDAPlace", "DataType", "EOFException", "Place", "Scope", "VarDesc",
    "_is_bwd_prim_enabled", "_is_fwd_prim_enabled", "_set_prim_all_enabled", "_set_prim_backward_enabled",
    "_set_prim_forward_enabled", "default_cpu_generator", "device_memory_stat_current_value",
    "device_memory_stat_peak_value", "eager", "get_all_custom_device_type", "get_cuda_device_count",
    "is_bfloat16_supported", "is_compiled_with_cinn", "is_compiled_with_cuda", "is_compiled_with_custom_device",
    "is_compiled_with_dist", "is_compiled_with_ipu", "is_compiled_with_rocm", "is_compiled_with_xpu",
    "is_float16_supported", "op_support_gpu", "set_prim_eager_enabled", "supports_bfloat16",
]
# fmt: on


class _DenseTensor:
    """What a tensor's `type` is compared with."""

    def __eq__(self, other: object) -> bool:
        return other is self or isinstance(other, TensorType)

    __hash__ = object.__hash__


def _enumeration(name: str, members: dict[str, object]) -> type:
    """A class with these attributes, of which every dtype is an instance."""
    made = ABCMeta(name, (), members)
    made.register(DType)
    return made


_DTYPES: dict[str, object] = {name.upper(): dtype for name, dtype in DType.__members__.items()}
_OLD_DTYPES = {name.replace("FLOAT", "F" if name[0] == "B" else "FP"): dtype for name, dtype in _DTYPES.items()}
DataType = _enumeration("DataType", _DTYPES)
VarDesc = SimpleNamespace(
    VarType=_enumeration("VarType", _OLD_DTYPES | dict.fromkeys(["DENSE_TENSOR", "LOD_TENSOR"], _DenseTensor()))
)
eager = SimpleNamespace(Tensor=Tensor)


def device_memory_stat_current_value(stat_type: str, dev_id: int) -> int:
    return {"Allocated": cuda.memory_allocated, "Reserved": cuda.memory_reserved}[stat_type](dev_id)


def device_memory_stat_peak_value(stat_type: str, dev_id: int) -> int:
    return {"Allocated": cuda.max_memory_allocated, "Reserved": cuda.max_memory_reserved}[stat_type](dev_id)


def supports_bfloat16(place: object = None) -> bool:
    """Whether ops take half precision there."""
    return place is None or place == CPUPlace() or (isinstance(place, CUDAPlace) and is_compiled_with_cuda())


is_bfloat16_supported = is_float16_supported = supports_bfloat16


def set_prim_eager_enabled(value: bool) -> None:
    """Paddle needs this for higher derivatives. Here every derivative is made of primitives, whatever the value."""


_set_prim_all_enabled = _set_prim_backward_enabled = _set_prim_forward_enabled = set_prim_eager_enabled


def _is_bwd_prim_enabled() -> bool:
    """Code asks this to skip what Paddle cannot do with its primitives switched on."""
    return False


_is_fwd_prim_enabled = _is_bwd_prim_enabled


def op_support_gpu(name: str) -> bool:
    """With a card, every op runs there."""
    return is_compiled_with_cuda()
