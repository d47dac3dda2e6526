"""Engines that are right pass. faults_test.cpp injects the faults."""

import numpy as np
import pytest

import camshaft
from small_models import control_flow, convnet, encoder, normal, parse, sum_over_axes, tokens

RANDOM = "g (float[n] x) => (float[n] y) { noise = RandomNormalLike(x)  y = Add(x, noise) }"
CASES = {
    "encoder": (encoder(), tokens(2, 7)),
    "convnet": (convnet(), {"image": normal(2, 16, 9, 9)}),
    "control_flow": (control_flow(), {"x": [1.0, -1.0, 2.0], "steps": 4, "flip": True}),
    "axes": (sum_over_axes(), {"x": normal(2, 3, 4), "axes": [0, 2]}),
    "random": (parse(RANDOM), {"x": normal(100)}),
    "not_finite": (parse("g (float[n] x) => (float[n] y) { y = Log(x) }"), {"x": [-1.0, 0.0, 2.0]}),
}


@pytest.mark.parametrize("name", CASES)
def test_a_right_engine_matches(name, device):
    model, inputs = CASES[name]
    engine = camshaft.load(camshaft.build(model, device=device).serialize())
    found = engine.verify(inputs)
    assert found, found.report
    assert list(found.errors) == [output.name for output in engine.outputs]
    assert max(found.errors.values()) < 1e-5


def test_cuda_matches_in_fp16_within_the_default_for_that(cuda):
    engine = camshaft.build(encoder(), device="cuda", precision="fp16")
    assert 1e-5 < engine.verify(tokens(2, 7)).errors["states"] < 1e-2
    assert "the first step that goes wrong" in engine.verify(tokens(2, 7), tolerance=1e-5).report


def test_no_tolerance_at_all_finds_the_first_step_that_rounds_otherwise(device):
    engine = camshaft.build(encoder(), device=device)
    found = engine.verify(tokens(2, 7), tolerance=0)
    assert not found
    assert "beyond 0: element [" in found.report
    assert "the first step that goes wrong is step " in found.report


def test_bad_inputs_are_refused():
    engine = camshaft.build(encoder(), device="cpu")
    with pytest.raises(camshaft.Error, match='the input "mask" is missing'):
        engine.verify({"ids": np.zeros((1, 2), np.int64)})
    with pytest.raises(camshaft.Error, match="the tolerance cannot be -1"):
        engine.verify(tokens(1, 2), tolerance=-1)
