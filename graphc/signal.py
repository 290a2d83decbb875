"""Short-time Fourier transforms."""

from graphc.ops.fourier.frames import frame, istft, overlap_add, stft

__all__ = ["frame", "istft", "overlap_add", "stft"]
