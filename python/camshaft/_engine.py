"""Building, loading and running engines."""

import functools
import operator
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from camshaft import _core
from camshaft._arrays import dense_tensor, from_tensor, to_tensor
from camshaft._errors import Error, raises_error
from camshaft._records import Inspection, Summary, TensorInfo, to_inspection, to_summary, to_tensor_info

Path = str | os.PathLike[str]
Bytes = bytes | bytearray | memoryview
Shapes = Mapping[str, Sequence[int]]
Weights = Mapping[str, Any] | Path | Bytes
ReportFormat = Literal["table", "json", "oneline"]


class Engine:
    """A compiled model, made by `build` or `load`. Any thread may use it."""

    def __init__(self, engine: _core.Engine, threads: int) -> None:
        self._engine = engine
        self._threads = threads
        self._inputs = {info.name: info for info in engine.inputs()}
        self._output_names = [info.name for info in engine.outputs()]

    @functools.cached_property
    def inputs(self) -> list[TensorInfo]:
        return [to_tensor_info(info) for info in self._engine.inputs()]

    @functools.cached_property
    def outputs(self) -> list[TensorInfo]:
        return [to_tensor_info(info) for info in self._engine.outputs()]

    @property
    def metadata(self) -> dict[str, str]:
        return self._engine.metadata()

    @property
    def summary(self) -> Summary:
        return to_summary(self._engine.summary())

    @raises_error
    def inspect(self, shapes: Shapes | None = None) -> Inspection:
        """The steps that the engine runs. Sizes that follow from `shapes` are concrete."""
        return to_inspection(self._engine.inspect(_plain_shapes(shapes or {})))

    @raises_error
    def report(self, format: ReportFormat = "table", shapes: Shapes | None = None) -> str:
        """The same as text: a table, or TensorRT's detailed engine information as JSON or as a line for each step."""
        return self._engine.report(_report_format(format), _plain_shapes(shapes or {}))

    @raises_error
    def weights(self) -> dict[str, NDArray[Any]]:
        """Copies of the weights, under the model's names and in its layouts."""
        return {info.name: from_tensor(info.read()) for info in self._engine.weights()}

    @raises_error
    def refit(self, weights: Weights) -> None:
        """Replaces some or all weights, for every context too. Runs that have begun finish with the old ones.

        Args:
            weights: Arrays by name, a .npz file, or the path or bytes of a new ONNX export of the same network.
        """
        self._engine.refit(_given_weights(weights))

    @raises_error
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name, in the model's order. They are the caller's own: no later run changes them."""
        if not isinstance(inputs, Mapping):
            raise Error(f"inputs must be a dict with the keys {list(self._inputs)}, not a {type(inputs).__name__}")
        outputs = self._engine.run({name: self._to_tensor(name, value) for name, value in inputs.items()})
        return dict(zip(self._output_names, map(from_tensor, outputs), strict=True))

    @raises_error
    def create_context(self) -> "Context":
        return Context(self)

    @raises_error
    def save(self, path: Path, *, strip_weights: bool = False) -> None:
        """Writes an engine file. One that is there already is replaced only once the new one is complete.

        Args:
            strip_weights: Leaves out the weights' values, which `load` then has to be given.
        """
        self._engine.save(_encode_path(path), strip_weights)

    @raises_error
    def serialize(self, *, strip_weights: bool = False) -> bytes:
        """What `save` would write."""
        return self._engine.serialize(strip_weights)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(load, threads=self._threads), (self.serialize(),)

    def __repr__(self) -> str:
        return f"<camshaft.Engine {list(self._inputs)} -> {self._output_names} on {self.summary.device}>"

    def _to_tensor(self, name: str, value: Any) -> _core.Tensor:
        info = self._inputs.get(name)
        # The library refuses an unknown name, and lists the right ones.
        return to_tensor(value, info) if info else _core.Tensor.of_items("optional", [])


class Context:
    """The state of one run at a time: its inputs, its memory and its stream. Give each thread its own."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._context = engine._engine.create_context()
        self._lock = threading.Lock()  # Threads that share a context all the same take turns.

    @raises_error
    def set_input(self, name: str, value: Any) -> None:
        """Later runs read `value`. A dense array is not copied, so it must not change during a run."""
        tensor = self._engine._to_tensor(name, value)
        with self._lock:
            self._context.set_input(name, tensor)

    @raises_error
    def tie(self, output: str, input: str) -> None:
        """Makes an output the next run's input, as for a key-value cache.

        The value stays on the device: `set_input` copies it there, each run that succeeds advances it, and `output`
        reads it.
        """
        with self._lock:
            self._context.tie(output, input)

    @raises_error
    def set_seed(self, seed: int) -> None:
        """Restarts the model's random numbers."""
        with self._lock:
            self._context.set_seed(seed)

    @raises_error
    def run(self) -> None:
        """Runs and waits. `output` then gives the results."""
        with self._lock:
            self._context.run()

    @raises_error
    def time_run(self) -> float:
        """Runs, and returns the seconds that the device took, with inputs and outputs in its own memory."""
        with self._lock:
            return self._context.time_run()

    @raises_error
    def profile(self) -> Inspection:
        """As `time_run`, but runs and times each step by itself, so their sum exceeds the time of a whole run."""
        with self._lock:
            return to_inspection(self._context.profile())

    @raises_error
    def output_shape(self, name: str) -> tuple[int, ...] | None:
        """An output's shape for the present inputs. One that depends on data is None until a run."""
        with self._lock:
            shape = self._context.output_shape(name)
        return None if shape is None else tuple(shape)

    @raises_error
    def output(self, name: str) -> Any:
        """A copy of an output of the last run."""
        with self._lock:
            return from_tensor(self._context.output(name))


