"""The mel scale, decibels and the cosine transform."""

from __future__ import annotations

import math
from typing import TypeVar

from graphc.audio.windows import get_window
from graphc.graph.dtypes import DTypeLike
from graphc.graph.errors import ArgumentError, located
from graphc.ops.math import arange, linspace, to_tensor
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.bind import eagerly
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "compute_fbank_matrix", "create_dct", "fft_frequencies", "get_window", "hz_to_mel", "mel_frequencies", "mel_to_hz",
    "power_to_db",
]
# fmt: on

Level = TypeVar("Level", Tensor, float)

# Slaney's scale is linear up to its knee, and logarithmic from there.
_KNEE_HZ, _KNEE_MEL, _LOG_STEP = 1000.0, 15.0, math.log(6.4) / 27
_HTK_HZ, _HTK_MELS = 700.0, 2595 / math.log(10)


def hz_to_mel(freq: Level, htk: bool = False) -> Level:
    """Frequencies on Slaney's mel scale, or on HTK's."""
    if not isinstance(freq, Tensor):
        with eagerly():
            return float(hz_to_mel(to_tensor(freq, "float64"), htk))
    if htk:
        return _HTK_MELS * (freq / _HTK_HZ).log1p()
    high = _KNEE_MEL + (maximum(freq, _KNEE_HZ) / _KNEE_HZ).log() / _LOG_STEP
    return select(freq > _KNEE_HZ, high, freq * (_KNEE_MEL / _KNEE_HZ))


def mel_to_hz(mel: Level, htk: bool = False) -> Level:
    """The inverse of `hz_to_mel`."""
    if not isinstance(mel, Tensor):
        with eagerly():
            return float(mel_to_hz(to_tensor(mel, "float64"), htk))
    if htk:
        return _HTK_HZ * (mel / _HTK_MELS).expm1()
    return select(mel > _KNEE_MEL, _KNEE_HZ * (_LOG_STEP * (mel - _KNEE_MEL)).exp(), mel * (_KNEE_HZ / _KNEE_MEL))


def mel_frequencies(
    n_mels: int = 64, f_min: float = 0.0, f_max: float = 11025.0, htk: bool = False, dtype: DTypeLike = "float32"
) -> Tensor:
    """`n_mels` frequencies in Hz that are evenly spaced in mels."""
    mels = linspace(hz_to_mel(f_min, htk), hz_to_mel(f_max, htk), n_mels, "float64")
    return mel_to_hz(mels, htk).astype(dtype)


def fft_frequencies(sr: int, n_fft: int, dtype: DTypeLike = "float32") -> Tensor:
    """The frequencies in Hz of a real transform's bins, at `sr` samples a second."""
    return linspace(0, sr / 2, n_fft // 2 + 1, dtype)


def compute_fbank_matrix(
    sr: int,
    n_fft: int,
    n_mels: int = 64,
    f_min: float = 0.0,
    f_max: float | None = None,
    htk: bool = False,
    norm: str | float | None = "slaney",
    dtype: DTypeLike = "float32",
) -> Tensor:
    """[n_mels, bins]: triangular filters. Each has an area of 1 with "slaney", or else that p-norm of 1."""
    if isinstance(norm, str) and norm != "slaney":
        raise located(ArgumentError, f"norm must be 'slaney', a number or None, not {norm!r}")
    corners = mel_frequencies(n_mels + 2, f_min, sr / 2 if f_max is None else f_max, htk, "float64")[:, None]
    low, peak, high, bins = corners[:-2], corners[1:-1], corners[2:], fft_frequencies(sr, n_fft, "float64")
    filters = maximum(minimum((bins - low) / (peak - low), (high - bins) / (high - peak)), 0)
    if norm is not None:
        filters = filters / maximum((high - low) / 2 if norm == "slaney" else filters.norm(norm, 1, True), 1e-12)
    return filters.astype(dtype)


def power_to_db(spect: Tensor, ref_value: float = 1.0, amin: float = 1e-10, top_db: float | None = 80.0) -> Tensor:
    """Decibels above `ref_value`. Powers count as at least `amin`, and as at most `top_db` below the largest."""
    if amin <= 0 or ref_value <= 0 or (top_db or 0) < 0:
        message = f"amin={amin} and ref_value={ref_value} must be positive, and top_db={top_db} not negative"
        raise located(ArgumentError, message)
    decibels = 10 * (maximum(spect, amin).log10() - math.log10(max(ref_value, amin)))
    return decibels if top_db is None else maximum(decibels, decibels.max() - top_db)


def create_dct(n_mfcc: int, n_mels: int, norm: str | None = "ortho", dtype: DTypeLike = "float32") -> Tensor:
    """[n_mels, n_mfcc]: the first columns of the second cosine transform, which with "ortho" are orthonormal."""
    if norm not in ("ortho", None):
        raise located(ArgumentError, f"norm must be 'ortho' or None, not {norm!r}")
    bands, orders = arange(n_mels, dtype="float64")[:, None], arange(n_mfcc, dtype="float64")
    waves = ((bands + 0.5) * orders * (math.pi / n_mels)).cos()
    return (waves * (2 if norm is None else ((orders.sign() + 1) / n_mels).sqrt())).astype(dtype)
