"""CONNX_RUNTIME may name a program, as for connx_cases.py, in which converted models then run too."""

import os
import shutil
import struct
from pathlib import Path

import connx_cases
import numpy as np
import onnx
import pytest

import camshaft
from small_models import assert_identical, assert_matches, convnet, convnet_weights, normal, onnx_runtime, parse

MNIST = Path(__file__).parents[3] / "shared" / "connx-mnist"
RELU = "g (float[n, 3] x) => (float[n, 3] y) { sum = Add(x, b)\n y = Relu(sum) }"
BIAS = np.array([1, -2, 3], np.float32)
SPECIAL = np.array([0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-12, -1e-12, 7, 1e20, -1e20, np.inf, -np.inf, np.nan], "f4")


def data_file(array):
    code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return struct.pack(f"<{2 + array.ndim}I", code, array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def converted(tmp_path):
    """Converts a serialised model, and gives its folder."""

    def convert(model, **options):
        (tmp_path / "model.onnx").write_bytes(model)
        camshaft.convert(tmp_path / "model.onnx", tmp_path / "connx", **options)
        return tmp_path / "connx"

    return convert


def add_data_set(folder, inputs):
    (data_set := folder / "test_data_set_0").mkdir(exist_ok=True)
    for i, values in enumerate(inputs.values()):
        (data_set / f"input_{i}.data").write_bytes(data_file(values))
    return connx_cases.numbered(data_set, "input")


def refusal(folder, **options):
    with pytest.raises(camshaft.Error) as error:
        camshaft.build(folder, device="cpu", **options)
    assert error.value.kind != "internal"
    return str(error.value)


# ---- Writing ----


def test_the_files_byte_for_byte(converted):
    folder = converted(parse(RELU, opset=14, b=BIAS))
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {
        "model.connx": b"connx 5\nopset_import 1 0  14\ngraph 1\n",
        "0.text": b"value_info 4\ninitializer 1\noutput 1 3\ninput 1 2\nnode 2\n"
        b"Add_14 1 2 0 4 2 1\nRelu_14 1 1 0 3 4\n",
        "0_1.data": data_file(BIAS),
    }


def test_attributes_comments_and_references(converted):
    text = "g (float[1, 1, 4, 4] x) => (float[1, 1, 4, 4] c, float[1, 1, 4, 4] y) {"
    text += "c = Conv<pads = [1, 1, 1, 1]>(x, w)\n l = LeakyRelu<alpha = 0.25>(c)\n y = Mul(l, l) }"
    lines = (converted(parse(text, w=normal(1, 1, 3, 3)), comments=True) / "0.text").read_text().splitlines()
    assert lines[4:] == [
        "node 5",
        "Conv_11 1 2 6 3 2 1 3 6 NOTSET 7 0 2 1 7 2 3 3 7 4 1 1 1 1 7 0 # 6 c_node 1 c 1 x 1 w 8 auto_pad 9 dilations "
        "5 group 12 kernel_shape 4 pads 7 strides",
        "_ref_0 0 1 1 3 2 2",
        "LeakyRelu_16 1 1 1 5 3 1 0.25 # 6 l_node 1 l 1 c 5 alpha",
        "_ref_0 0 1 1 5 2 2",
        "Mul_14 1 2 0 4 5 5 # 6 y_node 1 y 1 l 1 l",
    ]


def test_what_cannot_be_converted_is_listed_at_once_and_nothing_is_written(converted, tmp_path):
    text = """g (float[4] x, int64[1] k) => (float[?] top, float[4] y) <int64 zero = {0}> {
      a = Erf(x)\n b = Sqrt(a)\n c = Erf(b)\n y = CumSum(c, zero)\n top, places = TopK(y, k)\n unused = Det(w) }"""
    with pytest.raises(camshaft.Error) as error:
        converted(parse(text, w=normal(2, 2)))
    assert error.value.kind == "unsupported"
    listed = [line.strip().partition(":")[0] for line in str(error.value).splitlines()[1:]]
    assert listed == ['CumSum ("y_node")', 'Erf ("a_node" and 1 more)', 'TopK ("top_node")']
    assert os.listdir(tmp_path) == ["model.onnx"]


def test_an_unknown_operator_is_called_so(converted):
    with pytest.raises(camshaft.Error, match="Warp.*the operator is not supported"):
        converted(parse("g (float[2] x) => (float[2] y) { y = Warp(x) }"))


def test_the_first_form_of_cast_is_not_copied(converted):
    with pytest.raises(camshaft.Error, match="Cast.*not supported"):
        converted(parse('g (float[2] x) => (int32[2] y) { y = Cast<to = "INT32">(x) }', opset=1))


def test_fixed_shapes_settle_what_depends_on_sizes(converted):
    model = parse("g (float[a, b] x) => (float[] y) { s = Squeeze(x)\n y = Softmax(s) }")
    with pytest.raises(camshaft.Error, match="Softmax.*known only when the model runs"):
        converted(model)
    with pytest.raises(camshaft.Error, match='"x" is declared as .* cannot be'):
        converted(model, shapes={"x": (4,)})
    inputs = {"x": normal(1, 4)}
    engine = camshaft.build(converted(model, shapes={"x": (1, 4)}, comments=True), device="cpu")
    assert_matches(engine.run(inputs), onnx_runtime(model)(inputs))


def check_conversion(converted, model, *input_sets):
    folder = converted(model)
    runtimes = [connx_cases.in_camshaft]
    if program := os.environ.get("CONNX_RUNTIME"):
        runtimes.append(connx_cases.in_program(program))
    for inputs in input_sets:
        files = add_data_set(folder, inputs)
        for run in runtimes:
            for found, expected in zip(run(folder, files), onnx_runtime(model)(inputs).values(), strict=True):
                atol = 0 if inputs["x"] is SPECIAL else 1e-5
                np.testing.assert_allclose(found, expected, rtol=1e-5, atol=atol, strict=True)


@pytest.mark.parametrize(
    "nodes",
    [
        *(f"y = {kind}(x)" for kind in ("Neg", "Sqrt", "Floor", "Ceil", "Round", "Reciprocal", "Acos", "Acosh")),
        *(f"y = {kind}(x)" for kind in ("Asinh", "Atanh", "HardSigmoid")),
        *(f"e = Constant<value_float = {e}>()\n y = Pow(x, e)" for e in ("0.0", "2.0", "3.0", "-2.0", "1.5")),
        *(f"n = Neg(x)\n a = Log(n)\n y = {kind}(a, x)" for kind in ("Min", "Max")),
        "c = IsNaN(x)\n r = Reciprocal(x)\n y = Where(c, r, x)",
    ],
)
def test_decompositions_hold_for_special_values(converted, nodes):
    check_conversion(converted, parse(f"g (float[n] x) => (float[n] y) {{ {nodes} }}"), {"x": SPECIAL})


def ints(*values):
    return np.array(values, np.int64)


IMAGE_NODES = {
    "y = Softmax<axis = 1>(x)": {},
    "y = Flatten<axis = 2>(x)": {},
    "y = ReduceSum<keepdims = 0>(x, axes)": {"axes": ints(0, 2)},
    "y = ReduceMin(x, axes)": {"axes": ints(-1)},
    "i = ArgMax<axis = 3>(x)\n y = GatherElements<axis = 3>(x, i)": {},
    "y = InstanceNormalization(x, gain, shift)": {"gain": normal(4), "shift": normal(4, seed=1)},
    "y = PRelu(x, slope)": {"slope": normal(4, 1, 1)},
    'y = Gelu<approximate = "tanh">(x)': {},
    "y = AveragePool<kernel_shape = [3, 2], pads = [1, 0, 1, 1], strides = [2, 1]>(x)": {},
    "y = MaxPool<kernel_shape = [2, 2], pads = [1, 1, 1, 1], strides = [2, 2], ceil_mode = 1>(x)": {},
    "y = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 2], output_padding = [1, 0], group = 2>(x, w, b)": {
        "w": normal(4, 3, 3, 2),
        "b": normal(6),
    },
    **{
        f'y = Pad<mode = "{mode}">(x, pads)': {"pads": ints(0, 0, 2, 1, 0, 0, 1, 2)} for mode in ("constant", "reflect")
    },
    "y = Slice(x, starts, ends, axes)": {"starts": ints(1), "ends": ints(2**63 - 1), "axes": ints(2)},
    "y = Slice(x, starts, ends, axes, starts)": {"starts": ints(-1), "ends": ints(-(2**63)), "axes": ints(3)},
    "u = Unsqueeze(x, axes)\n y = Squeeze(u, axes)": {"axes": ints(0, 3)},
    "s = Shape(x)\n y = Expand(w, s)": {"w": normal(4, 1, 1)},
    "t = Transpose<perm = [0, 1, 3, 2]>(x)\n m = ReduceMean(x, axes)\n y = MatMul(m, t)": {"axes": ints(1)},
    "q = QuantizeLinear(x, scale)\n y = DequantizeLinear(q, scale)": {"scale": np.array(0.004, np.float32)},
}


@pytest.mark.parametrize("nodes", IMAGE_NODES)
def test_decompositions_hold_for_any_size(converted, nodes):
    model = parse(f"g (float[n, 4, h, w_] x) => (float[] y) {{ {nodes} }}", **IMAGE_NODES[nodes])
    model = onnx.load_from_string(model)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    check_conversion(converted, model.SerializeToString(), {"x": normal(2, 4, 5, 6)}, {"x": normal(1, 4, 3, 7)})


def test_gemm_of_a_batch(converted):
    x, w = normal(2, 3, 4), normal(4, 5, seed=1)
    folder = converted(parse("g (float[2, 3, 4] x) => (float[2, 3, 5] y) { y = Gemm(x, w) }", 29, w=w), comments=True)
    assert_matches(camshaft.build(folder, device="cpu").run({"x": x}), {"y": x @ w})


def test_outputs_that_are_inputs_weights_or_each_other(converted):
    text = "g (float[2] x) => (float[2] x, float[2] w, float[2] a, float[2] b) { a = Neg(x)\n b = Dropout(a) }"
    check_conversion(converted, parse(text, w=normal(2)), {"x": normal(2, seed=1)})


@pytest.mark.unsanitized
@pytest.mark.parametrize("part", range(4))
def test_debians_cases_survive_the_round_trip(part, tmp_path):
    if not connx_cases.DEBIAN_CASES.exists():
        pytest.skip("needs Debian's libonnx-testdata")
    # ONNX has since corrected what these two expect, and Camshaft follows the correction.
    cases = [case for case in connx_cases.find_cases() if not case.match("*resize_downsample_*_align_corners")][part::4]
    survivors = sum(connx_cases.check_case(case, tmp_path / str(i)) for i, case in enumerate(cases))
    assert survivors >= 0.75 * len(cases)


# ---- Reading ----


def test_mnist_gives_its_published_outputs(device):
    if not MNIST.exists():
        pytest.skip(f"needs {MNIST}")
    engine = camshaft.load(camshaft.build(MNIST, device=device).serialize())
    for data_set in (MNIST / f"test_data_set_{i}" for i in range(3)):
        (image,), (scores,) = (
            connx_cases.parse_data((data_set / f"{role}_0.data").read_bytes()) for role in ("input", "output")
        )
        np.testing.assert_allclose(engine.run({"Input3": image})["Plus214_Output_0"], scores, rtol=1e-3)


def test_a_network_builds_and_refits_like_its_onnx(converted, device):
    folder, inputs = converted(convnet(), comments=True), {"image": normal(2, 16, 9, 9)}
    add_data_set(folder, {"image": normal(1, 16, 5, 5)})
    engine = camshaft.build(folder, device=device)
    assert engine.summary.shapes == ({"image": (1, 16, 5, 5)},) and engine.summary.fallbacks == ()
    assert_matches(engine.run(inputs), onnx_runtime(convnet())(inputs))
    engine.refit(converted(convnet(convnet_weights(seed=1)), comments=True))
    assert_identical(engine.weights(), convnet_weights(seed=1))


def test_types_come_from_the_options_or_the_first_data_set(converted, caplog):
    folder, ids = converted(parse("g (int32[n] x) => (int32[n] y) { y = Add(x, x) }")), np.array([1, 2], np.int32)
    assert camshaft.build(folder, device="cpu").inputs[0].dtype == np.float32
    assert '"input_0" is taken to be f32' in caplog.text
    engine = camshaft.build(folder, device="cpu", input_types={"input_0": np.int32}, shapes={"input_0": (5,)})
    assert engine.run({"input_0": ids})["output_0"].tolist() == [2, 4]
    assert 'no input "x": its inputs are "input_0"' in refusal(folder, input_types={"x": np.int32})
    add_data_set(folder, {"x": ids})
    assert camshaft.build(folder / "model.connx", device="cpu").inputs[0].dtype == np.int32
    assert camshaft.build(folder, device="cpu", input_types={"input_0": "int64"}).inputs[0].dtype == np.int64


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip("\n"),
        lambda text: text.replace("\n", " \n") + "\n",
        lambda text: text.replace("10 输入 x 1", "6 输入 x 1"),  # as onnx-connx counts
    ],
    ids=["Windows", "old Mac", "byte order mark", "no last line break", "blanks", "lengths in characters"],
)
def test_text_as_editors_save_it(converted, resave):
    model = onnx.load_from_string(parse(RELU, b=BIAS))
    model.graph.input[0].name = model.graph.node[0].input[0] = "输入 x 1"
    folder = converted(model.SerializeToString(), comments=True)
    for name in ("model.connx", "0.text"):
        (folder / name).write_bytes(resave((folder / name).read_text()).encode())
    assert camshaft.build(folder, device="cpu").run({"输入 x 1": [[1, 1, 1]]})["y"].tolist() == [[2, 0, 4]]