def _encode_path(path: Path) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise Error("a path cannot contain a zero byte; a file's contents must be given as bytes")
    return encoded


def _as_array(data: Bytes) -> NDArray[np.uint8]:
    return np.frombuffer(data, np.uint8)


def _plain_shapes(shapes: Shapes) -> dict[str, list[int]]:
    try:
        return {name: [operator.index(size) for size in shape] for name, shape in shapes.items()}
    except (AttributeError, TypeError):
        raise Error(f'shapes must look like {{"input_ids": (1, 128)}}, not {shapes!r}') from None


def _report_format(name: ReportFormat | Literal[True]) -> _core.ReportFormat:
    try:
        return _core.ReportFormat["json" if name is True else name]
    except KeyError:
        raise Error(f"a report's format must be table, json or oneline, not {name!r}") from None


def _given_weights(weights: Weights) -> "_core.GivenWeights":
    if isinstance(weights, Mapping):
        return {name: dense_tensor(values, "f32", f'the weight "{name}"') for name, values in weights.items()}
    return _as_array(weights) if isinstance(weights, Bytes) else _encode_path(weights)


@raises_error
def build(
    model: Path | Bytes,
    *,
    device: str = "auto",
    precision: str | None = None,
    shapes: Shapes | Sequence[Shapes] | None = None,
    arch: str | None = None,
    threads: int = 0,
    progress: Callable[[str, float], None] | None = None,
    timing_cache: Path | None = None,
    log_report: bool | ReportFormat = False,
) -> Engine:
    """Compiles an ONNX model, given as a path or as bytes.

    Args:
        device: "auto", "cpu", "cuda" or "cuda:N". "auto" takes a GPU if one can be used.
        precision: "fp32", "tf32", "fp16" or "bf16". By default the model computes in its own types.
        shapes: The input shapes to tune for, or several sets of them. They are not limits.
        arch: Builds for a GPU architecture such as "sm_90", which then need not be present.
        threads: CPU threads; 0 means as many as the process may use.
        progress: Told the stage's name and how much of it is done, from 0 to 1.
        timing_cache: A file of what earlier builds have timed and compiled, to which this one adds.
        log_report: Sends `Engine.report` to the log, once: as JSON, or in the format that this names.
    """
    options = _core.BuildOptions()
    options.device = device
    options.precision = precision or ""
    options.shapes = [_plain_shapes(each) for each in ([shapes] if isinstance(shapes, Mapping) else shapes or [])]
    options.arch = arch or ""
    options.threads = threads
    if progress is not None:
        options.progress = progress
    if timing_cache is not None:
        options.set_timing_cache(_encode_path(timing_cache))
    if log_report:
        options.log_report = _report_format(log_report)
    if isinstance(model, Bytes):
        return Engine(_core.build_bytes(_as_array(model), options), threads)
    return Engine(_core.build_file(_encode_path(model), options), threads)


@raises_error
def load(
    engine: Path | Bytes,
    *,
    device: str | None = None,
    threads: int = 0,
    weights: Weights | None = None,
    recompile: bool = False,
    log_report: bool | ReportFormat = False,
) -> Engine:
    """Loads what `Engine.save` or `Engine.serialize` wrote, on any device.

    Args:
        device: As for `build`. By default the kind that the engine was built for, or the CPU if that is absent.
        threads: CPU threads; 0 means as many as the process may use.
        weights: Used in place of the engine's own, as by `Engine.refit`. One that was saved without any needs them all.
        recompile: Discards the GPU code in the file, the one part that loading cannot verify, and compiles it again.
        log_report: As for `build`.
    """
    options = _core.LoadOptions()
    options.device = device or ""
    options.threads = threads
    options.recompile = recompile
    if weights is not None:
        options.set_weights(_given_weights(weights))
    if log_report:
        options.log_report = _report_format(log_report)
    if isinstance(engine, Bytes):
        return Engine(_core.load_bytes(_as_array(engine), options), threads)
    return Engine(_core.load_file(_encode_path(engine), options), threads)
