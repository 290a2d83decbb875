"""WAV files, against SciPy's reader and writer."""

import numpy as np
import pytest
from scipy.io import wavfile

import graphc
from graphc import audio


def test_saving_scales_and_clips(tmp_path):
    audio.save(tmp_path / "a.wav", graphc.to_tensor([[0, 0.5, 1.0], [-1, -2, 0.25]]), 8000)
    rate, frames = wavfile.read(tmp_path / "a.wav")
    assert rate == 8000 and frames.tolist() == [[0, -32768], [16384, -32768], [32767, 8192]]


def test_loading_a_part(tmp_path):
    frames = np.arange(-6, 6, dtype="int16").reshape(6, 2) * 1024
    wavfile.write(path := tmp_path / "a.wav", 16000, frames)
    assert audio.info(path) == audio.backends.AudioInfo(16000, 6, 2, 16)
    samples, rate = audio.load(str(path))
    assert rate == 16000 and samples.dtype is graphc.float32 and samples.tolist() == (frames.T / 32768).tolist()
    with open(path, "rb") as file:
        assert audio.load(file, 4, 9, normalize=False, channels_first=False)[0].tolist() == frames[4:].tolist()


def test_other_files_are_refused(tmp_path):
    wavfile.write(tmp_path / "bytes.wav", 8000, np.zeros(4, "uint8"))
    (tmp_path / "empty.wav").touch()
    for name, message in (("bytes.wav", "8 bits"), ("empty.wav", "is not a WAV file")):
        with pytest.raises(NotImplementedError, match=message):
            audio.load(tmp_path / name)
