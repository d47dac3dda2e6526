import gc
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest

import camshaft
from small_models import assert_identical, encoder, normal, parse, tokens

PLAIN = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
PLAIN += ["bool", "float16", "float32", "float64"]
NARROW = ["bfloat16", "int2", "uint2", "int4", "uint4", "float4_e2m1fn", "float8_e8m0fnu"]
NARROW += ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]


def build(text, **options):
    return camshaft.build(parse(text, **options), device="cpu")


def cast_both_ways(dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    inputs = [onnx.helper.make_tensor_value_info(*each, ["n"]) for each in [("x", code), ("wide", 1)]]
    outputs = [onnx.helper.make_tensor_value_info(*each, ["n"]) for each in [("widened", 1), ("y", code)]]
    nodes = [
        onnx.helper.make_node("Cast", [i.name], [o.name], to=o.type.tensor_type.elem_type)
        for i, o in zip(inputs, outputs, strict=True)
    ]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "g", inputs, outputs), opset_imports=[onnx.helper.make_opsetid("", 25)]
    )
    return model.SerializeToString()


@pytest.fixture(scope="module")
def negate():
    return build("g (float[rows, columns] x) => (float[rows, columns] y) { y = Neg(x) }")


@pytest.mark.parametrize("dtype", [np.dtype(t) for t in PLAIN + [getattr(ml_dtypes, n) for n in NARROW]], ids=str)
def test_every_type_goes_in_and_out(dtype):
    values = {"bool": [0, 1], "float8_e8m0fnu": [0.5, 4]}.get(
        dtype.name, [0, 1, 3] if "uint" in dtype.name else [-2, 1]
    )
    wide = np.array(values, np.float32)
    engine = camshaft.build(cast_both_ways(dtype), device="cpu")
    assert engine.inputs[0].dtype == dtype
    found = engine.run({"x": wide.astype(dtype), "wide": wide})
    np.testing.assert_array_equal(found["widened"], wide, strict=True)
    assert found["y"].dtype == dtype
    assert found["y"].tobytes() == wide.astype(dtype).tobytes()


def test_a_narrow_type_without_ml_dtypes_says_what_to_install():
    script = """if True:
        import sys, camshaft
        sys.modules["ml_dtypes"] = None
        camshaft.build(sys.stdin.buffer.read(), device="cpu").outputs"""
    model = cast_both_ways(np.dtype(ml_dtypes.bfloat16))
    result = subprocess.run([sys.executable, "-c", script], input=model, capture_output=True)
    assert b"camshaft.Error: NumPy has no bfloat16: pip install -U ml_dtypes" in result.stderr


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda x: x[::-1, ::2],
        lambda x: x[:, :1],
        lambda x: x[:1, ::-1],
        lambda x: x[:0],
        lambda x: x.astype(">f4"),
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: np.frombuffer(x.tobytes(), np.float32).reshape(x.shape),
        lambda x: np.frombuffer(b"?" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
        lambda x: x.tolist(),
    ],
)
def test_any_arrangement_in_memory(negate, arrange):
    x = arrange(normal(4, 6))
    np.testing.assert_array_equal(negate.run({"x": x})["y"], -np.asarray(x, np.float32), strict=True)


def test_scalars_and_lists_take_the_declared_type_only_without_loss():
    engine = build("g (int8 a, int8[n] b) => (int8[n] y, int8 z) { y = Add(a, b)\n z = Neg(a) }")
    found = engine.run({"a": 2, "b": [1, -3]})
    assert_identical(found, {"y": np.array([3, -1], np.int8), "z": np.array(-2, np.int8)})
    for b, message in [([300], "do not fit"), ([1.5], "must be i8, not f64"), (np.array([1j]), "not complex128")]:
        with pytest.raises(camshaft.Error, match=message):
            engine.run({"a": np.int8(2), "b": b})


@pytest.mark.parametrize("dtype", [object, str])
def test_strings(dtype):
    engine = build("g (string[a, b] x) => (string[b, a] y) { y = Transpose(x) }")
    x = np.array([["", "猫", "a\0b"], ["\udcff", "long" * 20, " "]], dtype)
    found = engine.run({"x": x})["y"]
    assert found.dtype == object
    assert found.tolist() == x.T.tolist()
    with pytest.raises(camshaft.Error, match="must all be strings"):
        engine.run({"x": np.array([[None]])})


