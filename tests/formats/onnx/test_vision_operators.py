"""Resampling and detection with dynamic sizes, and in the variants that ONNX's own suite leaves out."""

import numpy as np
import pytest
from single_nodes import Fed, check, floats, ints, run

import camshaft
from small_models import normal, parse

IMAGE = normal(2, 3, 7, 10)
MAPPINGS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
TARGETS = [
    [None, floats(1, 1, 2, 3)],
    [None, floats(1, 1, 0.5, 0.75)],
    [None, floats(1, 1, 1.3, 0.7)],
    [None, None, ints(2, 3, 14, 4)],
    [None, None, ints(2, 3, 1, 23)],
]


@pytest.mark.parametrize("dynamic", [(), (0, 2, 3)])
@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("mode", ["linear", "cubic", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_resize(device, mode, mapping, dynamic):
    how = {"mode": mode} if mode in ("linear", "cubic") else {"nearest_mode": mode}
    opset = 19 if mapping == "half_pixel_symmetric" else 18
    for target in TARGETS:
        inputs = [Fed(IMAGE, dynamic), *target]
        check(device, "Resize", inputs, opset=opset, coordinate_transformation_mode=mapping, **how)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_with_antialiasing(device, mode):
    inputs = [Fed(normal(1, 2, 31, 40), (2, 3)), None, None, ints(1, 2, 6, 50)]
    check(device, "Resize", inputs, mode=mode, antialias=1, exclude_outside=1)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_resizes(device, mode):
    check(device, "Upsample", [Fed(IMAGE, (2,))], opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
    check(device, "Upsample", [Fed(IMAGE), floats(1, 1, 2.5, 2)], opset=9, mode=mode)
    check(device, "Resize", [Fed(IMAGE, (3,)), floats(1, 1, 0.6, 1.7)], opset=10, mode=mode)


def test_resize_accepts_empty_inputs_and_integers(device):
    pixels = (IMAGE * 40).astype(np.int32)
    check(device, "Resize", [Fed(pixels), floats(), floats(), ints(2, 3, 5, 20)], opset=11)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([None, floats(1, 1, 2)], "must have 4 elements"),
        ([None, floats(1, 1, 0, 2)], "must be positive"),
        ([None, floats(1, 1, 2, 2), ints(2, 3, 4, 4)], "either scales or sizes"),
    ],
)
def test_resize_refuses(inputs, message):
    with pytest.raises(camshaft.Error, match=message):
        run("cpu", "Resize", [Fed(IMAGE), *inputs])


def test_resize_refuses_scales_that_double_at_each_join():
    nodes = " ".join(f"s{i + 1} = Concat<axis = 0>(s{i}, s{i})" for i in range(40))
    model = parse(f"g (float[2] x, float[1] s0) => (float[] y) {{ {nodes} y = Resize(x, , s40) }}")
    with pytest.raises(camshaft.Error, match="too many elements"):
        camshaft.build(model, device="cpu")


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample(device, mode, padding, align):
    inputs = [Fed(IMAGE, (0, 2, 3)), Fed(normal(2, 5, 6, 2, seed=1, scale=1.5), (0, 1))]
    check(device, "GridSample", inputs, opset=20, mode=mode, padding_mode=padding, align_corners=align)


def test_grid_sample_far_outside(device):
    grid = floats(1e30, 0, 0, -1e30, 5, 5).reshape(1, 1, 3, 2)
    assert not run(device, "GridSample", [Fed(IMAGE[:1]), Fed(grid)])[0].any()


@pytest.mark.parametrize("align", [0, 1])
def test_affine_grid(device, align):
    check(device, "AffineGrid", [Fed(normal(2, 3, 4), (0,)), ints(2, 1, 3, 4, 5)], align_corners=align)


def test_deform_conv(device):
    x, filters = normal(2, 8, 7, 6), normal(6, 4, 3, 2, seed=1)
    offsets, mask = normal(2, 4 * 6 * 2, 4, 5, seed=2, scale=2), normal(2, 4 * 6, 4, 5, seed=3)
    inputs = [Fed(x, (0, 2)), filters, Fed(offsets, (0, 2)), normal(6), Fed(mask)]
    check(device, "DeformConv", inputs, group=2, offset_group=4, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 1, 1])


def test_col2im(device):
    inputs = [Fed(normal(2, 3 * 6, 4 * 5), (0,)), ints(7, 6), ints(3, 2)]
    check(device, "Col2Im", inputs, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 1, 1])


def test_center_crop_pad(device):
    for lengths in (ints(5, 12), Fed(ints(5, 12), (0,))):
        check(device, "CenterCropPad", [Fed(IMAGE, (2, 3)), lengths], axes=[-1, 2])


