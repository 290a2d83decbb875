"""Cutting a signal into overlapping frames, and the short-time Fourier transform."""

from __future__ import annotations

from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Size, max_size, min_size
from graphc.ops.api import at_most, public
from graphc.ops.fourier.transforms import as_length, fft, ifft, irfft, rfft
from graphc.ops.manipulation.arguments import with_shape
from graphc.ops.manipulation.gathering import take_on_axis
from graphc.tracing import core
from graphc.tracing.composite import composite
from graphc.tracing.matrices import transposed
from graphc.tracing.precision import floating, widen
from graphc.tracing.tensor import Tensor

_FAINTEST_ENVELOPE = 1e-11

_TOO_SHORT = "a frame of {} samples does not fit in a signal of {}"


def _samples(count: Size, size: Size, hop: Size) -> Tensor:
    """Where each element of each frame lies in the signal. Unlike `window`, a gather has one op for its derivative."""
    return core.insert_axes(core.iota(count), [1]) * hop + core.iota(size)


@composite("frames")
def frames_of(x: Tensor, *, axis: int, size: Size, hop: Size) -> Tensor:
    """`axis` replaced by two: the frames, and the samples of each."""
    count = max_size((x.sizes[axis] - size) // hop + 1, 0)
    return take_on_axis(at_most(x, size, x.sizes[axis], _TOO_SHORT), _samples(count, size, hop), axis)


@composite("overlap_add")
def _overlap_add(x: Tensor, *, axis: int, hop: Size) -> Tensor:
    """The transpose of `frames_of`."""
    x = core.move_axes(x, [axis, axis + 1], [0, 1])
    count, size, *rest = x.sizes
    zeros = core.full([max_size((count - 1) * hop + size, 0), *rest], 0, x.dtype)
    return core.move_axes(core.scatter(zeros, x, _samples(count, size, hop), mode="add"), [0], [axis])


def _require_end(x: Tensor, axis: int, rank: int) -> None:
    if axis not in (0, -1) or x.ndim < rank:
        raise located(ShapeError, f"needs axis 0 or -1 of a tensor of rank {rank} or more, not axis {axis} of {x.type}")


@public()
def frame(x: Tensor, frame_length: int, hop_length: int, axis: int = -1) -> Tensor:
    """Frames `hop_length` apart, as [..., frame_length, frames], or with `axis=0` [frames, frame_length, ...]."""
    _require_end(x, axis, 1)
    frames = frames_of(
        x, axis=axis % x.ndim, size=as_length(frame_length, "frame_length"), hop=as_length(hop_length, "hop_length")
    )
    return transposed(frames) if axis else frames


@public()
def overlap_add(x: Tensor, hop_length: int, axis: int = -1) -> Tensor:
    """The signal that is the sum of frames, which are laid out as `frame` gives them."""
    _require_end(x, axis, 2)
    return _overlap_add(transposed(x) if axis else x, axis=axis and x.ndim - 2, hop=as_length(hop_length, "hop_length"))


def _framing(
    x: Tensor, n_fft: int, hop_length: int | None, win_length: int | None, window: Tensor | None
) -> tuple[Size, Size, Tensor]:
    """The length of a frame, the hop, and the window in the middle of a frame."""
    size = as_length(n_fft, "n_fft")
    hop = as_length(size // 4 if hop_length is None else hop_length, "hop_length")
    width = size if win_length is None else as_length(win_length, "win_length")
    window = core.full([width], 1, x.dtype.real) if window is None else floating(window, "window", or_complex=True)
    window = at_most(
        with_shape(widen(window), [width], "window"), width, size, "win_length is {}, but n_fft is only {}"
    )
    return size, hop, core.pad_axis(window, 0, (size - width) // 2, size)


def _extended(x: Tensor, margin: Size, mode: str) -> Tensor:
    axis, length = x.ndim - 1, x.sizes[-1]
    if mode == "constant":
        return core.pad_axis(x, axis, margin, length + 2 * margin)
    if mode != "reflect":
        raise located(ArgumentError, f"pad_mode must be 'reflect' or 'constant', not {mode!r}")
    x = at_most(x, margin + 1, length, "reflecting half a frame needs {} samples, but the signal has {}")
    return take_on_axis(x, (length - 1) - abs((length - 1) - abs(core.iota(length + 2 * margin) - margin)), axis)


@public(method=True)
def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
) -> Tensor:
    """The spectra of windowed frames of one signal or a batch, as [..., bins, frames].

    The hop is `n_fft // 4` by default. `center` first extends the signal by half a frame at each end. A real signal
    gives `n_fft // 2 + 1` bins, unless `onesided` is False.
    """
    if x.ndim not in (1, 2):
        raise located(ShapeError, f"takes a signal or a batch of them, not {x.type}")
    x = widen(floating(x, or_complex=True))
    size, hop, window = _framing(x, n_fft, hop_length, win_length, window)
    frames = frames_of(_extended(x, size // 2, pad_mode) if center else x, axis=x.ndim - 1, size=size, hop=hop) * window
    if onesided and frames.dtype.is_complex:
        raise located(ArgumentError, "onesided must be False for a complex signal or window")
    is_halved = not frames.dtype.is_complex if onesided is None else onesided
    return transposed((rfft if is_halved else fft)(frames, norm="ortho" if normalized else "backward"))


@public(method=True)
def istft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is closest to `x`, cut to `length`. Windows that leave a sample out raise ValueError."""
    if not x.dtype.is_complex:
        raise located(DTypeError, f"takes a complex spectrogram, not {x.dtype.label}")
    if x.ndim not in (2, 3):
        raise located(ShapeError, f"takes a spectrogram or a batch of them, not {x.type}")
    size, hop, window = _framing(x, n_fft, hop_length, win_length, window)
    if onesided if return_complex else window.dtype.is_complex:
        raise located(ArgumentError, "a complex window needs return_complex=True, and that needs onesided=False")
    x = with_shape(x, [*x.sizes[:-2], size // 2 + 1 if onesided else size, x.sizes[-1]], "the spectrogram")
    x = at_most(x, 1, x.sizes[-1], "needs at least {} frame, not {}")
    frames = (ifft if return_complex else irfft)(transposed(x), size, norm="ortho" if normalized else "backward")
    signal = _overlap_add(frames * core.conj(window), axis=x.ndim - 2, hop=hop)
    envelope = _overlap_add(core.broadcast(abs(window * window), frames.sizes[-2:]), axis=0, hop=hop)
    start = size // 2 if center else 0
    left = envelope.sizes[0] - start
    count = left - start if length is None else min_size(left, as_length(length, "length"))
    signal, envelope = (core.slice_axis(y, y.ndim - 1, start, count) for y in (signal, envelope))
    message = "the windows leave a sample out, so the nonzero overlap-add (NOLA) condition fails"
    return core.check(signal / envelope, core.reduce(envelope, "min") < _FAINTEST_ENVELOPE, "value", message)
