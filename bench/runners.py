"""One model made ready to run, in Camshaft or in a peer. Each library is imported only in the process that uses it."""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from bench.models import Arrays


@dataclass(frozen=True)
class Case:
    model: str
    path: Path
    batch: int
    inputs: Arrays
    named_sizes: dict[str, int]
    device: str
    precision: str
    threads: int
    unquantized: Path | None = None  # the model that `path` was quantised from


@dataclass(frozen=True)
class Runner:
    outputs: list[NDArray[Any]]
    time_run: Callable[[], float]  # runs once more, and returns the seconds


def on_the_clock(run: Callable[[], list[Any]]) -> Runner:
    """On the CPU, what counts is the whole call from Python."""

    def time_run() -> float:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    return Runner(run(), time_run)


def with_fixed_sizes(case: Case) -> bytes:
    import onnx

    model = onnx.load(case.path)
    for value in model.graph.input:
        if value.name in case.inputs:
            for size, given in zip(value.type.tensor_type.shape.dim, case.inputs[value.name].shape, strict=True):
                size.dim_value = given
    return bytes(model.SerializeToString())


def prepare_camshaft(case: Case, static: bool = False) -> Runner:
    import camshaft

    shapes = {name: array.shape for name, array in case.inputs.items()}
    engine = camshaft.build(
        with_fixed_sizes(case) if static else case.path,
        device=case.device,
        precision=case.precision,
        shapes=shapes,
        threads=case.threads,
    )
    runner = on_the_clock(lambda: list(engine.run(case.inputs).values()))
    if case.device == "cpu":
        return runner
    context = engine.create_context()
    for name, array in case.inputs.items():
        context.set_input(name, array)
    context.run()
    return Runner(runner.outputs, context.time_run)


def start_onnxruntime(path: Path | bytes, named_sizes: dict[str, int], threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    for name, size in named_sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def prepare_onnxruntime(case: Case) -> Runner:
    session = start_onnxruntime(case.path, case.named_sizes, case.threads)
    return on_the_clock(lambda: session.run(None, case.inputs))


def compile_openvino(path: Path, shapes: dict[str, list[int]], precision: str, threads: int) -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or the import would report itself
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape(shapes)
    settings = {
        # Left to itself, OpenVINO picks bf16 wherever it can.
        "INFERENCE_PRECISION_HINT": {"bf16": "bf16", "fp16": "f16"}.get(precision, "f32"),
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    return core.compile_model(model, "CPU", settings).create_infer_request()


def prepare_openvino(case: Case) -> Runner:
    shapes = {name: list(array.shape) for name, array in case.inputs.items()}
    request = compile_openvino(case.path, shapes, case.precision, case.threads)
    return on_the_clock(lambda: list(request.infer(case.inputs, share_inputs=True).values()))


def prepare_torch(case: Case, compiled: bool = False) -> Runner:
    """The network, channels-last, captured as a CUDA graph whose replay is timed between events."""
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")  # Many models compile at once.
    import torch

    from bench import networks

    torch.set_num_threads(2)
    torch.set_grad_enabled(False)
    torch.cuda.set_device(int(case.device.partition(":")[2] or 0))
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = case.precision != "fp32"
    dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(case.precision, torch.float32)

    network = networks.create(case.model).to("cuda", dtype, memory_format=torch.channels_last)
    if compiled:
        network = torch.compile(network, dynamic=False)
    inputs = [torch.from_numpy(array).cuda() for array in case.inputs.values()]
    inputs = [x.to(dtype, memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs]

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            network(*inputs)
    with torch.cuda.graph(graph, stream=stream):
        output = network(*inputs)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    # A graph holds only addresses, so the arguments keep the tensors alive.
    def time_run(_operands: object = (network, inputs, output)) -> float:
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    time_run()
    return Runner([output.float().cpu().numpy()], time_run)


PREPARE: dict[str, Callable[[Case], Runner]] = {
    "camshaft": prepare_camshaft,
    "static": lambda case: prepare_camshaft(case, static=True),
    "one-thread": lambda case: prepare_camshaft(replace(case, threads=1)),
    "onnxruntime": prepare_onnxruntime,
    "openvino": prepare_openvino,
    "torch": prepare_torch,
    "torch.compile": lambda case: prepare_torch(case, compiled=True),
}
