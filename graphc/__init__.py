"""graphc: a static-graph tensor compiler for CPUs and NVIDIA GPUs, with PaddlePaddle's API."""

# ruff: noqa: E402, F403, F405

import gc as _gc
import importlib
import os as _os
from math import e, inf, nan, pi
from typing import Any

from graphc.graph import origin as _origin  # noqa: F401 (It notes the time, before any other file is read.)

# isort: split
from graphc import paddle_layout as _layout

_layout.install()

from graphc.utils.signals import collector_paused as _collector_paused

with _collector_paused():  # It would take a tenth of the time, and bring on a full collection in a short script.
    from graphc import autograd, device, framework, linalg, utils

    if not _gc.get_freeze_count():  # All becomes old without being looked at.
        _gc.freeze()
        _gc.unfreeze()
from graphc import eager as _eager  # noqa: F401 (It becomes the interpreter of eager mode.)
from graphc.autograd import toplevel as _autograd
from graphc.autograd.toplevel import *
from graphc.device import (
    get_cuda_rng_state,
    get_cudnn_version,
    get_device,
    is_compiled_with_cinn,
    is_compiled_with_cuda,
    is_compiled_with_custom_device,
    is_compiled_with_distribute,
    is_compiled_with_ipu,
    is_compiled_with_npu,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
    set_cuda_rng_state,
    set_device,
)
from graphc.framework import *
from graphc.framework.defaults import disable_static, enable_static
from graphc.framework.parameter import LazyGuard
from graphc.graph.dtypes import DType as dtype
from graphc.graph.errors import (
    ArgumentError,
    CompilerError,
    DeviceError,
    DivisionByZeroError,
    DTypeError,
    GraphcError,
    OutOfRangeError,
    ShapeError,
    UnsupportedError,
)
from graphc.ops import fourier as _fourier  # noqa: F401 (It defines composites, and methods of Tensor.)
from graphc.ops import linalg as _linalg
from graphc.ops import manipulation as _manipulation
from graphc.ops import math as _math
from graphc.ops import special as _special
from graphc.ops import statistics as _statistics
from graphc.ops.linalg import *
from graphc.ops.manipulation import *
from graphc.ops.math import *
from graphc.ops.probabilities import sigmoid
from graphc.ops.special import *
from graphc.ops.statistics import *
from graphc.tracing.bind import in_dynamic_mode
from graphc.tracing.mode import get_default_dtype, set_default_dtype
from graphc.tracing.places import CPUPlace, CUDAPinnedPlace, CUDAPlace
from graphc.tracing.random_bits import seed
from graphc.tracing.tensor import Tensor

__version__ = "0.1.0"

bool, uint8, int8, int16, int32, int64 = dtype.bool, dtype.uint8, dtype.int8, dtype.int16, dtype.int32, dtype.int64
uint16, uint32, uint64 = dtype.uint16, dtype.uint32, dtype.uint64
float16, bfloat16, float32, float64 = dtype.float16, dtype.bfloat16, dtype.float32, dtype.float64
float8_e4m3fn, float8_e5m2 = dtype.float8_e4m3fn, dtype.float8_e5m2
complex64, complex128 = dtype.complex64, dtype.complex128
half, float, double, cfloat, cdouble = float16, float32, float64, complex64, complex128
short, int, long = int16, int32, int64
newaxis = None

# fmt: off
__all__ = [
    "ArgumentError", "CPUPlace", "CUDAPinnedPlace", "CUDAPlace", "CompilerError", "DTypeError", "DeviceError",
    "DivisionByZeroError", "GraphcError", "OutOfRangeError", "ShapeError", "Tensor", "UnsupportedError", "autograd",
    "cdouble", "cfloat", "device", "disable_static", "double", "dtype", "e", "enable_static", "float", "framework",
    "get_cuda_rng_state", "get_cudnn_version", "get_default_dtype", "get_device", "half", "in_dynamic_mode", "inf",
    "io", "ir", "is_compiled_with_cinn", "is_compiled_with_cuda", "is_compiled_with_custom_device",
    "is_compiled_with_distribute", "is_compiled_with_ipu", "is_compiled_with_npu", "is_compiled_with_rocm",
    "is_compiled_with_xpu", "jit", "linalg", "long", "metric", "nan", "newaxis", "nn", "optimizer", "pi", "regularizer",
    "seed", "set_cuda_rng_state", "set_default_dtype", "set_device", "sigmoid", "sparse", "static", "utils",
]
# fmt: on
__all__ += ["LazyGuard", *dtype.__members__]
for _group in (_autograd, framework, _linalg, _manipulation, _math, _special, _statistics):
    __all__ += _group.__all__

# These load on first use, so that `import graphc` stays quick and needs none of the extras.
# fmt: off
_LAZY_MODULES = (
    "amp", "audio", "base", "callbacks", "debug", "distributed", "distribution", "fft", "files", "fluid", "geometric",
    "hapi", "inference", "io", "ir", "jit", "metric", "nn", "onnx", "optimizer", "passes", "profiler", "reader",
    "regularizer", "signal", "sparse", "static", "tensor", "text", "version", "vision",
)
# fmt: on
_LAZY_NAMES = {
    name: module
    for module, names in {
        "amp": "autocast get_autocast_cpu_dtype get_autocast_dtype get_autocast_gpu_dtype is_autocast_enabled",
        "audio.windows": "bartlett_window blackman_window hamming_window hann_window kaiser_window",
        "base.flags": "disable_signal_handler get_flags set_flags",
        "base.data_feeder": "check_shape",
        "reader": "batch",
        "version": "__git_commit__",
        "distributed": "DataParallel",
        "files": "FileFormatError load save",
        "hapi": "Model flops summary",
        "quantization": "quantize",
        "nn.functional": "adaptive_avg_pool1d conv1d conv2d conv3d group_norm layer_norm softmax",
    }.items()
    for name in names.split()
}
__all__ += [name for name in _LAZY_NAMES if name[0] != "_"]


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES or name in _layout.HOMES:
        return importlib.import_module(f"graphc.{name}")
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(f"graphc.{_LAZY_NAMES[name]}"), name)
    raise _layout.missing(__name__, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_LAZY_MODULES})


if _os.environ.get("GRAPHC_FIND_NANS"):  # Eager ops know nothing of the finder until it is loaded.
    importlib.import_module("graphc.debug")
