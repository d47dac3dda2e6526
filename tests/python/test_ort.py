"""The stand-in for ONNX Runtime, beside the real one."""

import json
import logging
import os
import queue
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import camshaft
from camshaft import ort
from small_models import assert_identical, assert_matches, encoder, encoder_weights, normal, parse, tokens

CPU = ["CPUExecutionProvider"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CAMSHAFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("CAMSHAFT_CACHE_MB", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """The options of each build since the test began."""
    calls, build = [], camshaft.build
    monkeypatch.setattr(camshaft, "build", lambda model, **options: calls.append(options) or build(model, **options))
    return calls


@pytest.fixture
def providers(device):
    return CPU if device == "cpu" else [("CUDAExecutionProvider", {"use_tf32": 0}), *CPU]


def adder(value=1):
    return parse("g (float[n, 2] x) => (float[n, 2] y) { y = Add(x, bias) }", bias=np.full(2, value, np.float32))


def added(session):
    return session.run(None, {"x": np.zeros((1, 2), np.float32)})[0][0, 0]


def both(model):
    return [runtime.InferenceSession(model, providers=CPU) for runtime in (ort, onnxruntime)]


def test_runs_as_the_real_one_does(providers):
    ours, real = ort.InferenceSession(encoder(), providers=providers), both(encoder())[1]
    assert ours.get_providers() == [each if isinstance(each, str) else each[0] for each in providers]
    for names in (None, [], ["mean"], ("mean", "states")):
        for inputs in (tokens(3, 7), {name: array.tolist() for name, array in tokens(1, 2).items()}):
            assert_matches(dict(enumerate(ours.run(names, inputs))), dict(enumerate(real.run(names, inputs))))


def test_describes_a_model_as_the_real_one_does():
    text = """g (float[batch, 3, ?] x, seq(int64[2]) items, optional(bool[1]) maybe, string word, float[1] bias)
      => (float[batch, 3, ?] y, seq(int64[2]) same) { y = Add(x, bias)\n same = Identity(items) }"""
    model = onnx.load_from_string(parse(text, bias=normal(1)))
    for _ in range(2):
        ours, real = both(model.SerializeToString())
        for question in ("get_inputs", "get_outputs", "get_overridable_initializers"):
            found, expected = ([(a.name, a.type, a.shape) for a in getattr(s, question)()] for s in (ours, real))
            assert [each[:2] for each in found] == [each[:2] for each in expected]
            assert [each for each in found if each[1].startswith("tensor")] == [
                each for each in expected if each[1].startswith("tensor")
            ]
        for field, value in vars(ours.get_modelmeta()).items():
            assert value == getattr(real.get_modelmeta(), field), field
        model.producer_name, model.domain, model.doc_string, model.graph.doc_string = "mé", "org.x", "top", "inner"
        model.model_version = 300
        onnx.helper.set_model_props(model, {"character": "a\n猫"})


def test_has_the_real_ones_options():
    for kind in ("SessionOptions", "RunOptions"):
        ours, real = getattr(ort, kind)(), getattr(onnxruntime, kind)()
        for name in (name for name in ours.__slots__ if name[0] != "_"):
            expected = getattr(real, name)
            assert getattr(ours, name) == getattr(expected, "value", expected), name
    for kind in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        assert all(each == getattr(getattr(onnxruntime, kind), each.name).value for each in getattr(ort, kind))


def test_options_reach_the_build(builds):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_free_dimension_override_by_name("n", 5)
    options.add_initializer("bias", ort.OrtValue.ortvalue_from_numpy(np.full(2, 7, np.float32)))
    session = ort.InferenceSession(adder(), options, CPU, [{"precision": "bf16", "trt_profile_opt_shapes": "x:8x2"}])
    assert builds == [{"device": "cpu", "precision": "bf16", "threads": 1, "shapes": {"x": (8, 2)}}]
    assert (session.get_inputs()[0].shape, added(session)) == ([5, 2], 7)
    session = ort.InferenceSession(adder(), providers=CPU)
    assert added(session) == 1


def test_an_absent_provider_is_passed_over():
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider is not available"):
        session = ort.InferenceSession(adder(), providers=["CoreMLExecutionProvider"])
    assert session.get_providers() == CPU


def test_a_gpu_that_cannot_be_used_gives_way_to_the_cpu(monkeypatch):
    monkeypatch.setattr(camshaft._core, "gpu_count", lambda: 1)
    providers = [("CUDAExecutionProvider", {"device_id": 99})]
    with pytest.warns(UserWarning, match="the session runs on the CPU"):
        assert ort.InferenceSession(adder(), providers=providers).get_providers() == CPU
    with pytest.raises(ort.EPFail):
        ort.InferenceSession(adder(), providers=providers, enable_fallback=False)


def test_cuda_providers_choose_the_precision(cuda):
    assert (ort.get_device(), ort.get_available_providers()) == ("GPU", ort.get_all_providers())
    session = ort.InferenceSession(adder())
    assert (session.get_providers()[0], session.engine.summary.precision) == ("CUDAExecutionProvider", "tf32")
    session.set_providers([("TensorrtExecutionProvider", {"trt_fp16_enable": True})])
    assert (session.engine.summary.precision, added(session)) == ("fp16", 1)


def test_failures_have_the_real_ones_names(tmp_path):
    session, x = ort.InferenceSession(adder(), providers=CPU), normal(1, 2)
    unknown = parse("g (float x) => (float y) { y = Levitate(x) }")
    for kind, mistake in [
        (ort.NoSuchFile, lambda: ort.InferenceSession(tmp_path / "absent.onnx")),
        (ort.InvalidProtobuf, lambda: ort.InferenceSession(adder()[:40], providers=CPU)),
        (ort.NotImplemented, lambda: ort.InferenceSession(unknown, providers=CPU)),
        (ort.InvalidArgument, lambda: ort.InferenceSession(adder(), providers=CPU[0])),
        (ort.InvalidArgument, lambda: session.run(["z"], {"x": x})),
        (ort.InvalidArgument, lambda: session.run(None, {"x": x.astype(np.float64)})),
        (ValueError, lambda: session.run(None, {})),
        (ort.Fail, lambda: session.run(None, {"x": x}, ort.RunOptions(terminate=True))),
    ]:
        with pytest.raises(kind) as problem:
            mistake()
        assert isinstance(problem.value, camshaft.Error)
    with pytest.raises(ort.InvalidArgument, match='^the model has no output "z"'):
        session.run(["z"], {"x": x})


def test_runs_in_the_background_and_profiles(tmp_path):
    options = ort.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "trace"))
    session, results = ort.InferenceSession(adder(), options, CPU), queue.Queue()
    session.run_async(None, {"x": normal(1, 2)}, lambda *given: results.put(given), "mine")
    outputs, user_data, problem = results.get(timeout=60)
    assert (outputs[0].tolist(), user_data, problem) == ((normal(1, 2) + 1).tolist(), "mine", "")
    session.run_async(None, {}, lambda *given: results.put(given), None)
    assert "is missing" in results.get(timeout=60)[2]
    assert [event["name"] for event in json.loads(Path(session.end_profiling()).read_text())] == ["model_run"]


