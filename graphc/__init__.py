"""graphc: a static-graph tensor compiler for the CPU, with PaddlePaddle's API."""

# ruff: noqa: F403

import importlib
from types import ModuleType

from graphc import (
    autograd,
    device,
    files,
    framework,
    io,
    ir,
    jit,
    linalg,
    metric,
    nn,
    optimizer,
    regularizer,
    sparse,
    static,
    utils,
)
from graphc.autograd import toplevel as _autograd
from graphc.autograd.toplevel import *
from graphc.device import *
from graphc.files import *
from graphc.framework import *
from graphc.ir.dtypes import DType as dtype
from graphc.ir.errors import (
    ArgumentError,
    CompilerError,
    DivisionByZeroError,
    DTypeError,
    GraphcError,
    OutOfRangeError,
    ShapeError,
    UnsupportedError,
)
from graphc.nn.functional import sigmoid
from graphc.ops import linalg as _linalg
from graphc.ops import manipulation as _manipulation
from graphc.ops import math as _math
from graphc.ops.linalg import *
from graphc.ops.manipulation import *
from graphc.ops.math import *
from graphc.ops.mode import disable_static, enable_static, get_default_dtype, in_dynamic_mode, set_default_dtype
from graphc.ops.places import CPUPlace
from graphc.ops.random_bits import seed
from graphc.ops.tensor import Tensor

__version__ = "0.1.0"

bool, uint8, int8, int16, int32, int64 = dtype.bool, dtype.uint8, dtype.int8, dtype.int16, dtype.int32, dtype.int64
uint16, uint32, uint64 = dtype.uint16, dtype.uint32, dtype.uint64
float16, bfloat16, float32, float64 = dtype.float16, dtype.bfloat16, dtype.float32, dtype.float64
complex64, complex128 = dtype.complex64, dtype.complex128

# fmt: off
__all__ = [
    "ArgumentError", "CPUPlace", "CompilerError", "DTypeError", "DivisionByZeroError", "GraphcError", "OutOfRangeError",
    "ShapeError", "Tensor", "UnsupportedError", "autograd", "device", "disable_static", "dtype", "enable_static",
    "framework", "get_default_dtype", "in_dynamic_mode", "io", "ir", "jit", "linalg", "metric", "nn", "optimizer",
    "regularizer", "seed", "set_default_dtype", "sigmoid", "sparse", "static", "utils",
]
# fmt: on
__all__ += dtype.__members__
for _group in (_autograd, device, files, framework, _linalg, _manipulation, _math):
    __all__ += _group.__all__


def __getattr__(name: str) -> ModuleType:
    """These are loaded on first use, so that `import graphc` stays quick and needs none of the extras."""
    if name in ("debug", "distributed", "fluid", "onnx", "tensor"):
        return importlib.import_module(f"graphc.{name}")
    raise AttributeError(f"module 'graphc' has no attribute {name!r}")
