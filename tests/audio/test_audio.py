import numpy as np
import pytest
import scipy.fft
import scipy.signal
from harness import assert_close, check_gradient, check_op, normal

import graphc
from graphc.audio import features, functional


def test_the_mel_scales_have_their_landmarks_and_inverses():
    assert functional.hz_to_mel(1000) == pytest.approx(15) and functional.hz_to_mel(6400.0) == pytest.approx(42)
    assert functional.hz_to_mel(6300.0, htk=True) == pytest.approx(2595)
    hertz = np.array([0, 30, 999, 1001, 8000.0])
    for htk in (False, True):
        check_op(lambda x, htk=htk: functional.mel_to_hz(functional.hz_to_mel(x, htk), htk), lambda x: x, hertz)
        check_gradient(lambda x, htk=htk: functional.hz_to_mel(x, htk), hertz[1:])


def filters(rate, size, count, low):
    corners = functional.mel_frequencies(count + 2, low, rate / 2, dtype="float64").numpy()
    triangles = [np.interp(np.fft.rfftfreq(size, 1 / rate), corners[k : k + 3], [0, 1, 0]) for k in range(count)]
    return np.array(triangles) * 2 / (corners[2:] - corners[:-2])[:, None]


def test_the_filters_are_normalised():
    assert_close(functional.compute_fbank_matrix(8000, 64, 6, dtype="float64").numpy(), filters(8000, 64, 6, 0))
    rows = functional.compute_fbank_matrix(8000, 64, 6, norm=2.0).numpy()
    assert_close(np.linalg.norm(rows, axis=1), np.ones(6, "float32"))


def test_cepstral_coefficients():
    def reference(x):
        frames = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (16, 16)], "reflect"), 32, 1)[:, ::8]
        powers = np.abs(np.fft.rfft(frames * scipy.signal.get_window("hann", 32))) ** 2
        decibels = 10 * np.log10(powers @ filters(8000, 32, 5, 50).T / 2)
        return scipy.fft.dct(np.maximum(decibels, decibels.max() - 15), norm="ortho")[..., :3].swapaxes(1, 2)

    def coefficients(x):
        return features.MFCC(8000, 3, 32, n_mels=5, ref_value=2.0, top_db=15, dtype="float64")(x)

    x = normal(2, 70, dtype="float64")
    check_op(coefficients, reference, x, unknown=[0, 1])
    check_gradient(coefficients, x)


def test_windows():
    assert_close(graphc.hann_window(9, False, dtype="float64").numpy(), np.hanning(9))
    assert_close(graphc.blackman_window(8).numpy(), np.blackman(9)[:-1].astype("float32"))
    assert_close(graphc.bartlett_window(5, False).numpy(), np.bartlett(5).astype("float32"))
    assert_close(graphc.kaiser_window(6, False, 3).numpy(), np.kaiser(6, 3).astype("float32"))
    window = graphc.hamming_window(4, True, 0.7, 0.2, requires_grad=True)
    assert window.tolist() == pytest.approx([0.5, 0.7, 0.9, 0.7]) and not window.stop_gradient


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: functional.get_window("gaussian", 8), "no window 'gaussian'"),
        (lambda: functional.create_dct(2, 3, "unit"), "'unit'"),
        (lambda: functional.power_to_db(graphc.ones([2]), amin=0), "amin=0"),
        (lambda: features.MFCC(n_mfcc=9, n_mels=8), "n_mfcc=9"),
    ],
)
def test_bad_settings(call, text):
    with pytest.raises(ValueError, match=text):
        call()