REGIONS = floats(1, 2, 9, 6, -5, -4, 3.3, 30, 4, 4, 4.2, 4.1, 15, 12, 40, 40).reshape(4, 4)


@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize(("opset", "mode"), [(10, "avg"), (16, "avg"), (16, "max")])
def test_roi_align(device, opset, mode, samples):
    settings = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "sampling_ratio": samples}
    for count in (4, 0):
        inputs = [Fed(IMAGE, (0, 2, 3)), Fed(REGIONS[:count], (0,)), Fed(ints(1, 0, 0, 1)[:count], (0,))]
        check(device, "RoiAlign", inputs, opset=opset, mode=mode, **settings)


def test_roi_align_refuses_a_missing_image():
    with pytest.raises(camshaft.Error, match="batch index 2 is out of range"):
        run("cpu", "RoiAlign", [Fed(IMAGE), Fed(REGIONS), Fed(ints(0, 1, 2, 0))])


def test_max_roi_pool(device):
    regions = np.hstack([floats(1, 0, 0, 1)[:, None], REGIONS])
    check(
        device, "MaxRoiPool", [Fed(IMAGE, (2,)), Fed(regions, (0,))], opset=21, pooled_shape=[2, 3], spatial_scale=0.7
    )


def random_boxes(count):
    """Centres and sizes, and scores for 3 classes."""
    rng = np.random.default_rng(0)
    return rng.uniform(1, 5, (2, count, 4)).astype(np.float32), rng.uniform(0, 1, (2, 3, count)).astype(np.float32)


@pytest.mark.parametrize("centered", [0, 1])
@pytest.mark.parametrize("threshold", [None, floats(0.6), floats(2)])
def test_non_max_suppression(device, centered, threshold):
    boxes, scores = random_boxes(200)
    inputs = [Fed(boxes, (0, 1)), Fed(scores, (0, 2)), ints(2**63 - 1), floats(0.3), threshold]
    check(device, "NonMaxSuppression", inputs, center_point_box=centered)


@pytest.mark.parametrize("limit", [5, 150])
def test_efficient_nms_keeps_the_best_of_what_plain_suppression_keeps(device, limit):
    boxes, scores = random_boxes(100)
    inputs = [Fed(boxes), Fed(scores), ints(100), floats(0.3), floats(0.5)]
    rows = run("cpu", "NonMaxSuppression", inputs, center_point_box=1)[0]
    settings = {"iou_threshold": 0.3, "score_threshold": 0.5, "box_coding": 1, "background_class": 1}
    inputs = [Fed(boxes, (0, 1)), Fed(scores.transpose(0, 2, 1), (0, 1))]
    found = run(device, "TRT.EfficientNMS_TRT", inputs, 4, max_output_boxes=limit, plugin_version="1", **settings)
    assert [output.dtype for output in found] == [np.int32, np.float32, np.float32, np.int32]
    for image, (count, corners, kept_scores, classes) in enumerate(zip(*found, strict=True)):
        mine = rows[(rows[:, 0] == image) & (rows[:, 1] != 1)]
        best = mine[np.argsort(-scores[tuple(mine.T)])][:limit]
        centers, sizes = np.split(boxes[image, best[:, 2]], 2, axis=1)
        rest = (0, limit - len(best))
        assert count.tolist() == [len(best)]
        np.testing.assert_array_equal(classes, np.pad(best[:, 1], rest))
        np.testing.assert_array_equal(kept_scores, np.pad(scores[tuple(best.T)], rest))
        np.testing.assert_allclose(
            corners, np.pad(np.hstack([centers - sizes / 2, centers + sizes / 2]), (rest, (0, 0)))
        )


def test_efficient_nms_with_anchors_and_all_classes_competing(device):
    anchors = floats(2, 2, 2, 2, 2, 2, 2, 2, 9, 9, 2, 4).reshape(1, 3, 4)
    offsets = floats(0, 0, 0, 0, 0, 0, 0, 0, 0.5, 0, 0, 0).reshape(1, 3, 4)
    logits = floats(1, -9, -9, 2, 0, -9).reshape(1, 3, 2)
    settings = {"box_coding": 1, "score_activation": 1, "class_agnostic": 1, "score_threshold": 0.5}
    found = run(device, "EfficientNMS_TRT", [Fed(offsets), Fed(logits), anchors], 4, max_output_boxes=3, **settings)
    assert found[0].tolist() == [[2]]
    assert found[1].tolist() == [[[1, 1, 3, 3], [9, 7, 11, 11], [0, 0, 0, 0]]]
    assert found[3].tolist() == [[1, 0, 0]]
