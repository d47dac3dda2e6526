"""ONNX's own tests, and our stress cases, through the standard backend interface."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnx_suite
import pytest

import camshaft
import camshaft.backend
from small_models import parse

CASES = sorted(model.parent for model in (Path(__file__).parent / "cases").glob("*/model.onnx"))


@pytest.mark.parametrize("form", [(), ("symbolic", "constant")], ids=["as_written", "as_in_real_models"])
def test_onnx_suite(device, form, tmp_path_factory):
    cases = onnx_suite.find_cases(None, tmp_path_factory.getbasetemp())
    assert len(cases) > 1000
    results = onnx_suite.run_cases(cases, device, len(os.sched_getaffinity(0)), form)
    surprises = onnx_suite.surprises(results, onnx.__version__, device, form)
    assert not surprises, "\n".join(surprises)


def test_a_listed_case_that_passes_is_a_surprise():
    results = [onnx_suite.Result("test_bernoulli", "passed"), onnx_suite.Result("test_abs", "passed")]
    assert onnx_suite.surprises(results, "1.22.0", "cpu") == ["passed test_bernoulli: it is listed as wrong"]


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_stress_case(folder, device):
    path = folder / "model.onnx"
    model = onnx.load(path, load_external_data=False)
    engine = camshaft.load(camshaft.build(path, device=device).serialize())
    prepared = camshaft.backend.PreparedModel(engine, model)
    data_sets = list(onnx_suite.read_data_sets(folder, model.graph))
    assert data_sets
    for inputs, expected in data_sets:
        for output, wanted in zip(prepared.run(inputs), expected, strict=True):
            onnx_suite.assert_matches(output, wanted, *((4e-3, 4e-3) if wanted.dtype == np.float16 else (1e-3, 1e-5)))


def test_backend_takes_inputs_in_each_form():
    text = "g (float[2] x, float[2] w) => (float[2] y, float[2] z) { y = Add(x, w) z = Neg(x) }"
    model = onnx.load_from_string(parse(text, w=np.float32([10, 20])))
    prepared, x = camshaft.backend.prepare(model), np.float32([1, 2])
    for inputs in (x, [x], {"x": x}):
        assert prepared.run(inputs)["y"].tolist() == [11, 22]
    assert [output.tolist() for output in prepared.run([x, x])] == [[2, 4], [-1, -2]]
    with pytest.raises(camshaft.Error, match="takes 1 inputs"):
        prepared.run([])


def test_backend_runs_one_node():
    node = onnx.helper.make_node("ArgMax", ["x"], ["y"], keepdims=0)
    assert camshaft.backend.run_node(node, [np.float32([1, 5, 2])])[0] == 1
    assert camshaft.backend.supports_device("CPU")
    assert not camshaft.backend.supports_device("TPU")
