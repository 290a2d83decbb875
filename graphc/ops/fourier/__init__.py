"""Fourier transforms of whole axes and of frames. `graphc.fft` and `graphc.signal` list the public names."""

from graphc.ops.fourier import frames, frequencies, transforms  # noqa: F401
