import io
import json
import struct

import ml_dtypes
import numpy as np
import pytest

import camshaft
from small_models import assert_identical, encoder, encoder_weights, normal, onnx_runtime, parse, tokens

FORMATS = {"safetensors": "w.safetensors", "npz": "w.npz", "tvm": "w.params"}
CODES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
WEIGHTS = dict(
    sorted(
        {
            **{f"type {code}": (np.arange(15).reshape(3, 5) % 7).astype(code) for code in CODES},
            "scalar": np.array(2.5, np.float32),
            "empty": np.zeros((3, 0), np.float32),
            '/layer.0/"权重"\n::x': normal(2, 3, 4),
            "long" * 70: normal(3),
        }.items()
    )
)
# {"w": float32[2] = {1, 2}}, as TVM lays it out.
TVM_EXAMPLE = bytes.fromhex(
    "B79C04054F8DE5F7 0000000000000000 0100000000000000 0100000000000000 77 0100000000000000"
    "3FA1B496F0405EDD 0000000000000000 01000000 00000000 01000000 02200100"
    "0200000000000000 0800000000000000 0000803F 00000040"
)


def refusal(source):
    with pytest.raises(camshaft.Error) as error:
        camshaft.read_weights(source)
    assert error.value.kind != "internal"
    return str(error.value)


