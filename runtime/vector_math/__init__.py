"""Elementary functions of float32 and float64 vectors."""

from __future__ import annotations

from functools import partial

from graphc.ir.dtypes import DType
from graphc.runtime.loopir import Type, Val, call, vector


def _libm(name: str, *args: Val) -> Val:
    dtype, lanes = args[0].type.dtype, args[0].type.lanes
    symbol = name + "f" * (dtype is DType.float32)
    return vector([call(symbol, Type(dtype), *(x[i] if lanes > 1 else x for x in args)) for i in range(lanes)])


exp, expm1, log, log1p, sin, cos, tanh, erf, atan2, power = (
    partial(_libm, name) for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf", "atan2", "pow")
)
