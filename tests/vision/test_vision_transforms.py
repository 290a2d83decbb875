import colorsys
import random

import numpy as np
import pytest
from harness import build, check_op
from PIL import Image

import graphc
from graphc import static
from graphc.nn import functional as F
from graphc.vision import transforms as T

PIXELS = np.random.default_rng(0).integers(0, 256, (10, 14, 3), np.uint8)
CORNERS = [[0, 0], [13, 0], [13, 9], [0, 9]]


def on_each_kind(transform, pixels=PIXELS):
    """Its results as HWC arrays, each from the same random numbers."""
    for image in (Image.fromarray(pixels), pixels.copy(), graphc.to_tensor(pixels.transpose(2, 0, 1))):
        random.seed(3)
        np.random.seed(3)
        result = transform(image)
        assert type(result) is type(image)
        yield result.numpy().transpose(1, 2, 0) if isinstance(result, graphc.Tensor) else np.asarray(result)


def padded(widths, mode="constant", **more):
    return np.pad(PIXELS, [*widths, (0, 0)], mode, **more)


EXACT = {
    "hflip": (T.RandomHorizontalFlip(1), PIXELS[:, ::-1]),
    "vflip": (T.RandomVerticalFlip(1), PIXELS[::-1]),
    "no flip": (T.RandomVerticalFlip(0), PIXELS),
    "crop": (lambda x: T.crop(x, 1, 2, 3, 4), PIXELS[1:4, 2:6]),
    "centre": (T.CenterCrop(4), PIXELS[3:7, 5:9]),
    "beyond": (T.CenterCrop((12, 4)), padded([(1, 1), (0, 0)])[:, 5:9]),
    "fill": (T.Pad((1, 2), 7), padded([(2, 2), (1, 1)], constant_values=7)),
    **{
        mode: (T.Pad([1, 2, 3, 4], 0, mode), padded([(2, 4), (1, 3)], mode))
        for mode in ("edge", "reflect", "symmetric")
    },
    "nearest": (T.Resize(20, "nearest"), PIXELS.repeat(2, 0).repeat(2, 1)),
    "shift": (lambda x: T.affine(x, 0, (2, 1), 1, 0, fill=9), padded([(1, 0), (2, 0)], constant_values=9)[:10, :14]),
    "half turn": (lambda x: T.affine(x, 180, (0, 0), 1, 0), PIXELS[::-1, ::-1]),
    "perspective": (lambda x: T.perspective(x, CORNERS, np.add(CORNERS, [2, 0])), padded([(0, 0), (2, 0)])[:, :14]),
}


@pytest.mark.parametrize("name", EXACT)
def test_all_kinds_move_pixels_alike(name):
    transform, expected = EXACT[name]
    for result in on_each_kind(transform):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    "transform",
    [
        T.RandomCrop((12, 5), 0, True),
        T.RandomErasing(1, value=(1, 2, 3)),
        T.RandomAffine(30, (0.2, 0.1), (0.9, 1.2), (1, 9, 2, 7)),
    ],
)
def test_all_kinds_draw_the_same_numbers(transform):
    first, *others = on_each_kind(transform)
    assert not np.array_equal(first, PIXELS)
    assert all(np.mean(first == other) > 0.97 for other in others)


def test_rotation_is_anticlockwise_and_an_array_turns_about_a_pixel():
    image, array, tensor = on_each_kind(lambda x: T.rotate(x, 90, expand=True))
    np.testing.assert_array_equal([image, tensor], [np.rot90(PIXELS)] * 2)
    np.testing.assert_array_equal(array[1:], np.rot90(PIXELS)[:-1])


def test_a_random_crop_takes_its_area_from_numpy_and_its_place_from_python():
    results = list(on_each_kind(T.RandomResizedCrop(6, (36 / 140, 36 / 140), (1, 1))))
    random.seed(3)
    top, left = random.randint(0, 4), random.randint(0, 8)
    np.testing.assert_array_equal(results, [PIXELS[top : top + 6, left : left + 6]] * 3)


@pytest.mark.parametrize("size", [(4, 5), (23, 17)])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_an_array_is_resized_without_smoothing(mode, size):
    expected = F.interpolate(graphc.to_tensor(PIXELS[None], "float64"), size, mode=mode, data_format="NHWC").numpy()[0]
    np.testing.assert_allclose(T.resize(PIXELS.astype("float32"), size, mode), expected, atol=1e-3)
    np.testing.assert_allclose(T.resize(PIXELS[..., 0], size, mode), expected[..., 0].clip(0, 255), atol=0.501)


def test_area_averages_and_lanczos_keeps_a_ramp():
    np.testing.assert_allclose(T.resize(PIXELS / 1, (5, 7), "area"), PIXELS.reshape(5, 2, 7, 2, 3).mean((1, 3)))
    np.testing.assert_allclose(T.resize(np.arange(40.0)[None], (1, 20), "lanczos")[0, 2:-2], np.arange(4.5, 35, 2))


