import numpy as np
import pytest
from harness import normal
from programs import close, differentiable, exported, run, start

import graphc
from graphc import nn, static
from graphc.nn import functional as F

pytestmark = pytest.mark.usefixtures("static_mode")

TRUNKS = {
    "pooled": lambda image: F.max_pool2d(image, 2),
    "strided": lambda image: nn.Conv2D(2, 2, 3, 2, 1)(nn.Conv2D(2, 2, 3, 2)(image)),
    "deep": lambda image: F.max_pool2d(nn.Conv2D(2, 2, 3, 2, "SAME")(F.max_pool2d(image, 3, 1)), 2, ceil_mode=True),
    "enlarged": lambda image: F.interpolate(image, scale_factor=2),
    "cropped": lambda image: image[:, :, 1:, ::2],
    "joined": lambda image: graphc.concat([image, image.transpose([0, 1, 3, 2])], 2),
    "flattened": lambda image: image.flatten(2).unsqueeze(-1).expand([-1, -1, -1, 4]),
    "selected": lambda image: image[image.sum([1, 2, 3]) > -1e9],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("trunk", TRUNKS)
@pytest.mark.thorough
def test_an_export_from_a_feature_map_takes_its_sizes_from_that(trunk, tmp_path):
    image = static.data("image", [-1, 2, -1, -1])
    features = TRUNKS[trunk](image)
    head = F.avg_pool2d(nn.Conv2D(2, 3, 3, 2, 2)(features), 2).flatten(2).mean(2)
    start()
    program, names, fetches = exported(tmp_path, [features], [head])
    assert names == [features.name]
    for size in (19, 24):
        maps, want = run({"image": normal(2, 2, size, size)}, [features, head])
        close(run({names[0]: maps}, fetches, program)[0], want)


def test_a_size_that_the_feature_map_does_not_tell_still_needs_the_image(tmp_path):
    image = static.data("image", [1, 1, -1, 4])
    features = F.max_pool2d(image, 2)
    with pytest.warns(UserWarning, match="also need 'image'"):
        program, names, fetches = exported(tmp_path, [features], [F.interpolate(features, [image.shape[2], 4])])
    feed = dict(zip(names, [normal(1, 1, 3, 2), normal(1, 1, 7, 4)], strict=True))
    assert run(feed, fetches, program)[0].shape == (1, 1, 7, 4)


def test_a_gradient_reaches_back_past_a_feed(tmp_path):
    x = differentiable("x", [2])
    square = x * x
    program, names, fetches = exported(tmp_path, [square, x], static.gradients(square * square, x))
    close(run(dict(zip(names, np.float32([[1, 1], [2, 3]]), strict=True)), fetches, program)[0], [8, 12])