# ---- Binding ----


def test_values_are_the_real_ones(device):
    x = normal(2, 3)
    ours, real = ort.OrtValue.ortvalue_from_numpy(x.copy(), device), onnxruntime.OrtValue.ortvalue_from_numpy(x)
    for question in ("shape", "data_type", "element_type", "tensor_size_in_bytes", "has_value", "is_tensor"):
        assert getattr(ours, question)() == getattr(real, question)()
    shared = ort.OrtValue.from_dlpack(ours)
    assert (shared.device_name(), shared.data_ptr()) == (device, ours.data_ptr())
    ours.update_inplace(2 * x)
    np.testing.assert_array_equal(shared.numpy(), 2 * x)
    with pytest.raises(ort.InvalidArgument):
        ours.update_inplace(normal(7))


def test_binding_by_value_by_address_and_by_device(providers, device):
    session, inputs = ort.InferenceSession(encoder(), providers=providers), tokens(2, 5)
    expected = dict(zip(["states", "mean"], session.run(None, inputs), strict=True))
    ids = ort.OrtValue.ortvalue_from_numpy(inputs["ids"], device, 0)
    mean = ort.OrtValue.ortvalue_from_shape_and_type([2, 64], np.float32, device, 0)
    binding = session.io_binding()
    binding.bind_input("ids", device, 0, np.int64, ids.shape(), ids.data_ptr())
    binding.bind_cpu_input("mask", inputs["mask"])
    binding.bind_output("mean", device, 0, onnx.TensorProto.FLOAT, mean.shape(), mean.data_ptr())
    binding.bind_output("states", device)
    session.run_with_iobinding(binding)
    first = binding.get_outputs()
    assert [value.device_name() for value in first] == [device, device]
    assert_identical({"states": binding.copy_outputs_to_cpu()[1], "mean": mean.numpy()}, expected)

    ids.update_inplace(np.ones_like(inputs["ids"]))
    binding.clear_binding_outputs()
    binding.bind_output("states")
    binding.bind_ortvalue_output("mean", mean)
    session.run_with_iobinding(binding)
    states, expected_mean = session.run(None, {"ids": ids, "mask": inputs["mask"]})
    np.testing.assert_array_equal(binding.get_outputs()[0].numpy(), states)
    np.testing.assert_array_equal(mean.numpy(), expected_mean)
    np.testing.assert_array_equal(first[1].numpy(), expected["states"])

    binding.bind_output("mean", device, 0, np.float32, [1, 64], mean.data_ptr())
    with pytest.raises(ort.InvalidArgument, match=r"must have the shape \[2, 64\]"):
        session.run_with_iobinding(binding)