def test_a_list_of_strings_is_taken_as_it_is():
    engine = build("g (string[n] x) => (string[n] y) { y = Identity(x) }")
    assert engine.run({"x": ["a\0", b"\xff"]})["y"].tolist() == ["a\0", "\udcff"]
    with pytest.raises(camshaft.Error, match="must all be strings"):
        engine.run({"x": ["a", 1]})


def test_node_names_and_metadata_need_not_be_utf8():
    model = onnx.load_from_string(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"))
    onnx.helper.set_model_props(model, {"place": "cafe"})
    data = model.SerializeToString().replace(b"cafe", b"caf\xe9").replace(b"y_node", b"y_nod\xe9")
    engine = camshaft.build(data, device="cpu")
    assert engine.metadata["place"] == "caf\ufffd"
    assert engine.inspect().steps[0].nodes[0].name == "y_nod\ufffd"
    assert "y_nod\ufffd" in engine.report()


def test_sequences_are_lists():
    engine = build("g (seq(float[?]) s, float[?] x) => (seq(float[?]) y) { y = SequenceInsert(s, x) }")
    assert (engine.inputs[0].container, engine.inputs[0].dtype) == ("sequence", np.float32)
    for items in ([], [normal(2), normal(5)]):
        found = engine.run({"s": items, "x": normal(3)})["y"]
        assert [item.tolist() for item in found] == [item.tolist() for item in [*items, normal(3)]]
    with pytest.raises(camshaft.Error, match='"s" must hold f32 tensors, not f64'):
        engine.run({"s": [np.zeros(2)], "x": normal(3)})
    with pytest.raises(camshaft.Error, match="must be a list of arrays"):
        engine.run({"s": normal(2), "x": normal(3)})


def test_optionals_are_a_value_or_none():
    text = (
        "g (optional(float[2]) x) => (bool has, optional(float[2]) y) { has = OptionalHasElement(x)\n y = Identity(x) }"
    )
    engine = build(text)
    assert_identical(engine.run({"x": normal(2)}), {"has": np.array(True), "y": normal(2)})
    assert engine.run({"x": None}) == engine.run({}) == {"has": False, "y": None}


def test_outputs_are_the_callers_own():
    engine = build("g (float[n] x) => (float[n] same, float[n] y) { same = Identity(x)\n y = Neg(x) }")
    x = normal(5)
    first = engine.run({"x": x})
    x[:] = 0
    engine.run({"x": x})
    del engine
    gc.collect()
    first["y"] *= -1
    assert_identical(first, {"same": normal(5), "y": normal(5)})


def test_a_context_keeps_its_engine_and_inputs_alive():
    context = build("g (float[n] x) => (float[n] y) { y = Neg(x) }").create_context()
    context.set_input("x", normal(100_000))
    gc.collect()
    context.run()
    np.testing.assert_array_equal(context.output("y"), -normal(100_000))


def test_engines_and_errors_pickle():
    engine = camshaft.build(encoder(), device="cpu", threads=1)
    copy = pickle.loads(pickle.dumps(engine))
    assert copy.summary == engine.summary
    assert_identical(copy.run(tokens(2, 5)), engine.run(tokens(2, 5)))
    error = pickle.loads(pickle.dumps(camshaft.Error("lost", "device")))
    assert (str(error), error.kind) == ("lost", "device")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda engine: engine.run(normal(2, 2)),
        lambda engine: engine.run({1: normal(2, 2)}),
        lambda engine: engine.run({"x": None}),
        lambda engine: engine.run({"x": [[1], [2, 3]]}),
        lambda engine: engine.save(None),
        lambda engine: engine.save("a\0b"),
        lambda engine: engine.create_context().set_seed(-1),
        lambda engine: camshaft.build(42),
        lambda engine: camshaft.build(b""),
        lambda engine: camshaft.load(engine.serialize(), threads="two"),
    ],
)
def test_every_failure_is_an_error(negate, mistake):
    with pytest.raises(camshaft.Error):
        mistake(negate)
