import logging
from pathlib import Path

import numpy as np
import onnx
import pytest

import camshaft
from small_models import (
    assert_identical,
    assert_matches,
    convnet,
    encoder,
    normal,
    onnx_runtime,
    parse,
    sum_over_axes,
    tokens,
)


def test_declarations_and_metadata_are_the_models_own():
    model = onnx.load_from_string(encoder())
    onnx.helper.set_model_props(model, {"labels": "猫,dog"})
    built = camshaft.build(model.SerializeToString(), device="cpu")
    for engine in (built, camshaft.load(built.serialize())):
        assert [(i.name, i.dtype, i.shape) for i in engine.inputs] == [
            ("ids", np.int64, ("batch", "length")),
            ("mask", np.int64, ("batch", "length")),
        ]
        assert [(o.name, o.shape) for o in engine.outputs] == [
            ("states", ("batch", "length", None)),
            ("mean", ("batch", None)),
        ]
        assert engine.metadata["labels"] == "猫,dog"


def test_tuning_shapes_spread_by_size_name_and_are_no_limit(device):
    engine = camshaft.build(encoder(), device=device, shapes=[{"ids": (1, 8)}, {"mask": (4, 32)}])
    assert engine.summary.shapes == ({"ids": (1, 8), "mask": (1, 8)}, {"ids": (4, 32), "mask": (4, 32)})
    expected = onnx_runtime(encoder())
    for shape in [(1, 8), (4, 32), (7, 45), (1, 1)]:
        assert_matches(engine.run(tokens(*shape)), expected(tokens(*shape)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, 'auto, cpu, cuda or cuda:N, not "tpu"'),
        ({"device": "cuda:"}, 'not "cuda:"'),
        ({"device": "cuda:-1"}, 'not "cuda:-1"'),
        ({"precision": "int3"}, 'fp32, tf32, fp16, bf16, not "int3"'),
        ({"threads": -1}, "threads cannot be -1"),
        ({"arch": "sm_90"}, "sm_90 is a GPU's architecture, but the device is cpu"),
        ({"shapes": {"id": (1, 8)}}, 'no input "id"; it has "ids", "mask"'),
        ({"shapes": {"ids": (8,)}}, r'"ids" must have the shape \[batch, length\], not \[8\]'),
        ({"shapes": {"ids": (-1, 8)}}, r"not \[-1, 8\]"),
        ({"shapes": {"ids": (2, 8), "mask": (2, 9)}}, "scores_node"),
        ({"shapes": {"ids": "1x8"}}, "shapes must look like"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(camshaft.Error, match=message) as error:
        camshaft.build(encoder(), **({"device": "cpu"} | options))
    assert error.value.kind == "invalid"


def test_a_gpu_that_is_not_there_is_a_device_error():
    with pytest.raises(camshaft.Error) as error:
        camshaft.build(encoder(), device="cuda:99")
    assert error.value.kind == "device"


def test_a_precision_that_the_device_lacks_computes_in_fp32_and_says_so(caplog):
    with caplog.at_level(logging.INFO, logger="camshaft"):
        engine = camshaft.build(encoder(), device="cpu", precision="tf32")
    [note] = engine.summary.notes
    assert "tf32" in note
    assert engine.summary.precision == "fp32"
    assert caplog.messages.count(note) == 1
    assert_matches(engine.run(tokens(2, 9)), onnx_runtime(encoder())(tokens(2, 9)))


def test_the_model_file_may_be_overwritten_after_building(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(convnet())
    engine = camshaft.build(path, device="cpu")
    assert str(path) not in Path("/proc/self/maps").read_text()
    path.write_bytes(b"")
    inputs = {"image": normal(1, 16, 9, 9)}
    assert_matches(engine.run(inputs), onnx_runtime(convnet())(inputs))
    assert_identical(camshaft.load(engine.serialize()).run(inputs), engine.run(inputs))


def test_progress_is_reported_and_can_cancel():
    seen = []
    camshaft.build(encoder(), device="cpu", progress=lambda stage, done: seen.append((stage, done)))
    assert len({stage for stage, _ in seen}) >= 3
    assert all(0 <= done <= 1 for _, done in seen)

    def cancel(stage, done):
        if stage == seen[-1][0]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        camshaft.build(encoder(), device="cpu", progress=cancel)


def test_axes_that_are_inputs_are_specialised_when_first_seen(device):
    engine = camshaft.load(camshaft.build(sum_over_axes(), device=device).serialize())
    assert "when it first runs" in engine.summary.notes[0]
    x = normal(2, 3, 4)
    for axes in [(0,), (1, 2), (0,), (-1,)]:
        found = engine.run({"x": x, "axes": np.array(axes)})["y"]
        np.testing.assert_allclose(found, x.sum(axes), rtol=1e-5, atol=1e-6)


def test_more_variants_than_are_kept():
    engine = camshaft.build(parse("g (float[] x) => (float[] y) { y = Squeeze(x) }"), device="cpu")
    context = engine.create_context()
    for pattern in [*range(2, 100), 2]:
        x = normal(*(1 + int(bit) for bit in f"{pattern:b}"))
        context.set_input("x", x)
        context.run()
        np.testing.assert_array_equal(context.output("y"), x.squeeze(), strict=True)


def test_sizes_declared_under_one_name_may_differ(device):
    model = parse("g (float[n] a, float[n] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }")
    engine = camshaft.build(model, device=device)
    for a, b in [(normal(3), normal(3, seed=1)), (normal(2), normal(5, seed=1))]:
        np.testing.assert_array_equal(engine.run({"a": a, "b": b})["y"], np.concatenate([a, b]))


def test_an_input_with_a_default_may_be_left_out(device):
    default, given, x = normal(3), normal(3, seed=1), normal(3, seed=2)
    model = parse("g (float[3] bias, float[3] x) => (float[3] y) { y = Add(x, bias) }", bias=default)
    engine = camshaft.load(camshaft.build(model, device=device).serialize())
    assert [info.has_default for info in engine.inputs] == [True, False]
    for _ in range(2):
        np.testing.assert_array_equal(engine.run({"x": x})["y"], x + default)
        np.testing.assert_array_equal(engine.run({"x": x, "bias": given})["y"], x + given)