def test_cuda_session_runs_on_the_users_stream(cuda):
    torch = pytest.importorskip("torch")
    stream = torch.cuda.Stream()
    provider = ("CUDAExecutionProvider", {"user_compute_stream": str(stream.cuda_stream)})
    session = ort.InferenceSession(adder(), providers=[provider])
    with torch.cuda.stream(stream):
        x, y = torch.zeros(3, 2, device="cuda"), torch.empty(3, 2, device="cuda")
        binding = session.io_binding()
        binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
        binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.data_ptr())
        for step in (1, 2):
            torch.cuda._sleep(100_000_000)
            x += 1
            session.run_with_iobinding(binding)
            assert y.tolist() == [[step + 1] * 2] * 3


# ---- The cache ----


def test_the_cache_goes_by_contents_and_options(tmp_path, builds):
    path = tmp_path / "model.onnx"
    path.write_bytes(adder(1))
    assert [added(ort.InferenceSession(model, providers=CPU)) for model in (path, str(path), adder(1))] == [1, 1, 1]
    assert len(builds) == 1
    stamp = path.stat().st_mtime_ns
    path.write_bytes(adder(2))
    os.utime(path, ns=(stamp, stamp))
    assert added(ort.InferenceSession(path, providers=CPU)) == 2
    ort.InferenceSession(path, ort.SessionOptions(intra_op_num_threads=1), CPU)
    assert len(builds) == 3


def test_the_cache_sees_external_weights(tmp_path, builds):
    path, results = tmp_path / "model.onnx", []
    for seed in (0, 0, 1):
        (tmp_path / "poids été.bin").unlink(missing_ok=True)
        model = onnx.load_from_string(encoder(encoder_weights(seed)))
        onnx.save(model, path, save_as_external_data=True, location="poids été.bin", size_threshold=0)
        results.append((path.read_bytes(), ort.InferenceSession(path, providers=CPU).run(None, tokens(1, 3))[1]))
    assert len(builds) == 2 and results[0][0] == results[2][0]
    expected = onnxruntime.InferenceSession(path, providers=CPU).run(None, tokens(1, 3))[1]
    assert_matches({"mean": results[2][1]}, {"mean": expected})


def test_the_cache_drops_the_least_recently_used_and_nothing_else(cache, builds, monkeypatch):
    ort.InferenceSession(adder(1), providers=CPU)
    (first,) = cache.iterdir()
    (cache / "mine.engine").write_bytes(bytes(100_000))
    monkeypatch.setenv("CAMSHAFT_CACHE_MB", str(2.5 * first.stat().st_size / 1e6))
    for value in (2, 1, 3, 1):
        for path in cache.iterdir():  # A second passes.
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert added(ort.InferenceSession(adder(value), providers=CPU)) == value
    assert len(builds) == 3 and len(list(cache.iterdir())) == 3 and (cache / "mine.engine").exists()


def test_a_damaged_or_unusable_cache_only_costs_time(cache, builds, monkeypatch, caplog):
    ort.InferenceSession(adder(), providers=CPU)
    (path,) = cache.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert [added(ort.InferenceSession(adder(), providers=CPU)) for _ in range(2)] == [1, 1]
    assert len(builds) == 2
    monkeypatch.setenv("CAMSHAFT_CACHE", str(path / "below a file"))
    with caplog.at_level(logging.WARNING, "camshaft"):
        assert added(ort.InferenceSession(adder(), providers=CPU)) == 1
    assert "was not cached" in caplog.text


def test_the_cache_can_be_turned_off(cache, monkeypatch):
    monkeypatch.setenv("CAMSHAFT_CACHE_MB", "0")
    assert added(ort.InferenceSession(adder(), providers=CPU)) == 1
    assert not cache.exists()


# ---- In the real one's place ----


def test_an_unchanged_program_runs_on_camshaft(tmp_path):
    (tmp_path / "model.onnx").write_bytes(adder(4))
    (tmp_path / "helper.py").write_text("from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile")
    (tmp_path / "program.py").write_text("""if __name__ == "__main__":
        import importlib.util, sys, helper, onnxruntime, onnxruntime.capi._pybind_state as state
        assert importlib.util.find_spec("onnxruntime") and state.get_device() and onnxruntime.capi
        session = onnxruntime.InferenceSession(sys.argv[2], providers=["CPUExecutionProvider"])
        print(sys.argv[1], session.run(["y"], {"x": [[1, 2]]})[0].tolist(), session.engine.summary.device[:3])""")
    for program in (["program.py"], ["-m", "program"]):
        command = [sys.executable, "-m", "camshaft.ort", "--device", "cpu", *program, "--device", "model.onnx"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (result.stderr, result.stdout) == ("", "--device [[5.0, 6.0]] cpu\n")
