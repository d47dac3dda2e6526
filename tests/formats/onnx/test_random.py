"""The distributions of the random operators. Each bound is about five standard errors wide."""

import numpy as np
import pytest

import camshaft
from small_models import parse

COUNT = 40_000


def draw(device, body, x=0.0, result="float"):
    engine = camshaft.build(parse(f"g (float[n] x) => ({result}[] y) {{ {body} }}"), device=device)
    inputs = {"x": np.full(COUNT, x, np.float32)}
    first, second = engine.run(inputs)["y"], engine.run(inputs)["y"]
    assert not np.array_equal(first, second)
    return first


@pytest.mark.parametrize("call", ["RandomUniformLike<{}>(x)", f"RandomUniform<shape = [{COUNT}], {{}}>()"])
def test_uniform(device, call):
    y = draw(device, "y = " + call.format("low = -1.0, high = 3.0"))
    assert y.min() >= -1 and y.max() < 3
    np.testing.assert_allclose(np.histogram(y, 4, (-1, 3))[0] / COUNT, 0.25, atol=0.011)


@pytest.mark.parametrize("call", ["RandomNormalLike<{}>(x)", f"RandomNormal<shape = [{COUNT}], {{}}>()"])
def test_normal(device, call):
    z = (draw(device, "y = " + call.format("mean = 5.0, scale = 2.0, seed = 3.0")) - 5) / 2
    np.testing.assert_allclose([z.mean(), z.std()], [0, 1], atol=0.025)
    assert np.mean(np.abs(z) < 1) == pytest.approx(0.6827, abs=0.012)


def test_two_nodes_draw_independently(device):
    y = draw(device, "a = RandomNormalLike(x) b = RandomNormalLike(x) y = Mul(a, b)")
    assert abs(y.mean()) < 0.025


def test_bernoulli(device):
    y = draw(device, "y = Bernoulli(x)", 0.3)
    assert set(y) == {0, 1}
    assert y.mean() == pytest.approx(0.3, abs=0.012)


def test_multinomial(device):
    body = f"p = Constant<value = float[1, 4] {{1, 0, 3, 4}}>() l = Log(p) y = Multinomial<sample_size = {COUNT}>(l)"
    counts = np.bincount(draw(device, body, result="int32")[0])
    assert counts[1] == 0
    np.testing.assert_allclose(counts / COUNT, [1 / 8, 0, 3 / 8, 1 / 2], atol=0.013)


def test_dropout_in_training(device):
    body = """ratio = Constant<value_float = 0.75>() training = Constant<value = bool {1}>()
              kept, mask = Dropout(x, ratio, training) flag = Cast<to = 1>(mask) y = Add(kept, flag)"""
    y = draw(device, body, 2.0)
    assert set(y) == {0, 9}
    assert np.mean(y == 0) == pytest.approx(0.75, abs=0.011)
