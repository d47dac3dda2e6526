import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import fail, needs_command, save_identity, save_model, succeed, tensor
from onnx import TensorProto, helper, numpy_helper

pytestmark = needs_command


@pytest.fixture
def input_files(difference):
    a, b = np.load("a.npy"), np.load("b.npy")
    np.savez("named.npz", b=b, a=a)
    np.savez("ordered.npz", a, b)
    np.savez("misnamed.npz", a=a, c=b)
    np.save("seed=1.npy", a)
    np.save("doubles.npy", a.astype(np.float64))
    np.save("flat.npy", a.ravel())
    Path("A.NPY").write_bytes(Path("a.npy").read_bytes())
    onnx.save_tensor(numpy_helper.from_array(a), "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(b, "b"), "b.pb")


def bench(*words):
    return json.loads(succeed("bench", *words, "--seconds", "0", "--json"))["results"]


def test_prints_each_output(difference):
    succeed("build", "model.onnx", "-o", "model.engine")
    for path in ("model.onnx", "model.engine"):
        assert succeed("run", path, "a.npy", "b.npy", "--threads", "1") == "y: f32[2, 3] -0.5 0.5 1.5 2.5 3.5 4.5\n"


@pytest.mark.parametrize(
    "inputs",
    [
        "b=b.npy a=a.npy",
        "b.npy a=A.NPY",
        "named.npz",
        "ordered.npz",
        "b=named.npz a.npy",
        "input_0.pb b.pb",
        "b.pb input_0.pb",
        "seed=1.npy b.npy",
        "a=seed=1.npy b.npy",
    ],
)
def test_inputs_by_name_or_in_order(difference, input_files, inputs):
    succeed("run", "model.onnx", *inputs.split(), "-o", "new/folder")
    np.testing.assert_array_equal(np.load("new/folder/y.npy"), difference, strict=True)


@pytest.mark.parametrize(
    ("inputs", "causes"),
    [
        ("a.npy", ['"b"']),
        ("a.npy c=b.npy", ['no input "c"', '"a", "b"']),
        ("misnamed.npz", ['no input "c"']),
        ("a=ordered.npz b.npy", ['none named "a"']),
        ("a=a.npy a=b.npy", ['"a" is given twice']),
        ("a.npy b.npy a.npy", ["no input left"]),
        ("a=absent.npy b.npy", ['"absent.npy": no such file']),
        ("doubles.npy b.npy", ['"a"', "f32", "f64"]),
        ("flat.npy b.npy", ['"a"', "[6]"]),
        ("model.onnx b.npy", ['"model.onnx"']),
        ("a.npy b.npy -o a.npy", ['cannot make the folder "a.npy"']),
    ],
)
def test_wrong_inputs(input_files, inputs, causes):
    message = fail("run", "model.onnx", *inputs.split())
    assert all(cause in message for cause in causes), message


def test_an_engine_refuses_options_for_building(difference):
    succeed("build", "model.onnx", "-o", "saved")
    assert "already an engine" in fail("run", "saved", "a.npy", "b.npy", "--precision", "fp16")
    assert "is a Camshaft engine" in fail("build", "saved", "-o", "again")


def test_output_files_stay_in_the_folder(tmp_path):
    names = ["../up", str(tmp_path / "absolute"), "..", "a/b", "a:b", "a_b_2", "输出" * 200, "-rf", "\x1b[2J"]
    save_identity("model.onnx", [1], outputs=names)
    np.save("x.npy", np.ones(1, np.float32))
    printed = succeed("run", "model.onnx", "x.npy", "-o", "out")
    assert sorted(os.listdir()) == ["model.onnx", "out", "x.npy"]
    assert [np.load(path).tolist() for path in Path("out").iterdir()] == [[1.0]] * len(names)
    assert "\x1b" not in printed


def test_sequences():
    items = [np.ones(2, np.float32), np.zeros(3, np.float32)]
    Path("x.pb").write_bytes(numpy_helper.from_list(items).SerializeToString())
    x, y = (helper.make_tensor_sequence_value_info(name, TensorProto.FLOAT, [None]) for name in "xy")
    save_model("model.onnx", [helper.make_node("Identity", ["x"], ["y"])], [x], [y])
    succeed("run", "model.onnx", "x.pb", "-o", "out")
    assert [np.load(f"out/y.{i}.npy").tolist() for i in range(2)] == [item.tolist() for item in items]
    assert "is a sequence" in fail("bench", "model.onnx")


def test_bench_reports(difference):
    text = succeed("bench", "model.onnx", "--shape", "a:4x8", "--seconds", "0.01")
    assert all(word in text for word in ("a:4x8 b:4x8", "median", "p90", "p99", "runs/s", "samples/s"))
    (result,) = bench("model.onnx", "--shape", "b:4x8")
    assert 0 < result["min_ms"] <= result["median_ms"] <= result["p90_ms"] <= result["p99_ms"] <= result["max_ms"]
    assert result["samples_per_second"] == pytest.approx(4 * 1000 / result["mean_ms"])


def test_bench_chooses_shapes(difference):
    def shapes(*words):
        return [result["shapes"]["b"] for result in bench("model.engine", *words)]

    succeed("build", "model.onnx", "-o", "model.engine", "--shape", "a:1x8", "--shape", "a:4x16")
    assert shapes() == [[1, 8], [4, 16]]
    assert shapes("--shape", "a:5x7") == [[5, 7]]
    assert shapes("a.npy") == [[2, 3]]
    assert 'no input "c"' in fail("bench", "model.engine", "--shape", "c:1x1")
    assert "disagrees" in fail("bench", "model.engine", "a.npy", "--shape", "a:1x1")


def test_bench_makes_valid_ids():
    tables = [numpy_helper.from_array(np.ones((rows, 4), np.float32), f"table{rows}") for rows in (1, 2)]
    nodes = [
        helper.make_node("Gather", ["table2", 'ids "quoted"'], ["words"]),
        helper.make_node("Gather", ["table1", "token_type_ids"], ["types"]),
        helper.make_node("Add", ["words", "types"], ["y"]),
    ]
    inputs = [tensor(name, [None, None], TensorProto.INT64) for name in ('ids "quoted"', "token_type_ids")]
    save_model("model.onnx", nodes, inputs, [tensor("y", [None, None, 4])], tables)
    (result,) = bench("model.onnx", "--shape", 'ids "quoted":8x32')
    assert result["shapes"] == {'ids "quoted"': [8, 32], "token_type_ids": [8, 32]}
