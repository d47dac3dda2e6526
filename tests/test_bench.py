"""The benchmark in bench/, on a small model of one's own."""

import json
import subprocess
import sys
from pathlib import Path

import onnx

ROOT = Path(__file__).parents[1]


def run_bench(folder, body):
    model = '<ir_version: 9, opset_import: ["" : 17]> test (float[batch, length] x) => (float[batch, length] y)'
    onnx.save(onnx.parser.parse_model(f"{model} {{ {body} }}"), folder / "model.onnx")
    options = ["--batches", "3", "--peers", "onnxruntime", "--rounds", "2", "--seconds", "0.01"]
    options += ["--models", folder / "model.onnx", "--json", folder / "out.json"]
    command = [sys.executable, "-m", "bench", *options]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, timeout=300)
    (result,) = json.loads((folder / "out.json").read_text())["results"]
    return done, result


def test_times_beside_a_peer(tmp_path):
    done, result = run_bench(tmp_path, "y = Softmax(x)")
    assert done.returncode == 0 and "times as fast" in done.stdout
    assert result["correct"] and result["batch"] == 3
    assert len(result["runners"]["camshaft"]["rounds_ms"]) == 2 and result["runners"]["onnxruntime"]["speedup"] > 0


def test_fails_where_the_outputs_differ(tmp_path):
    done, result = run_bench(tmp_path, "y = RandomNormalLike(x)")
    assert done.returncode == 1 and "WRONG" in done.stdout and not result["correct"]
