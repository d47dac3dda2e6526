"""Reading model files: encodings, external data, and what is refused."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import camshaft
from small_models import encoder, normal, parse

ADD = "g (float[4] x) => (float[4] y) { y = Add(x, w) }"
W, ZEROS = np.float32([1, 2, 3, 4.5]), {"x": np.zeros(4, np.float32)}


def build(model):
    return camshaft.build(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model, device="cpu")


def output_of(initializer=None, sparse=None):
    graph = helper.make_graph([helper.make_node("Identity", ["w"], ["y"])], "g", [], [onnx.ValueInfoProto(name="y")])
    graph.initializer.extend([initializer] if initializer else [])
    graph.sparse_initializer.extend([sparse] if sparse else [])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
    return camshaft.load(build(model).serialize()).run({})["y"]


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("kind", [kind for kind in range(1, 27) if kind not in (8, 14, 15)])
def test_every_type_in_both_encodings(kind, raw):
    dtype = helper.tensor_dtype_to_np_dtype(kind)
    values = (
        np.array([1, 2, 4, 1, 0.5] if kind == TensorProto.FLOAT8E8M0 else [1, 0, -1, -2, 1])
        .astype(int if "int" in dtype.name else float)
        .astype(dtype)
    )
    found = output_of(numpy_helper.from_array(values, "w") if raw else helper.make_tensor("w", kind, [5], values))
    assert found.dtype == dtype
    assert found.astype(np.float64).tolist() == values.astype(np.float64).tolist()


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializer(indices):
    values = numpy_helper.from_array(np.float32([7, 8]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    assert output_of(sparse=sparse).tolist() == [[0, 7, 0], [0, 0, 8]]


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (TensorProto(name="w", data_type=1, dims=[3], raw_data=b"1234"), "needs 12 bytes of data, but has 4"),
        (TensorProto(name="w", data_type=7, dims=[1 << 40], int64_data=[1]), "bytes of data, but has 8"),
        (TensorProto(name="w", data_type=1, dims=[1 << 62, 4]), "too large"),
        (TensorProto(name="w", data_type=1, dims=[-2]), "negative size"),
        (TensorProto(name="w", data_type=1, dims=[1] * 33, float_data=[1]), "33 axes"),
        (TensorProto(name="w", data_type=8, dims=[2], string_data=[b"a"]), "holds 1 strings"),
        (TensorProto(name="w", data_type=14, dims=[1], float_data=[1, 2]), "complex"),
    ],
)
def test_bad_tensor(tensor, message):
    with pytest.raises(camshaft.Error, match=message):
        output_of(tensor)


def test_sparse_index_out_of_range():
    parts = numpy_helper.from_array(np.float32([7]), "w"), numpy_helper.from_array(np.int64([6]))
    with pytest.raises(camshaft.Error, match="has the index 6"):
        output_of(sparse=helper.make_sparse_tensor(*parts, [2, 3]))


# ---- External data ----


def write_external(path, location, **entries):
    model = onnx.load_from_string(parse(ADD))
    tensor = model.graph.initializer.add(name="w", data_type=1, dims=[4], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("location", ["data/w.bin", "./data/../data/w.bin", "data\\w.bin"])
def test_external_data_outlives_its_files(tmp_path, location):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(b"odd" + W.tobytes())
    engine = build(write_external(tmp_path / "model.onnx", location, offset=3, length=16))
    for name in ("data/w.bin", "model.onnx"):
        (tmp_path / name).write_bytes(b"")
    assert camshaft.load(engine.serialize()).run(ZEROS)["y"].tolist() == W.tolist()


def test_cache_of_links(tmp_path):
    write_external(tmp_path / "blobs/a1", "model.onnx_data")
    (tmp_path / "blobs/b2").write_bytes(W.tobytes())
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/a1")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/b2")
    assert build(snapshot / "model.onnx").run(ZEROS)["y"].tolist() == W.tolist()


@pytest.mark.parametrize("location", ["../other.bin", "{}/other.bin", "link.bin"])
def test_external_data_stays_in_the_folder(tmp_path, location):
    (tmp_path / "other.bin").write_bytes(W.tobytes())
    path = write_external(tmp_path / "model/model.onnx", location.format(tmp_path))
    (path.parent / "link.bin").symlink_to(tmp_path / "other.bin")
    with pytest.raises(camshaft.Error, match="outside the model's folder"):
        build(path)


@pytest.mark.parametrize(
    ("contents", "entries", "message"),
    [
        (None, {}, "w.bin.*cannot be opened"),
        (bytes(15), {}, "truncated"),
        (bytes(16), {"offset": 2**64 - 8}, "truncated"),
        (bytes(16), {"offset": -1}, 'offset as "-1"'),
        (bytes(16), {"length": 8}, "needs 16 bytes"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 16\n", {}, "Git LFS pointer"),
    ],
)
def test_bad_external_data(tmp_path, contents, entries, message):
    if contents:
        (tmp_path / "w.bin").write_bytes(contents)
    with pytest.raises(camshaft.Error, match=message):
        build(write_external(tmp_path / "model.onnx", "w.bin", **entries))


def test_external_data_needs_a_path(tmp_path):
    with pytest.raises(camshaft.Error, match="opened by its path"):
        build(write_external(tmp_path / "model.onnx", "w.bin").read_bytes())


# ---- Files that are no models ----


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 16\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html><body>Sign in</body></html>", "web page"),
        (b"some notes\n", "as an ONNX model"),
        (numpy_helper.from_array(W, "w").SerializeToString(), "as an ONNX model"),
    ],
)
def test_wrong_kind_of_file(tmp_path, contents, message):
    (tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(camshaft.Error, match=message):
        build(tmp_path / "model.onnx")


def test_every_truncation_is_refused():
    model = parse(ADD, w=W)
    for length in range(1, len(model)):
        with pytest.raises(camshaft.Error, match="truncated|no graph"):
            build(model[:length])


def test_damage_gives_an_error_or_an_engine():
    weights = {
        name: normal(*shape) for name, shape in {"table": (3, 2), "up_bias": (2,), "gain": (2,), "shift": (2,)}.items()
    }
    model = encoder(weights | dict.fromkeys(["wq", "wk", "wv", "up", "down"], normal(2, 2)))
    build(model)
    rng, kinds = np.random.default_rng(0), set()
    for _ in range(400):
        damaged = bytearray(model)
        damaged[rng.integers(len(model))] ^= 1 << rng.integers(8)
        try:
            build(bytes(damaged))
        except camshaft.Error as error:
            kinds.add(error.kind)
    assert kinds == {"invalid", "unsupported"}
