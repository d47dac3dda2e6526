"""`camshaft trtexec`, on whichever device the machine has."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from command import call, needs_command, save_identity
from onnx import TensorProto

import camshaft
from small_models import encoder, onnx_runtime, parse, tokens

pytestmark = needs_command
QUICK = ["--duration=0", "--warmUp=0", "--iterations=12"]


@pytest.fixture(autouse=True)
def model(in_scratch_folder):
    Path("model.onnx").write_bytes(encoder())


def trtexec(*words, verdict="PASSED"):
    done = call("trtexec", *QUICK, *words)
    assert done.returncode == (verdict == "FAILED"), done.stderr
    assert done.stdout.startswith("&&&& RUNNING TensorRT.trtexec")
    assert done.stdout.splitlines()[-1].startswith(f"&&&& {verdict} TensorRT.trtexec")
    return done.stdout + done.stderr


def test_the_summary_lines_and_the_exported_times():
    text = trtexec("--onnx=model.onnx", "--shapes=ids:2x8,mask:2X8", "--streams=2", "--exportTimes=times.json")
    assert re.search(r"^\[[\d/]+-[\d:]+\] \[I\] Throughput: [\d.]+ qps$", text, re.MULTILINE)
    figures = r"min = [\d.]+ ms, max = [\d.]+ ms, mean = [\d.]+ ms, median = [\d.]+ ms, percentile\(90%\) = "
    for label in ("Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time", "D2H Latency"):
        assert re.search(f"] {label}: {figures}", text)
    runs = json.loads(Path("times.json").read_text())
    assert len(runs) == 24 and all(run["latencyMs"] >= run["computeMs"] > 0 for run in runs)


def test_a_saved_engine_runs_given_inputs_within_its_profile():
    ranges = ["--minShapes=*:1x1", "--optShapes=*:2x8", "--maxShapes='ids':4x16,mask:4x16"]
    text = trtexec("--onnx=model.onnx", "--saveEngine=model.plan", "--noTF32", "--skipInference", *ranges)
    assert "Throughput" not in text and camshaft.load("model.plan").summary.shapes[0]["ids"] == (2, 8)
    inputs = tokens(3, 5)
    expected = onnx_runtime(encoder())(inputs)
    for name, array in (inputs | expected).items():
        array.tofile(f"{name}.bin")
    given = ["--loadEngine=model.plan", "--shapes=*:3x5", "--loadInputs=ids:ids.bin,mask:mask.bin"]
    assert "mean: (3x64)" in trtexec(*given, "--dumpOutput", "--exportOutput=y.json", "--loadRefOutputs=mean:mean.bin")
    states = json.loads(Path("y.json").read_text())[0]
    assert (states["name"], states["dimensions"]) == ("states", "3x5x64")
    np.testing.assert_allclose(states["values"], expected["states"].ravel(), atol=1e-4)
    (expected["mean"] + 1).tofile("mean.bin")
    assert "192 of the 192" in trtexec(*given, "--loadRefOutputs=mean:mean.bin", verdict="FAILED")
    assert "the profile goes from" in trtexec("--loadEngine=model.plan", "--shapes=*:5x5", verdict="FAILED")
    assert "the engine itself" in trtexec(*given, "--exportTimes=model.plan", verdict="FAILED")
    assert "needs 128" in trtexec(*given, "--shapes=*:2x8", verdict="FAILED")


def test_large_integers_are_printed_exactly():
    save_identity("model.onnx", [2], TensorProto.INT64)
    np.array([2**53 + 1, -1], np.int64).tofile("x.bin")
    assert f"] {2**53 + 1} -1\n" in trtexec("--onnx=model.onnx", "--loadInputs=x:x.bin", "--dumpOutput")


def test_layers_and_their_profile():
    exports = ["--exportLayerInfo=layers.json", "--exportProfile=profile.json", "--dumpProfile", "--dumpLayerInfo"]
    text = trtexec("--onnx=model.onnx", "--profilingVerbosity=detailed", *exports)
    names = [layer["Name"] for layer in json.loads(Path("layers.json").read_text())["Layers"]]
    count, *steps = json.loads(Path("profile.json").read_text())
    assert count == {"count": 12} and [step["name"] for step in steps] == names
    assert sum(step["percentage"] for step in steps) == pytest.approx(100)
    assert all(text.count(name) >= 2 for name in names)


def test_types_stripped_weights_and_the_timing_cache():
    types = ["--inputIOFormats=int32:chw", "--outputIOFormats=fp16:chw,fp32:chw", "--layerPrecisions=wide*:fp32"]
    files = ["--saveEngine=model.plan", "--timingCacheFile=cache"]
    trtexec("--onnx=model.onnx", "--fp16", "--stripWeights", *types, *files)
    engine = camshaft.load("model.plan", weights=camshaft.build(encoder(), device="cpu").weights())
    assert [info.dtype.name for info in engine.inputs + engine.outputs] == ["int32", "int32", "float16", "float32"]
    assert Path("cache").exists()
    assert "give its model with --onnx" in trtexec("--loadEngine=model.plan", verdict="FAILED")
    assert "Refittable weights: wq" in trtexec("--loadEngine=model.plan", "--onnx=model.onnx", "--dumpRefit")


def test_a_damaged_weight_is_not_taken_for_a_stripped_one():
    weight = np.array([2, 3], np.float32)
    plan = camshaft.build(parse("g (float[2] x) => (float[2] y) { y = Mul(x, w) }", w=weight), device="cpu").serialize()
    before, _, after = bytes(plan).rpartition(weight.tobytes())
    Path("model.plan").write_bytes(before + (-weight).tobytes() + after)
    assert "fails its checksum" in trtexec("--loadEngine=model.plan", "--skipInference", verdict="FAILED")


def test_stripping_a_model_that_has_no_weights():
    save_identity("model.onnx", [2])
    assert "Throughput" in trtexec("--onnx=model.onnx", "--stripWeights")


def test_a_flag_that_means_nothing_here_gets_a_note():
    flags = ["--workspace=1024", "--memPoolSize=workspace:1024MiB", "--explicitBatch", "--batch=1", "--useCudaGraph\r"]
    assert trtexec("--onnx=model.onnx", *flags).count("changes nothing here") == len(flags)


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("--calib=table", "does not calibrate"),
        ("--plugins=libyolo.so", "no TensorRT plugins"),
        ("--useDLACore=0", "DLA"),
        ("--batch=8", "implicit batch"),
        ("--sparsity=force", "does not prune"),
        ("--inputIOFormats=fp16:hwc8", "only layout is chw"),
        ("--FP16", "Unknown option"),
        ("--saveEngine", "takes a value"),
        ("--saveEngine=model.onnx", "the model itself"),
        ("--shapes=tokens:1x8", 'no input "tokens"'),
        ("--minShapes=ids:1x8", "all of --minShapes"),
        ("--iterations=many", "not a whole number"),
        ("--onnx=absent.onnx", "absent.onnx"),
    ],
)
def test_errors(word, cause):
    assert cause in trtexec("--onnx=model.onnx", word, verdict="FAILED").partition("[E] ")[2]
