import zlib

import numpy as np
import pytest
from serving import serving

import graphc
from graphc import nn
from graphc.utils import download
from graphc.vision import models
from graphc.vision.models import weights

THOROUGH = pytest.mark.thorough
# A builder, its arguments and the image's size, then the `fingerprint` of that model in Paddle 3.3.1.
CASES = [
    ("LeNet", {}, 28, 875690405, -9.78764),
    pytest.param("alexnet", {"num_classes": 0}, 64, 4170794222, 12.3842, marks=THOROUGH),
    pytest.param("vgg11", {"batch_norm": True, "num_classes": 0}, 32, 1471610410, 0.346201, marks=THOROUGH),
    ("resnet18", {}, 32, 3063122409, 47.9243),
    pytest.param("resnext50_32x4d", {}, 32, 3878863762, -50.3509, marks=THOROUGH),
    pytest.param("mobilenet_v1", {"scale": 0.25}, 32, 1277786792, 2.42467, marks=THOROUGH),
    pytest.param("mobilenet_v2", {"scale": 0.35}, 32, 2593597619, 2.34425, marks=THOROUGH),
    pytest.param("mobilenet_v3_small", {}, 32, 641188127, 2.76541, marks=THOROUGH),
    pytest.param("mobilenet_v3_large", {"scale": 0.5}, 32, 2843455203, -2.67584, marks=THOROUGH),
    pytest.param("densenet121", {}, 32, 3879616380, 6.87556, marks=THOROUGH),
    pytest.param("squeezenet1_0", {}, 64, 1305229462, 1.98264, marks=THOROUGH),
    pytest.param("squeezenet1_1", {}, 64, 2092659915, -1.17311, marks=THOROUGH),
    ("shufflenet_v2_x0_25", {}, 32, 128291762, 4.72707),
    pytest.param("googlenet", {}, 224, 4145965052, 33.0385, marks=THOROUGH),
    pytest.param("inception_v3", {}, 80, 3305150338, -0.0648106, marks=THOROUGH),
]


def fingerprint(model, size, channels):
    state = model.state_dict()
    layout = zlib.crc32(repr([(key, list(value.shape)) for key, value in state.items()]).encode())
    rng = np.random.default_rng(0)
    for key, value in state.items():
        shape = tuple(value.shape)
        noise = rng.random(shape, "float32") - 0.5
        if len(shape) > 1:
            value.set_value(noise * (18 * shape[0 if len(shape) == 4 else 1] / noise.size) ** 0.5)
        else:
            value.set_value(noise / 5 + (not key.endswith(("bias", "_mean"))))
    model.eval()
    with graphc.no_grad():
        y = model(graphc.to_tensor(rng.standard_normal((1, channels, size, size), "float32")))
    y = np.concatenate([part.numpy().ravel() for part in (y if isinstance(y, tuple) else [y])])
    return layout, float(y @ np.sin(np.arange(y.size)))


@pytest.mark.parametrize(("name", "arguments", "size", "layout", "output"), CASES)
def test_keys_shapes_and_outputs_are_paddles(name, arguments, size, layout, output):
    found = fingerprint(getattr(models, name)(**arguments), size, 1 if name == "LeNet" else 3)
    assert found == (layout, pytest.approx(output, rel=2e-3))


def test_published_weights_are_loaded_and_the_head_can_be_replaced(tmp_path, monkeypatch):
    source = models.squeezenet1_1()
    with serving(tmp_path / "served") as server:
        graphc.save(source.state_dict(), path := server.folder / "s.pdparams")
        monkeypatch.setattr(weights, "PUBLISHED", {"squeezenet1_1": (server.url + path.name, download.md5file(path))})
        monkeypatch.setattr(download, "WEIGHTS_HOME", str(tmp_path / "cache"))
        np.testing.assert_array_equal(models.squeezenet1_1(pretrained=True)._conv9.weight, source._conv9.weight)
        with pytest.raises(ValueError, match=r"mobilenet_v1_x0\.25"):
            models.mobilenet_v1(True, 0.25)
    model = models.mobilenet_v1(scale=0.25)
    model.fc = nn.Linear(256, 3)
    assert model(graphc.ones([2, 3, 32, 32])).shape == [2, 3]


def test_all_published_weights_have_a_builder():
    assert {name.removesuffix("_x1.0") for name in weights.PUBLISHED} <= set(models.__all__)
