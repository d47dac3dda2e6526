"""Operators against ONNX Runtime, where ONNX's suite is thin: one engine at several sizes, and older opsets."""

import itertools

import numpy as np
import pytest

import camshaft
from small_models import assert_matches, normal, onnx_runtime, parse

IMAGES = [(1, 4, 7, 8), (2, 4, 5, 11), (1, 4, 6, 6)]
MATRICES = [(3, 4), (1, 7), (6, 1)]
WITH_EMPTY = [*MATRICES, (0, 3), (2, 0)]
WEIGHTS = {"filters": normal(4, 2, 3, 2), "four": normal(4, seed=1), "two": normal(2, seed=2)}


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>() "


def number(name, value):
    return f"{name} = Constant<value_{type(value).__name__} = {value}>() "


def loop(body, limit="limit", condition="", start="x", results="y"):
    outputs = ", ".join(f"float[] {name}" for name in ["next", "item"][: len(results.split(","))])
    header = f"b (int64 i, bool go, float[] state) => (bool again, {outputs})"
    return number("limit", 3) + f"{results} = Loop({limit}, {condition}, {start}) <body = {header} {{ {body} }}> "


PADS = ['auto_pad = "SAME_UPPER"', 'auto_pad = "SAME_LOWER"', 'auto_pad = "VALID"', "pads = [1, 0, 2, 1]"]
CEIL = "kernel_shape = [3, 2], strides = [2, 3], pads = [1, 1, 2, 0], ceil_mode = 1"
# Each is (opset, nodes from x to y, the shapes of x).
CASES = [
    *((21, f"y = Conv<group = 2, strides = [2, 3], {pads}>(x, filters, four)", IMAGES) for pads in PADS),
    *((21, f"y = ConvTranspose<group = 2, strides = [2, 2], {pads}>(x, filters, four)", IMAGES) for pads in PADS),
    *((21, f"y = MaxPool<kernel_shape = [3, 2], strides = [2, 2], {pads}>(x)", IMAGES) for pads in PADS),
    (21, "y = ConvTranspose<strides = [3, 2], dilations = [2, 1], output_padding = [2, 1]>(x, filters)", IMAGES),
    (21, f"y = AveragePool<{CEIL}, count_include_pad = 1>(x)", IMAGES),
    (21, f"y = AveragePool<{CEIL}>(x)", IMAGES),
    (21, f"v, i = MaxPool<{CEIL}, storage_order = 1>(x) y = Cast<to = 1>(i)", IMAGES),
    (
        21,
        "v, i = MaxPool<kernel_shape = [2, 2], dilations = [2, 1], pads = [1, 1, 1, 1]>(x) y = Cast<to = 1>(i)",
        IMAGES,
    ),
    (21, "y = GlobalLpPool<p = 3>(x)", IMAGES),
    (21, "y = LRN<size = 3, alpha = 0.5>(x)", IMAGES),
    (21, "y = InstanceNormalization(x, four, four)", IMAGES),
    (21, "y = GroupNormalization<num_groups = 2>(x, four, four)", IMAGES),
    (9, "y = Hardmax<axis = 2>(x)", IMAGES),
    (9, "y = LogSoftmax(x)", IMAGES),
    (9, "y = Slice<starts = [1, -3], ends = [1000, -1]>(x)", WITH_EMPTY),
    (9, "y = Clip<max = 0.5>(x)", MATRICES),
    (9, "y = Pad<pads = [1, 0, 0, -1], value = 2.0>(x)", MATRICES[:2]),
    (11, "y = Squeeze(x)", [*MATRICES, (1, 1)]),
    (11, "y = ReduceL1<axes = [1, -1]>(x)", MATRICES),
    (21, ints("r", 2, 3) + "y = Tile(x, r)", WITH_EMPTY),
    (21, "y = Trilu<upper = 0>(x)", WITH_EMPTY),
    (21, ints("a", 1) + "y = ReduceLogSumExp(x, a)", MATRICES),
    (21, "a, y = Split<axis = 1, num_outputs = 2>(x)", MATRICES[:2]),
    (21, "n = Size(x) " + number("a", 2) + number("d", -3) + "r = Range(n, a, d) y = Cast<to = 1>(r)", WITH_EMPTY),
    (21, "n = Size(x) f = Cast<to = 1>(n) " + number("a", 0.5) + number("d", 1.5) + "y = Range(a, f, d)", WITH_EMPTY),
    (21, 'y = Einsum<equation = "ab,cb,cd->da">(x, x, x)', MATRICES),
    (21, 'y = Einsum<equation = "...ij, ...kj">(x, x)', IMAGES),
    (21, 'y = Einsum<equation = "abcd,b->c">(x, four)', IMAGES),
    (21, 'y = Einsum<equation = "ab,cd->dbca">(x, x)', MATRICES),
    (21, 'y = Einsum<equation = "aBii->iB">(x)', IMAGES[2:]),
    (21, loop("again = Identity(go) next = Concat<axis = 1>(state, x)"), MATRICES),
    (21, loop("again = Identity(go) next = Transpose(state)"), MATRICES),
    (21, ints("one", 1) + loop("again = Identity(go) a = Add(i, one) next = Unsqueeze(state, a)"), MATRICES),
    (21, loop("again = Identity(go) next = Add(state, x) item = Tanh(next)", results="last, y"), MATRICES),
    (
        21,
        number("top", 50.0)
        + "go = Constant<value = bool {1}>() start = Abs(x) "
        + loop("next = Add(state, state) m = ReduceMax<keepdims = 0>(next) again = Less(m, top)", '""', "go", "start"),
        MATRICES,
    ),
    (
        21,
        """last, y = Scan(four, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
           scan_output_axes = [1], scan_output_directions = [1],
           body = b (float[] s, float[] c) => (float[] t, float[] u) {
           m = ReduceMax<keepdims = 0>(c) t = Add(s, m) u = Mul(t, four) }>""",
        MATRICES,
    ),
    (21, "s = SplitToSequence<axis = 1, keepdims = 0>(x) y = ConcatFromSequence<axis = 0, new_axis = 1>(s)", MATRICES),
    (21, "s = SplitToSequence(x) y = ConcatFromSequence<axis = 1>(s)", MATRICES),
    (
        21,
        number("n", 2)
        + number("i", -1)
        + "s = SplitToSequence(x, n) t = SequenceInsert(s, x, i) u = SequenceErase(t) "
        + "y = ConcatFromSequence<axis = 0>(u)",
        MATRICES,
    ),
]


