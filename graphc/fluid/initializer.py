"""Initializers with the arguments of Paddle 1.8."""

from __future__ import annotations

from graphc.graph.errors import UnsupportedError, located
from graphc.nn import initializer as new
from graphc.nn.initializer import Assign as NumpyArrayInitializer
from graphc.nn.initializer import Initializer

# fmt: off
__all__ = [
    "MSRA", "Constant", "ConstantInitializer", "MSRAInitializer", "Normal", "NormalInitializer",
    "NumpyArrayInitializer", "TruncatedNormal", "TruncatedNormalInitializer", "Uniform", "UniformInitializer",
    "Xavier", "XavierInitializer",
]
# fmt: on


def Constant(value: float = 0.0, force_cpu: bool = False) -> Initializer:
    return new.Constant(value)


def Uniform(low: float = -1.0, high: float = 1.0, seed: int = 0) -> Initializer:
    return _unseeded(new.Uniform(low, high), seed)


def Normal(loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> Initializer:
    return _unseeded(new.Normal(loc, scale), seed)


def TruncatedNormal(loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> Initializer:
    return _unseeded(new.TruncatedNormal(loc, scale, loc - 2 * scale, loc + 2 * scale), seed)


def Xavier(uniform: bool = True, fan_in: int | None = None, fan_out: int | None = None, seed: int = 0) -> Initializer:
    return _unseeded((new.XavierUniform if uniform else new.XavierNormal)(fan_in, fan_out), seed)


def MSRA(uniform: bool = True, fan_in: int | None = None, seed: int = 0) -> Initializer:
    return _unseeded((new.KaimingUniform if uniform else new.KaimingNormal)(fan_in), seed)


def require_unseeded(seed: int | None) -> None:
    if seed:
        raise located(UnsupportedError, f"seed={seed} is not supported", "hint: set the Program's random_seed")


def _unseeded(initializer: Initializer, seed: int) -> Initializer:
    require_unseeded(seed)
    return initializer


ConstantInitializer, UniformInitializer, NormalInitializer = Constant, Uniform, Normal
TruncatedNormalInitializer, XavierInitializer, MSRAInitializer = TruncatedNormal, Xavier, MSRA