def safetensors_file(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("weights", [WEIGHTS, {}], ids=["all types", "none"])
def test_round_trip(format, weights, tmp_path):
    path = tmp_path / f"我的 {FORMATS[format].upper()}"
    camshaft.write_weights(path, weights)
    assert path.read_bytes() == camshaft.serialize_weights(weights, format)
    assert_identical(camshaft.read_weights(path), weights)
    assert_identical(camshaft.read_weights(path.read_bytes()), weights)


def test_the_safetensors_package_both_ways():
    package = pytest.importorskip("safetensors.numpy")
    assert_identical(camshaft.read_weights(package.save(WEIGHTS, metadata={"format": "pt"})), WEIGHTS)
    assert_identical(dict(sorted(package.load(camshaft.serialize_weights(WEIGHTS)).items())), WEIGHTS)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_numpy_both_ways(save):
    save(file := io.BytesIO(), **WEIGHTS)
    assert_identical(camshaft.read_weights(file.getbuffer()), WEIGHTS)
    assert_identical(dict(np.load(io.BytesIO(camshaft.serialize_weights(WEIGHTS, "npz")))), WEIGHTS)


def test_an_archive_whose_directory_lies_at_the_number_of_a_signature():
    overhead = camshaft.serialize_weights({"w": np.zeros(1, np.uint8)}, "npz").index(b"PK\1\2") - 1
    count = int.from_bytes(b"PK\5\6", "little") - overhead
    contents = camshaft.serialize_weights({"w": np.zeros(count, np.uint8)}, "npz")
    assert contents[-22:].count(b"PK\5\6") == 2
    assert camshaft.read_weights(contents)["w"].shape == (count,)


def test_tvms_layout():
    weights = {"w": np.array([1, 2], np.float32)}
    assert camshaft.serialize_weights(weights, "tvm") == TVM_EXAMPLE
    assert_identical(camshaft.read_weights(TVM_EXAMPLE), weights)
    saved_from_a_gpu = TVM_EXAMPLE[:57] + b"\x02" + TVM_EXAMPLE[58:]
    assert_identical(camshaft.read_weights(saved_from_a_gpu), weights)


@pytest.mark.parametrize("format", FORMATS)
def test_narrow_types_come_back_to_an_engine(format):
    text = "g (float[4] x) => (float[4] y) { a = Cast<to = 1>(half)\n b = Cast<to = 1>(nibbles)\n y = Sum(x, a, b) }"
    old = {"half": np.array([2, 3, 4, 5], ml_dtypes.bfloat16), "nibbles": np.array([2, 3, 4, 5], ml_dtypes.int4)}
    new = {"half": np.array([0.5, -3, 9, 7], ml_dtypes.bfloat16), "nibbles": np.array([-8, 7, 0, 1], ml_dtypes.int4)}
    engine = camshaft.build(parse(text, **old), device="cpu")
    engine.refit(camshaft.serialize_weights(new, format))
    assert engine.run({"x": [0, 0, 0, 0]})["y"].tolist() == [-7.5, 4, 9, 8]
    with pytest.raises(camshaft.Error, match=r'"half" must be bf16.*"nibbles" must be i4'):
        engine.refit({"half": np.full(4, 1.001, np.float32), "nibbles": np.full(4, 8, np.int8)})


@pytest.mark.parametrize("format", FORMATS)
def test_an_engine_takes_each_format_from_a_path_or_bytes(format, device, tmp_path):
    path, weights, inputs = tmp_path / FORMATS[format], encoder_weights(seed=1), tokens(2, 9)
    camshaft.write_weights(path, weights)
    built = camshaft.build(encoder(), device=device)
    stripped, contents = built.serialize(strip_weights=True), bytearray(path.read_bytes())
    engines = [camshaft.load(stripped, weights=path), camshaft.load(stripped, weights=contents), built]
    built.refit(path)
    # Neither the file nor the bytes are needed any more.
    contents[:] = bytes(len(contents))
    path.write_bytes(b"")
    expected = onnx_runtime(encoder(weights))(inputs)
    for engine in engines:
        assert_identical(engine.weights(), weights)
        np.testing.assert_allclose(engine.run(inputs)["mean"], expected["mean"], atol=1e-4)


def test_an_engine_takes_another_engines_weights():
    engine = camshaft.build(encoder(), device="cpu")
    engine.refit(camshaft.build(encoder(encoder_weights(seed=1)), device="cpu").serialize())
    assert_identical(engine.weights(), encoder_weights(seed=1))


@pytest.mark.parametrize("layer", ["y = Gemm(x, w, b)", "p = MatMul(x, w)\n y = Add(p, b)"])
def test_the_bias_of_a_single_output_is_a_weight(layer, device):
    text, x = f"g (float[n, 4] x) => (float[n, 1] y) {{ {layer} }}", normal(3, 4)
    engine = camshaft.build(parse(text, w=normal(4, 1), b=np.zeros(1, np.float32)), device=device)
    fresh = {"w": normal(4, 1, seed=1), "b": normal(1, seed=2)}
    engine.refit(parse(text, **fresh))
    assert_identical(engine.weights(), fresh)
    np.testing.assert_allclose(engine.run({"x": x})["y"], x @ fresh["w"] + fresh["b"], atol=1e-5)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("end", [b"", b"\0"])
def test_a_blob_cut_at_its_first_zero_byte(format, end):
    blob = camshaft.serialize_weights(encoder_weights(), format)
    cut = blob[: blob.index(0)] + end
    assert "passed through a C string" in refusal(cut)
    with pytest.raises(camshaft.Error, match="passed through a C string"):
        camshaft.build(encoder(), device="cpu").refit(cut)


@pytest.mark.parametrize("name", ["deploy.params", "/模型/a b.safetensors\0"])
def test_a_name_given_as_bytes(name):
    assert "looks like a file's name" in refusal(name.encode())


def test_contents_given_as_a_path():
    assert "must be given as bytes" in refusal(TVM_EXAMPLE.decode("latin-1"))


def test_mxnets_params(tmp_path):
    contents = struct.pack("<QQQI", 0x112, 0, 1, 0xF993FAC9) + bytes(40)
    (tmp_path / "resnet-0000.params").write_bytes(contents)
    assert "from MXNet" in refusal(contents)
    assert "from MXNet" in refusal(tmp_path / "resnet-0000.params")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dtype": "C64"}, "C64 is not supported"),
        ({"dtype": 1}, '"dtype" is missing or damaged'),
        ({"shape": [-2]}, '"shape" is missing or damaged'),
        ({"shape": [2**63]}, "negative size"),
        ({"shape": [2**40, 2**40]}, "too large"),
        ({"shape": [3]}, "takes 12 bytes"),
        ({"shape": [2**40], "data_offsets": [0, 2**42]}, "truncated"),
        ({"data_offsets": [4, 12]}, "begins at 4"),
        ({"data_offsets": [8, 0]}, '"data_offsets" is damaged'),
    ],
    ids=str,
)
def test_a_safetensors_header_that_lies(change, cause):
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | change
    message = refusal(safetensors_file({"w": entry}, bytes(8)))
    assert 'tensor "w"' in message and cause in message


@pytest.mark.parametrize("format", FORMATS)
def test_damage(format):
    weights = {"a": normal(2, 3), "b": np.arange(3)}
    whole = camshaft.serialize_weights(weights, format)
    for size in range(len(whole)):
        refusal(whole[:size])
    for at in range(len(whole)):
        try:
            found = camshaft.read_weights(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        except camshaft.Error as error:
            assert error.kind in ("invalid", "unsupported")
        else:
            assert len(found) <= 2


def test_what_cannot_be_written_leaves_the_old_file(tmp_path):
    (path := tmp_path / "w.safetensors").write_bytes(b"old")
    for weights, cause in [({"s": np.array(["text"])}, "numbers"), ({"__metadata__": normal(2)}, "for itself")]:
        with pytest.raises(camshaft.Error, match=cause):
            camshaft.write_weights(path, weights)
    with pytest.raises(camshaft.Error, match=r"ends in \.safetensors, \.npz or \.params"):
        camshaft.write_weights(tmp_path / "w.bin", WEIGHTS)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"