@pytest.mark.parametrize(("opset", "body", "shapes"), CASES)
def test_at_several_sizes(device, opset, body, shapes):
    sizes = ", ".join(f"d{axis}" for axis in range(len(shapes[0])))
    weights = {name: value for name, value in WEIGHTS.items() if name in body}
    model = parse(f"g (float[{sizes}] x) => (float[] y) {{ {body} }}", opset, **weights)
    engine, peer = camshaft.build(model, device=device), onnx_runtime(model)
    for shape in shapes:
        inputs = {"x": normal(*shape)}
        assert_matches(engine.run(inputs), peer(inputs))


@pytest.mark.parametrize("step", [1, 2, -1, -3, 2**63 - 1, -(2**63) + 1])
def test_slice_bounds(step):
    """Every kind of bound, both as a constant and as data."""
    bounds = [-(2**63), -(2**31), -9, -2, 0, 1, 5, 9]
    pairs = list(itertools.product([*bounds, 2**63 - 1], bounds if step < 0 else [*bounds, 2**31 - 1, 2**63 - 1]))
    outputs = ", ".join(f"float[?] y{i}" for i in range(len(pairs)))
    nodes = "".join(
        f"{ints(f's{i}', s)} {ints(f'e{i}', e)} y{i} = Slice(x, s{i}, e{i}, , step) " for i, (s, e) in enumerate(pairs)
    )
    fixed = camshaft.build(parse(f"g (float[n] x) => ({outputs}) {{ {nodes} }}", step=np.int64([step])), device="cpu")
    text = "g (float[n] x, int64[1] s, int64[1] e, int64[1] step) => (float[?] y) { y = Slice(x, s, e, , step) }"
    free = camshaft.build(parse(text), device="cpu")
    for size in (0, 1, 5):
        x = np.arange(size, dtype=np.float32)
        for (start, end), from_constants in zip(pairs, fixed.run({"x": x}).values(), strict=True):
            # Unlike Python, ONNX moves a backward slice's start up to the first element.
            expected = x.tolist()[max(start, -size) : end : step]
            assert from_constants.tolist() == expected, (size, start, end)
            assert free.run({"x": x, "s": [start], "e": [end], "step": [step]})["y"].tolist() == expected


@pytest.mark.parametrize(("shape", "expected"), [([0, -1], (2, 6)), ([-1, 0], (4, 3)), ([3, 4], (3, 4))])
def test_reshape_by_data(device, shape, expected):
    model = parse("g (float[a, 3, 2] x, int64[2] s) => (float[?, ?] y) { y = Reshape(x, s) }")
    engine, x = camshaft.build(model, device=device), normal(2, 3, 2)
    np.testing.assert_array_equal(engine.run({"x": x, "s": shape})["y"], x.reshape(expected))
    for wrong in ([-1, -1], [5, -1], [-2, 6], [2, 2]):
        with pytest.raises(camshaft.Error, match="Reshape"):
            engine.run({"x": x, "s": wrong})


@pytest.mark.parametrize(
    "link",
    [
        "Slice({}, one, back, two)",
        "Slice({}, zero, back, two)",
        "Slice({}, zero, many, two)",
        "Slice({}, last, back, two)",
        'MaxPool<kernel_shape = [3], strides = [2], auto_pad = "SAME_UPPER">({})',
        "MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>({})",
    ],
)
def test_sizes_stay_simple_along_a_chain(link):
    numbers = (
        ints("zero", 0) + ints("one", 1) + ints("two", 2) + ints("back", -1) + ints("many", 500) + ints("last", -90)
    )
    nodes = " ".join(f"x{i + 1} = {link.format(f'x{i}')}" for i in range(40))
    model, inputs = parse(f"g (float[1, 1, n] x0) => (float[] x40) {{ {numbers} {nodes} }}"), {"x0": normal(1, 1, 100)}
    assert_matches(camshaft.build(model, device="cpu").run(inputs), onnx_runtime(model)(inputs))