def test_colours():
    for result in on_each_kind(T.BrightnessTransform((0.5, 0.5))):
        np.testing.assert_allclose(result, PIXELS / 2, atol=1)
    grey = (PIXELS @ [0.299, 0.587, 0.114])[..., None].repeat(3, 2)
    for result in on_each_kind(T.Grayscale(3)):
        np.testing.assert_allclose(result, grey, atol=1.1)
    for result, middle in zip(
        on_each_kind(lambda x: T.adjust_contrast(x, 0.5)), (grey.mean(), 74, grey.mean()), strict=True
    ):
        np.testing.assert_allclose(result, (PIXELS + np.float64(middle)) / 2, atol=1.5)
    image, _, tensor = on_each_kind(T.ColorJitter(saturation=(0, 0)))
    np.testing.assert_allclose([image, tensor, T.adjust_saturation(PIXELS[..., ::-1], 0)], [grey] * 3, atol=1.1)
    turned = np.apply_along_axis(
        lambda c: colorsys.hsv_to_rgb(*np.add(colorsys.rgb_to_hsv(*c), [0.2, 0, 0])), 2, PIXELS / 1
    )
    image, _, tensor = on_each_kind(T.HueTransform((0.2, 0.2)))
    np.testing.assert_allclose(tensor, turned, atol=1.01)
    np.testing.assert_allclose([image, T.adjust_hue(PIXELS[..., ::-1], 0.2)[..., ::-1]], [turned] * 2, atol=8)


def test_conversions():
    expected = (PIXELS.transpose(2, 0, 1)[::-1] / 255 - 0.5) / np.reshape([1, 2, 4], (3, 1, 1))
    for image in (PIXELS, Image.fromarray(PIXELS)):
        tensor = T.Compose([T.ToTensor(), T.Normalize(0.5, [1, 2, 4], to_rgb=True)])(image)
        array = T.Compose([T.Transpose(), T.Normalize(127.5, [255, 510, 1020], to_rgb=True)])(image)
        np.testing.assert_allclose([tensor.numpy(), array], [expected] * 2, atol=1e-6)
        assert (tensor.dtype, array.dtype) == (graphc.float32, np.float32)
    assert T.to_tensor(Image.new("1", (2, 1), 1)).tolist() == [[[1, 1]]]
    assert T.to_tensor(Image.new("I;16", (1, 1), 999)).tolist() == [[[999]]]
    palette = Image.fromarray(PIXELS).quantize(8)
    assert T.pad(palette, 1, padding_mode="edge").getpalette() == palette.getpalette()


def test_keys_choose_the_method_for_each_item():
    class Shift(T.BaseTransform):
        def _get_params(self, inputs):
            return len(inputs)

        def _apply_image(self, image):
            return image + self.params

        def _apply_boxes(self, boxes):
            return boxes - self.params

    assert Shift(("image", "boxes"))((10, 20, "label")) == (13, 17, "label")
    with pytest.raises(NotImplementedError, match="_apply_points"):
        Shift(["points"])


def test_tensors_are_transformed_in_a_program():
    steps = T.Compose([T.Pad(1, 2), T.CenterCrop((10, 16)), T.hflip, T.Normalize(1, 2)])
    images = PIXELS.transpose(2, 0, 1)[None].astype("float32")
    expected = (np.pad(images, [(0, 0)] * 3 + [(1, 1)], constant_values=2)[..., ::-1] - 1) / 2
    check_op(steps, lambda _: expected, images, unknown=[0])


def test_a_program_draws_in_each_run():
    image = np.arange(3.0).reshape(1, 1, 3)
    main, startup, outputs = build(T.Compose([T.RandomCrop((1, 2)), T.RandomHorizontalFlip()]), image)
    executor = static.Executor()
    executor.run(startup)
    seen = {tuple(executor.run(main, {"x0": image}, outputs)[0].ravel()) for _ in range(60)}
    assert seen == {(0, 1), (1, 0), (1, 2), (2, 1)}
    with pytest.raises(NotImplementedError, match="only once"):
        build(T.RandomAffine(10), image)


@pytest.mark.thorough
def test_a_program_draws_rectangles_and_angles():
    image, quarter = np.arange(1.0, 17).reshape(1, 4, 4), ((0.25, 0.2501), (1, 1.001))
    steps = T.RandomResizedCrop(2, *quarter, "nearest"), T.RandomErasing(1, *quarter), T.RandomRotation((89, 91))
    main, startup, outputs = build(lambda x: [step(x) for step in steps], image)
    executor = static.Executor()
    executor.run(startup)
    crops, erased, turned = zip(*(executor.run(main, {"x0": image}, outputs) for _ in range(99)), strict=True)
    squares = {tuple(image[0, i : i + 2, j : j + 2].ravel()) for i, j in np.ndindex(3, 3)}
    assert {tuple(crop.ravel()) for crop in crops} == {tuple(image[some == 0]) for some in erased} == squares
    np.testing.assert_array_equal(turned[0][0], np.rot90(image[0]))


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (TypeError, lambda: T.resize([[1]], 2)),
        (TypeError, lambda: T.resize(PIXELS, 2.5)),
        (ValueError, lambda: T.resize(PIXELS, 2, "box")),
        (ValueError, lambda: T.resize(PIXELS[:0], 2)),
        (ValueError, lambda: T.Pad([1, 2, 3])),
        (ValueError, lambda: T.RandomCrop(11)(PIXELS)),
        (ValueError, lambda: T.RandomRotation(-1)),
        (ValueError, lambda: T.adjust_hue(PIXELS, 0.6)),
        (RuntimeError, lambda: T.hflip(graphc.ones([2, 2]))),
    ],
)
def test_bad_arguments(error, call):
    with pytest.raises(error, match=r"test_vision_transforms\.py"):
        call()
