"""The benchmark in bench/, on a small model of one's own."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest

from small_models import normal, parse

ROOT = Path(__file__).parents[1]


def run_bench(folder, body, *more, **weights):
    model = '<ir_version: 9, opset_import: ["" : 17]> test (float[batch, length] x) => (float[batch, length] y)'
    model = onnx.parser.parse_model(f"{model} {{ {body} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, folder / "model.onnx")
    options = ["--batches", "3", "--peers", "onnxruntime", "--rounds", "2", "--seconds", "0.01"]
    options += ["--models", folder / "model.onnx", "--json", folder / "out.json", "--cache", folder, *more]
    command = [sys.executable, "-m", "bench", *options]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, timeout=300)
    (result,) = json.loads((folder / "out.json").read_text())["results"]
    return done, result


def test_times_beside_a_peer(tmp_path):
    done, result = run_bench(tmp_path, "y = Softmax(x)")
    assert done.returncode == 0 and "times as fast" in done.stdout
    assert result["correct"] and result["batch"] == 3
    assert len(result["runners"]["camshaft"]["rounds_ms"]) == 2 and result["runners"]["onnxruntime"]["speedup"] > 0


@pytest.mark.parametrize("form", ["qdq", "dynamic"])
def test_judges_int8_by_the_unquantised_model(tmp_path, form):
    done, result = run_bench(tmp_path, "y = MatMul(x, w)", "--int8", form, "--reduce-range", w=normal(128, 128))
    ours, theirs = (result["runners"][name]["error"] for name in ("camshaft", "onnxruntime"))
    assert done.returncode == 0 and ours > 1e-3 and ours == pytest.approx(theirs, rel=0.02)


def test_models_of_one_name_are_quantised_apart(tmp_path):
    sources = [tmp_path / folder / "model.onnx" for folder in "ab"]
    for seed, source in enumerate(sources):
        source.parent.mkdir()
        text = "g (float[n, 8] x) => (float[n, 8] y) { y = MatMul(x, w) }"
        source.write_bytes(parse(text, w=normal(8, 8, seed=seed)))
    code = f"""if True:
        from pathlib import Path
        from bench.quantize import quantized_copy
        for source in {list(map(str, sources))}:
            print(quantized_copy(Path(source), Path({str(tmp_path)!r}), "dynamic", False, 8))"""
    copies = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).splitlines()
    assert len({Path(copy).read_bytes() for copy in copies}) == 2


def test_draws_a_chart(tmp_path):
    run_bench(tmp_path, "y = Softmax(x)", "--peers", "static", "onnxruntime")
    command = [sys.executable, "-m", "bench.chart", f"a < b={tmp_path / 'out.json'}"]
    svg = ElementTree.fromstring(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)
    assert "a < b" in "".join(svg.itertext()) and len(svg.findall("{*}rect[@class='bar']")) == 1


def test_times_loading(tmp_path):
    (tmp_path / "model.onnx").write_bytes(parse("g (float[n, 8] x) => (float[n, 8] y) { y = Softmax(x) }"))
    command = [sys.executable, "-m", "bench.load", tmp_path / "model.onnx", "--rounds", "1"]
    lines = subprocess.check_output(command, cwd=ROOT, text=True, timeout=300).splitlines()
    assert [line.split()[0] for line in lines] == ["camshaft", "onnxruntime", "Camshaft"]


def test_fails_where_the_outputs_differ(tmp_path):
    done, result = run_bench(tmp_path, "y = RandomNormalLike(x)")
    assert done.returncode == 1 and "WRONG" in done.stdout and not result["correct"]
