"""Layers from waveforms, [batch, samples], to features, [batch, features, frames]."""

from __future__ import annotations

from graphc.audio.functional import compute_fbank_matrix, create_dct, power_to_db
from graphc.audio.windows import Window, get_window
from graphc.graph.dtypes import DTypeLike
from graphc.graph.errors import ArgumentError, located
from graphc.nn.layer.layers import Layer
from graphc.ops.fourier.frames import stft
from graphc.tracing.bind import eagerly
from graphc.tracing.tensor import Tensor

__all__ = ["MFCC", "LogMelSpectrogram", "MelSpectrogram", "Spectrogram"]


class Spectrogram(Layer):
    """The magnitude of `signal.stft`, to a `power`."""

    def __init__(
        self,
        n_fft: int = 512,
        hop_length: int | None = 512,
        win_length: int | None = None,
        window: Window = "hann",
        power: float = 1.0,
        center: bool = True,
        pad_mode: str = "reflect",
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        if not power > 0:
            raise located(ArgumentError, f"power must be positive, not {power}")
        self.power, self._framing, self._padding = power, (n_fft, hop_length, win_length), (center, pad_mode)
        with eagerly():
            self.register_buffer("fft_window", get_window(window, win_length or n_fft, True, dtype))

    def forward(self, x: Tensor) -> Tensor:
        magnitudes: Tensor = stft(x, *self._framing, self.fft_window, *self._padding).abs()
        return magnitudes**self.power


class MelSpectrogram(Layer):
    """A `Spectrogram` through the filters of `compute_fbank_matrix`."""

    def __init__(
        self,
        sr: int = 22050,
        n_fft: int = 2048,
        hop_length: int | None = 512,
        win_length: int | None = None,
        window: Window = "hann",
        power: float = 2.0,
        center: bool = True,
        pad_mode: str = "reflect",
        n_mels: int = 64,
        f_min: float = 50.0,
        f_max: float | None = None,
        htk: bool = False,
        norm: str | float | None = "slaney",
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        self._spectrogram = Spectrogram(n_fft, hop_length, win_length, window, power, center, pad_mode, dtype)
        with eagerly():
            filters = compute_fbank_matrix(
                sr, n_fft, n_mels, f_min, sr // 2 if f_max is None else f_max, htk, norm, dtype
            )
            self.register_buffer("fbank_matrix", filters)

    def forward(self, x: Tensor) -> Tensor:
        filters: Tensor = self.fbank_matrix
        return filters.matmul(self._spectrogram(x))


class LogMelSpectrogram(Layer):
    """A `MelSpectrogram` in the decibels of `power_to_db`."""

    def __init__(
        self,
        sr: int = 22050,
        n_fft: int = 512,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Window = "hann",
        power: float = 2.0,
        center: bool = True,
        pad_mode: str = "reflect",
        n_mels: int = 64,
        f_min: float = 50.0,
        f_max: float | None = None,
        htk: bool = False,
        norm: str | float | None = "slaney",
        ref_value: float = 1.0,
        amin: float = 1e-10,
        top_db: float | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        self.ref_value, self.amin, self.top_db = ref_value, amin, top_db
        self._melspectrogram = MelSpectrogram(
            sr, n_fft, hop_length, win_length, window, power, center, pad_mode, n_mels, f_min, f_max, htk, norm, dtype
        )

    def forward(self, x: Tensor) -> Tensor:
        return power_to_db(self._melspectrogram(x), self.ref_value, self.amin, self.top_db)


class MFCC(Layer):
    """Mel-frequency cepstral coefficients: the first `n_mfcc` of the cosine transform of a `LogMelSpectrogram`."""

    def __init__(
        self,
        sr: int = 22050,
        n_mfcc: int = 40,
        n_fft: int = 512,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Window = "hann",
        power: float = 2.0,
        center: bool = True,
        pad_mode: str = "reflect",
        n_mels: int = 64,
        f_min: float = 50.0,
        f_max: float | None = None,
        htk: bool = False,
        norm: str | float | None = "slaney",
        ref_value: float = 1.0,
        amin: float = 1e-10,
        top_db: float | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        if n_mfcc > n_mels:
            raise located(ArgumentError, f"n_mfcc={n_mfcc} must not exceed n_mels={n_mels}")
        signal = sr, n_fft, hop_length, win_length, window, power, center, pad_mode
        self._log_melspectrogram = LogMelSpectrogram(
            *signal, n_mels, f_min, f_max, htk, norm, ref_value, amin, top_db, dtype
        )
        with eagerly():
            self.register_buffer("dct_matrix", create_dct(n_mfcc, n_mels, dtype=dtype))

    def forward(self, x: Tensor) -> Tensor:
        waves: Tensor = self.dct_matrix
        return waves.matmul(self._log_melspectrogram(x), transpose_x=True)
