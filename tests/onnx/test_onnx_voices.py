"""Published models of speech, beside ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from scipy.signal import welch

import graphc

pytestmark = pytest.mark.slow


def both_results(repository, file, feed):
    hub = pytest.importorskip("huggingface_hub")
    try:
        path = hub.hf_hub_download(repository, file)
    except OSError as error:
        pytest.skip(f"cannot download {repository}: {error}")
    program, _, fetches = graphc.onnx.load(path)
    (found,) = graphc.static.Executor().run(program, feed, fetches)
    return found, onnxruntime.InferenceSession(path).run(None, feed)[0]


def test_piper_without_its_noise():
    ids = np.random.default_rng(0).integers(1, 100, (1, 40))
    feed = {"input": ids, "input_lengths": np.array([40]), "scales": np.float32([0, 1, 0])}
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    np.testing.assert_allclose(*both_results("rhasspy/piper-voices", voice, feed), atol=1e-3, strict=True)


def test_quantized_kokoro():
    """A change in the last bit of a weight changes ONNX Runtime's own waveform, so length and spectrum are compared."""
    ids = np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 123, 54, 46, 4, 0]])
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    feed = {"input_ids": ids, "style": style, "speed": np.float32([1])}
    found, expected = both_results("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx", feed)
    assert found.size == pytest.approx(expected.size, rel=0.1)
    assert abs(10 * np.log10(welch(found)[1] / welch(expected)[1])).mean() < 4
