"""Spectra of signals, and the best path through a sequence of scores."""

from __future__ import annotations

from collections.abc import Sequence

import graphc
from graphc import fft, signal
from graphc.graph.dtypes import DType
from graphc.ops.manipulation.gathering import pick_along_axis
from graphc.paddle_models.operators.registry import convert_as_they_are, converts
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, select
from graphc.tracing.control_flow import Tensors, scan
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor

convert_as_they_are(signal, "frame overlap_add")


@converts("fft_c2c")
def fft_c2c(x: Tensor, axes: Sequence[int], normalization: str, forward: bool) -> Tensor:
    return (fft.fftn if forward else fft.ifftn)(x, None, axes, normalization)


@converts("fft_r2c")
def fft_r2c(x: Tensor, axes: Sequence[int], normalization: str, forward: bool, onesided: bool) -> Tensor:
    if not onesided:
        return fft_c2c(x, axes, normalization, forward)
    return (fft.rfftn if forward else fft.ihfftn)(x, None, axes, normalization)


@converts("fft_c2r")
def fft_c2r(x: Tensor, axes: Sequence[int], normalization: str, forward: bool, last_dim_size: int = 0) -> Tensor:
    lengths = [*(x.shape[axis] for axis in axes[:-1]), last_dim_size] if last_dim_size else None
    return (fft.hfftn if forward else fft.irfftn)(x, lengths, axes, normalization)


@converts("stft")
def stft(x: Tensor, window: Tensor, n_fft: int, hop_length: int, normalized: bool, onesided: bool) -> Tensor:
    return signal.stft(x, n_fft, hop_length, n_fft, window, center=False, normalized=normalized, onesided=onesided)


@converts("viterbi_decode")
def viterbi_decode(scores: Tensor, moves: Tensor, lengths: Tensor, include_bos_eos_tag: bool) -> tuple[Tensor, Tensor]:
    """`scores` is [batch, time, tag]. The last two rows of `moves` may be the scores of ending and of starting."""
    lengths = core.cast(lengths, DType.int64)[:, None]
    count = as_size(maximum(core.reduce(lengths, "max"), 1))
    rows, times = core.slice_axis(core.transpose(scores, (1, 0, 2)), 0, 0, count), core.iota(count)

    def forwards(best: Tensors, row: Tensors) -> tuple[Tensors, Tensors]:
        paths, is_real = best[0][:, :, None] + moves, row[1] < lengths
        earlier = select(is_real, graphc.argmax(paths, 1), core.positions(best[0].sizes, 1))
        return [select(is_real, graphc.max(paths, 1) + row[0], best[0])], [earlier]

    def backwards(tags: Tensors, row: Tensors) -> tuple[Tensors, Tensors]:
        return [pick_along_axis(row[0], tags[0], axis=1)], tags

    (best,), earlier = scan(forwards, [rows[0] + moves[-1] if include_bos_eos_tag else rows[0]], [rows[1:], times[1:]])
    best = best + moves[-2] if include_bos_eos_tag else best
    (first,), (rest,) = scan(backwards, [graphc.argmax(best, 1, keepdim=True)], earlier, reverse=True)
    path = core.concat([first, core.transpose(rest[:, :, 0], (1, 0))], 1)
    return graphc.max(best, 1), select(times < lengths, path, 0)
