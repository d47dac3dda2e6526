"""Two real models, each through one saved and reloaded engine at several shapes."""

import numpy as np
import pytest

import camshaft
from small_models import assert_matches, normal, onnx_runtime, tokens


def sentences(batch, length):
    rows = tokens(batch, length, vocabulary=30000)
    return {"input_ids": rows["ids"], "attention_mask": rows["mask"], "token_type_ids": np.zeros_like(rows["ids"])}


def images(batch):
    """Smooth, as photographs are."""
    return {"pixel_values": normal(batch, 3, 14, 14, seed=batch).repeat(16, 2).repeat(16, 3)}


MODELS = {
    "minilm": ("minilm/onnx/model.onnx", [sentences(1, 128), sentences(3, 17), sentences(8, 40), sentences(1, 1)]),
    "resnet50": ("resnet50/model.onnx", [images(1), images(2), images(3)]),
}


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
@pytest.mark.parametrize("name", MODELS)
def test_matches_onnx_runtime(name, precision, tolerance, device, find_model, tmp_path):
    if (device, precision) == ("cpu", "fp16"):
        pytest.skip("the CPU has no fp16 arithmetic")
    path, cases = find_model(MODELS[name][0]), MODELS[name][1]
    shapes = {key: value.shape for key, value in cases[0].items()}
    camshaft.build(path, device=device, precision=precision, shapes=shapes).save(tmp_path / "model.engine")
    engine = camshaft.load(tmp_path / "model.engine")
    assert engine.summary.fallbacks == ()
    assert engine.summary.notes == ()
    expected = onnx_runtime(path)
    for inputs in cases:
        assert_matches(engine.run(inputs), expected(inputs), tolerance)