def test_older_forms_with_initializers_among_the_inputs(tmp_path):
    (tmp_path / "model.connx").write_text("connx 5\nopset_import 1 0  6\ngraph 1\n")
    (tmp_path / "0_1.data").write_bytes(data_file(BIAS))
    (tmp_path / "0_2.data").write_bytes(b"left over")
    nodes = [
        "Add_1 1 2 0 3 2 1 # a remark",
        "Clip_6 1 1 2 4 3 1 3.5 1 -3.402823e+38",
        "Slice_1 1 1 3 5 4 7 1 1 7 1 9223372036854775807 7 1 1",
        "Squeeze_1 1 1 1 6 5 0",
    ]
    (tmp_path / "0.text").write_text(
        "value_info 6\ninitializer 1\noutput 1 6\ninput 2 2 1\nnode 4\n" + "\n".join(nodes)
    )
    assert camshaft.build(tmp_path, device="cpu").run({"input_0": [[1, 1, 1]]})["output_0"].tolist() == [-1, 3.5]


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("model.connx", b"connx 5", b"connx 4", "version 4 of the format"),
        ("0.text", b"Relu_14", b"Softmax_13", "does not have these operators: Softmax_13"),
        ("0.text", b"node 2", b"node 3", "ends too soon"),
        ("0.text", b"node 2", "node\u00a02".encode(), "no-break space"),
        ("0.text", b"node 2", b"node 1", "more lines follow"),
        ("0.text", b"3 4\n", b"3 5\n", "at line 7: there is no tensor 5"),
        ("0.text", b"0 3 4\n", b"1 3 4 2 0\n", "Relu_14 has 0 attributes"),
        ("0.text", b"4 2 1", b"4 3 1", "depends on its own output"),
        ("0.text", b"initializer 1", b"initializer 99999999999", '0_2.data": no such file'),
        ("0.text", b"value_info", b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("0_1.data", b"\3\0\0\0", b"\xff\xff\xff\xff", "truncated"),
        ("0_1.data", b"\3\0\0\0", b"\2\0\0\0", "4 bytes follow"),
    ],
)
def test_mistakes_are_named(converted, name, old, new, cause):
    folder = converted(parse(RELU, opset=14, b=BIAS))
    (folder / name).write_bytes((folder / name).read_bytes().replace(old, new, 1))
    assert cause in refusal(folder, shapes={"input_0": (1, 3)})


def test_a_test_case_there_and_back(converted, tmp_path):
    folder, x = converted(parse(RELU, b=BIAS), comments=True), normal(2, 3)
    add_data_set(folder, {"x": x})
    (folder / "test_data_set_0" / "output_0.data").write_bytes(data_file(np.maximum(x + BIAS, 0)))
    camshaft.convert(folder, tmp_path / "onnx")
    onnx.checker.check_model(tmp_path / "onnx" / "model.onnx")
    assert_identical(onnx_runtime(tmp_path / "onnx" / "model.onnx")({"x": x}), {"y": np.maximum(x + BIAS, 0)})
    shutil.rmtree(folder)
    assert connx_cases.check_case(tmp_path / "onnx", folder)
