"""WAV files of 16-bit samples, which are what Paddle reads and writes without a further package."""

from __future__ import annotations

import os
import wave
from dataclasses import dataclass
from typing import BinaryIO, TypeAlias

import numpy as np

from graphc.graph.errors import ArgumentError, ShapeError, UnsupportedError, located
from graphc.ops.math import to_tensor
from graphc.tracing.tensor import Tensor

__all__ = ["get_current_backend", "list_available_backends", "set_backend"]

File: TypeAlias = "str | os.PathLike[str] | BinaryIO"
_FULL_SCALE = 1 << 15


@dataclass
class AudioInfo:
    sample_rate: int
    num_samples: int
    num_channels: int
    bits_per_sample: int
    encoding: str = "PCM_S"


def _opened(file: File) -> wave.Wave_read:
    try:
        return wave.open(os.fspath(file) if isinstance(file, os.PathLike) else file, "rb")
    except (wave.Error, EOFError) as error:
        raise located(UnsupportedError, f"{file} is not a WAV file of integer samples: {error!r}") from None


def info(filepath: File) -> AudioInfo:
    """The rate and the counts of a WAV file."""
    with _opened(filepath) as file:
        return AudioInfo(file.getframerate(), file.getnframes(), file.getnchannels(), 8 * file.getsampwidth())


def load(
    filepath: File, frame_offset: int = 0, num_frames: int = -1, normalize: bool = True, channels_first: bool = True
) -> tuple[Tensor, int]:
    """The samples of a 16-bit WAV file as float32, between -1 and 1 with `normalize`, and their rate."""
    if frame_offset < 0 or num_frames < -1:
        raise located(ArgumentError, f"cannot read {num_frames} frames from frame {frame_offset}")
    with _opened(filepath) as file:
        if file.getsampwidth() != 2:
            raise located(UnsupportedError, f"{filepath} has samples of {8 * file.getsampwidth()} bits, not 16")
        file.setpos(min(frame_offset, file.getnframes()))
        frames = file.readframes(file.getnframes() if num_frames == -1 else num_frames)
        samples = np.frombuffer(frames, np.int16).reshape(-1, file.getnchannels()).astype(np.float32)
        samples /= _FULL_SCALE if normalize else 1
        return to_tensor(samples.T if channels_first else samples), file.getframerate()


def save(
    filepath: str | os.PathLike[str],
    src: Tensor,
    sample_rate: int,
    channels_first: bool = True,
    encoding: str | None = None,
    bits_per_sample: int | None = 16,
) -> None:
    """Write a matrix of samples between -1 and 1 as a 16-bit WAV file. Louder ones are clipped."""
    if bits_per_sample not in (None, 16) or encoding not in (None, "PCM_S"):
        raise located(UnsupportedError, f"writes 16 bits of PCM_S, not {bits_per_sample} of {encoding or 'PCM_S'}")
    if src.ndim != 2 or src.shape[not channels_first] < 1 or sample_rate < 1:
        raise located(ShapeError, f"takes a matrix with channels and a positive rate, not {src.type} and {sample_rate}")
    samples = (src.T if channels_first else src).astype("float64") * (_FULL_SCALE if src.dtype.is_inexact else 1)
    frames = samples.clip(-_FULL_SCALE, _FULL_SCALE - 1).astype("int16").numpy()
    with wave.open(os.fspath(filepath), "wb") as file:
        file.setparams((frames.shape[1], 2, sample_rate, len(frames), "NONE", ""))
        file.writeframes(frames.tobytes())


def get_current_backend() -> str:
    """The name of the one backend, "wave_backend"."""
    return "wave_backend"


def list_available_backends() -> list[str]:
    """The one backend."""
    return [get_current_backend()]


def set_backend(backend_name: str) -> None:
    """Raises for any but the one backend."""
    if backend_name != get_current_backend():
        raise located(UnsupportedError, f"the only backend is 'wave_backend', not {backend_name!r}")
