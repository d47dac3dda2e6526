"""Bad values give an error or the specified result, and the context works afterwards."""

import math

import numpy as np
import pytest

import camshaft
from small_models import normal, parse

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def run(context, **inputs):
    for name, value in inputs.items():
        context.set_input(name, value)
    context.run()
    return context.output("y")


def context_for(inputs, body, device, result="float[]", **weights):
    model = parse(f"g ({inputs}) => ({result} y) {{ {body} }}", **weights)
    return camshaft.build(model, device=device).create_context()


# The body, a good `i`, and bad ones.
INDEXING = {
    "Gather": ("y = Gather(x, i)", [2, -3], [[3, 0], [0, -4]]),
    "Gather of a weight": ("g = Gather(w, i) y = MatMul(g, w)", [3, -4], [[4, 0], [0, -5]]),
    "GatherElements": ("y = GatherElements<axis = 1>(x, i)", [[3], [0], [-4]], [[[4], [0], [0]], [[0], [0], [-5]]]),
    "GatherND": ("y = GatherND(x, i)", [[2, 3]], [[[3, 0]], [[0, 4]], [[0, -5]]]),
    "ScatterElements": ("u = Cast<to = 1>(i) y = ScatterElements(x, i, u)", [[2, 1]], [[[3, 1]], [[0, -4]]]),
    "ScatterND": ("y = ScatterND(x, i, pair)", [[2, 3], [0, 0]], [[[3, 0], [0, 0]], [[0, 0], [0, -5]]]),
    "TopK": ("y, places = TopK(x, i)", [2], [[5], [-1]]),
    "Reshape": ("y = Reshape(x, i)", [2, 6], [[5, 2], [-1, -1], [-2, 6], [5, -1]]),
    "Expand": ("y = Expand(x, i)", [2, 3, 4], [[2, 2, 4], [-1, 3, 4]]),
    "Tile": ("y = Tile(x, i)", [1, 2], [[1, -1]]),
    "Split": ("y, rest = Split(x, i)", [1, 2], [[2, 2], [4, -1]]),
    "ReduceSum": ("y = ReduceSum(x, i)", [1], [[2], [-3]]),
    "SequenceAt": ("s = SplitToSequence(x) y = SequenceAt(s, i)", 2, [3, -4]),
}


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_or_size_out_of_range(name, device):
    body, good, bad = INDEXING[name]
    good = np.array(good)
    declared = f"float[a, b] x, int64{list(good.shape) or ''} i"
    context = context_for(declared, body, device, w=normal(4, 4), pair=np.float32([7, 8]))
    expected = run(context, x=X, i=good)
    # The last three are 0 once cut to 32 bits, or overflow when they are scaled or negated.
    for indices in (*map(np.array, bad), *(np.full_like(good, far) for far in (2**56, 2**63 - 1, -(2**63)))):
        with pytest.raises(camshaft.Error) as error:
            run(context, i=indices)
        assert error.value.kind in ("invalid", "device"), error.value
        np.testing.assert_array_equal(run(context, i=good), expected)


@pytest.mark.parametrize(
    ("body", "good", "bad"),
    [
        ("y = Add(x, z)", (3, 1), (3, 2)),
        ("y = MatMul(x, z)", (4, 2), (5, 2)),
        ("y = Concat<axis = 0>(x, z)", (1, 4), (1, 5)),
        ("c = Less(x, x) y = Where(c, x, z)", (1, 4), (2, 4)),
        ("s = Shape(z) y = Reshape(x, s)", (6, 2), (7, 2)),
    ],
)
def test_sizes_that_contradict_each_other(body, good, bad, device):
    context = context_for("float[a, b] x, float[c, d] z", body, device)
    expected = run(context, x=X, z=normal(*good))
    with pytest.raises(camshaft.Error, match="y_node"):
        run(context, z=normal(*bad))
    np.testing.assert_array_equal(run(context, z=normal(*good)), expected)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint8", "uint64"])
def test_integer_division_never_traps(dtype, device):
    """By zero it gives zero, and the one quotient that is too large wraps round."""
    body = "q = Div(a, b) m = Mod(a, b) r = Mod<fmod = 1>(a, b) y = Concat<axis = 0>(q, m, r)"
    lowest = np.iinfo(dtype).min
    a, b = np.array([7, 0, lowest, 7], dtype), np.array([0, 0, -1 if lowest else 1, 2], dtype)
    expected = [0, 0, lowest, 3] + [0, 0, 0, 1] * 2
    for fed in ({"a": a, "b": b}, {"a": a}, {}):  # The others are constants, which are folded.
        fixed = {name: value for name, value in (("a", a), ("b", b)) if name not in fed}
        context = context_for(", ".join(f"{dtype}[4] {name}" for name in fed), body, device, f"{dtype}[]", **fixed)
        assert run(context, **fed).tolist() == expected


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def pairs(x):
    return x.reshape(len(x), -1, 2)


