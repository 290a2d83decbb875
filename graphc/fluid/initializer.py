"""Initializers with the arguments of Paddle 1.8."""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.nn import initializer as new
from graphc.nn.initializer import Assign as NumpyArrayInitializer
from graphc.nn.initializer import Initializer
from graphc.tracing.random_bits import drawing_from
from graphc.tracing.tensor import Tensor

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
    return _seeded(new.Uniform(low, high), seed)


def Normal(loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> Initializer:
    return _seeded(new.Normal(loc, scale), seed)


def TruncatedNormal(loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> Initializer:
    return _seeded(new.TruncatedNormal(loc, scale, loc - 2 * scale, loc + 2 * scale), seed)


def Xavier(uniform: bool = True, fan_in: int | None = None, fan_out: int | None = None, seed: int = 0) -> Initializer:
    return _seeded((new.XavierUniform if uniform else new.XavierNormal)(fan_in, fan_out), seed)


def MSRA(uniform: bool = True, fan_in: int | None = None, seed: int = 0) -> Initializer:
    return _seeded((new.KaimingUniform if uniform else new.KaimingNormal)(fan_in), seed)


class _Seeded(Initializer):
    def __init__(self, initializer: Initializer, seed: int) -> None:
        self._initializer, self._seed = initializer, seed

    def sample(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        with drawing_from(self._seed):
            return self._initializer.sample(shape, dtype)


def _seeded(initializer: Initializer, seed: int) -> Initializer:
    return _Seeded(initializer, seed) if seed else initializer


ConstantInitializer, UniformInitializer, NormalInitializer = Constant, Uniform, Normal
TruncatedNormalInitializer, XavierInitializer, MSRAInitializer = TruncatedNormal, Xavier, MSRA
