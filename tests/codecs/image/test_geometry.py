import numpy as np
import pytest
from support.decoding import decode, encode, scene

from xloader.codecs import Image
from xloader.columns.values import Ragged
from xloader.errors import UsageError

BOX = [40, 20, 100, 70]  # xyxy, on an image 100 high and 160 wide


def drawn(format="PNG"):
    pixels = np.zeros((100, 160), np.uint8)
    pixels[BOX[1] : BOX[3], BOX[0] : BOX[2]] = 255
    return encode(pixels, format)


def geometry_of(codec, data, rows=1, seed=0):
    return {name: part.tolist() for name, part in decode(codec, [data] * rows, seed)["g"].items()}


def test_centre_crop_keeps_a_fraction_of_the_short_side():
    geometry = geometry_of(Image((8, 8), "center", geometry="g", fraction=0.8), drawn())
    assert geometry == {"size": [[100, 160]], "crop": [[10, 40, 80, 80]], "placed": [[0, 0, 8, 8]], "flip": [False]}
    assert geometry_of(Image((8, 32), "center", geometry="g"), drawn())["crop"] == [[30, 0, 40, 160]]


def test_letterbox_is_centred():
    geometry = geometry_of(Image((32, 32), "pad", geometry="g"), drawn())
    assert (geometry["crop"], geometry["placed"]) == ([[0, 0, 100, 160]], [[6, 0, 20, 32]])


def test_random_crops_never_change_between_releases():
    geometry = geometry_of(Image((8, 8), "random", True, geometry="g"), drawn(), rows=4)
    assert geometry["crop"] == [[0, 9, 100, 76], [1, 15, 97, 127], [19, 19, 75, 85], [30, 15, 53, 45]]
    assert geometry["flip"] == [False, False, False, True]


def test_random_crops_have_imagenet_s_distribution():
    geometry = decode(Image((2, 2), "random", True, geometry="g"), [encode(np.zeros((120, 120), np.uint8))] * 2000)["g"]
    top, left, height, width = geometry["crop"].T
    area, log_aspect = height * width / 120**2, np.log(width / height)
    assert 0.075 < area.min() < 0.09 and area.max() > 0.95 and 0.45 < area.mean() < 0.51
    assert 0.27 < np.abs(log_aspect).max() < 0.32 and abs(log_aspect.mean()) < 0.02
    assert top.min() == left.min() == 0 and (top + height).max() == (left + width).max() == 120
    assert abs((top + height / 2).mean() - 60) < 2 and abs((left + width / 2).mean() - 60) < 2
    assert 0.46 < geometry["flip"].mean() < 0.54


def test_a_sliver_falls_back_to_its_centre():
    assert geometry_of(Image((4, 4), "random", geometry="g"), encode(scene(6, 400)))["crop"] == [[0, 196, 6, 8]]


def test_masks_follow_their_image(each_build):
    counts = [2, 0, 1, 3] * 3
    image = decode(Image((64, 64), "random", True, "L", "g"), [drawn("JPEG")] * len(counts))
    masks = decode(Image((32, 32), "random", True, "P", "g", resample="nearest"), [[drawn()] * n for n in counts])
    assert masks["x"].lengths.tolist() == counts
    for name in ("crop", "flip"):
        np.testing.assert_array_equal(masks["g"][name].values, np.repeat(image["g"][name], counts, axis=0))
    assert set(np.unique(masks["x"].values)) == {0, 255}
    assert (np.repeat(image["x"][:, ::2, ::2] > 127, counts, axis=0) == (masks["x"].values > 0)).mean() > 0.97


@pytest.mark.parametrize("crop", [None, "center", "random", "pad"])
def test_a_drawn_box_is_found_again(each_build, crop):
    codec = Image((90, 120), crop, True, "L", "g")
    decoded = decode(codec, [drawn("JPEG")] * 60)
    boxes = codec.move_boxes(np.array([BOX] * 60), decoded["g"])
    assert 0 < decoded["g"]["flip"].sum() < 60
    for image, box in zip(decoded["x"], boxes, strict=True):
        ys, xs, _ = np.nonzero(image > 127)
        if len(ys):
            np.testing.assert_allclose(box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1)
        else:
            assert min(box[2:] - box[:2]) < 1


def test_box_conventions_agree():
    codec = Image((90, 120), "random", True, geometry="g")
    geometry = decode(codec, [drawn()] * 8)["g"]
    boxes = np.array([[BOX, [0, 0, 160, 100]]] * 8, np.float32)
    moved = codec.move_boxes(boxes, geometry)
    assert moved.dtype == np.float32 and (moved[:, 1] == [0, 0, 120, 90]).all()

    swap = [1, 0, 3, 2]
    relative = codec.move_boxes(boxes[..., swap] / [100, 160, 100, 160], geometry, order="yxyx", relative=True)
    np.testing.assert_allclose(relative[..., swap] * [120, 90, 120, 90], moved, atol=1e-3)

    def as_sizes(corners):
        return np.concatenate([corners[..., :2], corners[..., 2:] - corners[..., :2]], -1)

    np.testing.assert_allclose(codec.move_boxes(as_sizes(boxes), geometry, order="xywh"), as_sizes(moved), atol=1e-3)
    ragged = codec.move_boxes(Ragged(boxes[:3, 0], np.array([0, 0, 2, 2, 2, 2, 2, 2, 3])), geometry)
    np.testing.assert_array_equal(ragged.values, moved[[1, 1, 7], 0])


def test_boxes_that_do_not_fit_are_refused():
    codec = Image(geometry="g")
    geometry = decode(codec, [drawn()] * 2)["g"]
    for boxes in (np.zeros((3, 4)), np.zeros((2, 8)), Ragged(np.zeros(4), np.array([0, 4, 4]))):
        with pytest.raises(UsageError, match="4 numbers for each of the 2 images"):
            codec.move_boxes(boxes, geometry)
    with pytest.raises(UsageError, match="geometry="):
        codec.move_boxes(np.zeros((2, 4)), {})