erf = np.vectorize(math.erf)
W = normal(18, 18) * (np.arange(18) % 3 > 0)  # Zero times infinity is NaN, so no weight may be skipped.
FORMULAS = {
    "Relu(x)": lambda x: np.maximum(x, 0),
    "LeakyRelu(x)": lambda x: np.where(x < 0, 0.01 * x, x),
    "Elu(x)": lambda x: np.where(x < 0, np.expm1(x), x),
    "Clip(x, zero, one)": lambda x: np.clip(x, 0, 1),
    "HardSigmoid(x)": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    "Max(x, zero)": lambda x: np.maximum(x, 0),
    "Min(one, x)": lambda x: np.minimum(x, 1),
    "Sigmoid(x)": sigmoid,
    "Softplus(x)": lambda x: np.logaddexp(x, 0),
    "Gelu(x)": lambda x: 0.5 * x * (1 + erf(x / math.sqrt(2))),
    "Erf(x)": erf,
    **{f"{name}(x)": getattr(np, name.lower()) for name in ("Exp", "Log", "Sqrt", "Tanh", "Sin", "Cos", "Abs", "Sign")},
    **{f"{name}(x)": getattr(np, name.lower()) for name in ("Floor", "Ceil", "Round", "Reciprocal")},
    "Mul(x, zero)": lambda x: x * 0,
    "Sub(x, x)": lambda x: x - x,
    "Div(x, x)": lambda x: x / x,
    "Pow(x, zero)": lambda x: x**0,
    "ReduceMax(x, last)": lambda x: x.max(-1, keepdims=True),
    "ReduceMin(x, last)": lambda x: x.min(-1, keepdims=True),
    "ReduceSum(x, last)": lambda x: x.sum(-1, keepdims=True),
    "ReduceMax(x, first)": lambda x: x.max(0, keepdims=True),
    "ReduceLogSumExp(x, last)": lambda x: np.log(np.exp(x).sum(-1, keepdims=True)),
    "CumSum(x, last)": lambda x: x.cumsum(-1),
    "Softmax(x)": softmax,
    "LayerNormalization(x, ones)": lambda x: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5),
    "MatMul(x, w)": lambda x: (x[:, :, None] * W).sum(1),
    "Relu(product)": lambda x: np.maximum((x[:, :, None] * W).sum(1), 0),
    "MaxPool<kernel_shape = [2], strides = [2]>(image)": lambda x: pairs(x).max(-1)[None],
    "AveragePool<kernel_shape = [2], strides = [2]>(image)": lambda x: pairs(x).mean(-1)[None],
}


@pytest.fixture(scope="module")
def extreme_results(device):
    """Each row has one extreme value, in the body of a vector or in its tail."""
    x = normal(9, 18)
    for row, value in enumerate([np.nan, np.inf, -np.inf] * 2 + [0.0, -0.0]):
        x[row, 2 if row < 3 else 17] = value
    outputs = ", ".join(f"float[] y{i}" for i in range(len(FORMULAS)))
    body = "\n".join(f"y{i} = {formula}" for i, formula in enumerate(FORMULAS))
    text = f"g (float[9, 18] x) => ({outputs}) {{ product = MatMul(x, v) image = Unsqueeze(x, first) {body} }}"
    constants = {"zero": np.float32(0), "one": np.float32(1), "first": np.array([0]), "last": np.array([1])}
    model = parse(text, w=W, v=W, ones=np.ones(18, np.float32), **constants)
    return x, dict(zip(FORMULAS, camshaft.build(model, device=device).run({"x": x}).values(), strict=True))


@pytest.mark.parametrize("formula", FORMULAS)
def test_nan_and_infinity_propagate(formula, extreme_results):
    x, results = extreme_results
    with np.errstate(all="ignore"):
        expected = FORMULAS[formula](x.astype(np.float64))
    np.testing.assert_allclose(results[formula], expected, rtol=1e-5, atol=1e-5)


def test_a_hash_of_sizes_wraps_in_32_bits(device):
    text = """g (float[n] x) => (bool[n] is_negative, int64[1] hash) {
        size = Shape(x)  count = Squeeze(size)  places = Range(zero, count, one)
        spread = Mul(places, factor)  narrow = Cast<to = 6>(spread)  is_negative = Less(narrow, narrow_zero)
        product = Mul(size, factor)  wrapped = Cast<to = 6>(product)  hash = Cast<to = 7>(wrapped) }"""
    factor = np.array(1103515245)
    model = parse(text, zero=np.array(0), one=np.array(1), factor=factor, narrow_zero=np.array(0, np.int32))
    found = camshaft.build(model, device=device).run({"x": normal(6)})
    np.testing.assert_array_equal(found["is_negative"], (np.arange(6) * factor).astype(np.int32) < 0)
    np.testing.assert_array_equal(found["hash"], (np.array([6]) * factor).astype(np.int32))


@pytest.mark.parametrize("reach", [2**24, 2**32 + 1])
def test_a_window_may_reach_far_into_the_padding(device, reach):
    text = f"g (float[1, 16, 5] x) => (float[] y) {{ y = Conv<dilations = [{reach}], pads = [{reach}, 0]>(x, w) }}"
    x, w = normal(1, 16, 5), normal(16, 16, 2, seed=1)
    found = camshaft.build(parse(text, w=w), device=device).run({"x": x})["y"]
    np.testing.assert_allclose(found, w[:, :, 1] @ x, atol=1e-5)
