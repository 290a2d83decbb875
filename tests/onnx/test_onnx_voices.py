"""Published models of speech, beside ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from scipy.signal import welch

import graphc

pytestmark = pytest.mark.slow

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx"
SPEECH = {
    "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 123, 54, 46, 4, 0]]),
    "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
    "speed": np.float32([1]),
}


def downloaded(repository, file):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download(repository, file)
    except OSError as error:
        pytest.skip(f"cannot download {repository}: {error}")


def own_results(path, feed):
    program, _, fetches = graphc.onnx.load(path)
    return graphc.static.Executor().run(program, feed, fetches)


def both_results(repository, file, feed):
    path = downloaded(repository, file)
    return own_results(path, feed)[0], onnxruntime.InferenceSession(path).run(None, feed)[0]


def test_piper_without_its_noise():
    ids = np.random.default_rng(0).integers(1, 100, (1, 40))
    feed = {"input": ids, "input_lengths": np.array([40]), "scales": np.float32([0, 1, 0])}
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    np.testing.assert_allclose(*both_results("rhasspy/piper-voices", voice, feed), atol=1e-3, strict=True)


def test_quantized_kokoro():
    """One activation that rounds the other way changes all later ones, so only length and spectrum can be compared."""
    found, expected = both_results(*KOKORO, SPEECH)
    assert found.size == pytest.approx(expected.size, rel=0.1)
    assert abs(10 * np.log10(welch(found)[1] / welch(expected)[1])).mean() < 4


def test_every_stage_of_quantized_kokoro(tmp_path):
    """Wherever the model rounds a tensor or takes its phase, that is compared, and goes on as ONNX Runtime has it."""
    graph = (model := onnx.load(downloaded(*KOKORO))).graph
    rounding = ("DynamicQuantizeLinear", "DynamicQuantizeLSTM", "Round", "Floor")
    cuts = {n.input[0] for n in graph.node if n.op_type in rounding or (n.op_type == "Sin" and "l_sin_gen" in n.name)}
    cuts |= {node.output[0] for node in graph.node if node.op_type == "STFT"}
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, sorted(cuts)))
    results = onnxruntime.InferenceSession(model.SerializeToString()).run(None, SPEECH)
    expected = {output.name: x for output, x in zip(graph.output, results, strict=True)}
    given = {f"{name}.given": expected[name] for name in cuts}
    for node in graph.node:
        node.input[:] = [f"{name}.given" if name in cuts else name for name in node.input]
    graph.input.extend(onnx.helper.make_tensor_value_info(k, onnx.TensorProto.FLOAT, x.shape) for k, x in given.items())
    onnx.save(model, path := tmp_path / "stages.onnx")
    assert len(cuts) > 200
    for found, (name, x) in zip(own_results(path, SPEECH | given), expected.items(), strict=True):
        np.testing.assert_allclose(found, x, atol=1e-4 * abs(x).max(), rtol=0, err_msg=name, strict=True)
