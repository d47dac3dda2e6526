"""Building, loading and running engines."""

import functools
import operator
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from camshaft import _core
from camshaft._arrays import CONTAINERS, from_tensor, numpy_dtype, to_tensor
from camshaft._errors import Error, raises_error

Path = str | os.PathLike[str]
Bytes = bytes | bytearray | memoryview
Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class TensorInfo:
    """An input or output, as the model declares it."""

    name: str
    dtype: np.dtype[Any]
    """The type of the elements, also where they are in a container."""
    shape: tuple[int | str | None, ...] | None
    """A size that varies is the model's name for it, or None. The shape is None if even the rank varies."""
    container: str | None = None
    """A "sequence" is a list of arrays, and an "optional" is a value or None."""
    has_default: bool = False
    """Whether an input may be left out."""


@dataclass(frozen=True)
class Summary:
    """What an engine was compiled into."""

    device: str
    precision: str
    steps: int
    weight_bytes: int
    fallbacks: tuple[str, ...]
    """Steps that run in the slow reference evaluator, in the model's names."""
    notes: tuple[str, ...]
    """Anything else worth knowing, such as a precision that the device lacks."""
    shapes: tuple[dict[str, tuple[int, ...]], ...]
    """What the engine was tuned for."""


def _tensor_info(info: _core.TensorInfo) -> TensorInfo:
    shape = None
    if info.shape is not None:
        shape = tuple(
            size if size >= 0 else name or None for size, name in zip(info.shape, info.size_names, strict=True)
        )
    container = info.dtype if info.dtype in CONTAINERS else None
    dtype = numpy_dtype(info.item_dtype if container else info.dtype)
    return TensorInfo(info.name, dtype, shape, container, info.has_default)


class Engine:
    """A compiled model, made by `build` or `load`. Any thread may use it."""

    def __init__(self, engine: _core.Engine, threads: int) -> None:
        self._engine = engine
        self._threads = threads
        self._inputs = {info.name: info for info in engine.inputs()}
        self._output_names = [info.name for info in engine.outputs()]

    @functools.cached_property
    def inputs(self) -> list[TensorInfo]:
        return [_tensor_info(info) for info in self._engine.inputs()]

    @functools.cached_property
    def outputs(self) -> list[TensorInfo]:
        return [_tensor_info(info) for info in self._engine.outputs()]

    @property
    def metadata(self) -> dict[str, str]:
        return self._engine.metadata()

    @property
    def summary(self) -> Summary:
        found = self._engine.summary()
        return Summary(
            found.device,
            found.precision,
            found.steps,
            found.weight_bytes,
            tuple(found.fallbacks),
            tuple(found.notes),
            tuple({name: tuple(shape) for name, shape in shapes.items()} for shapes in found.shapes),
        )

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
    def save(self, path: Path) -> None:
        """Writes an engine file. One that is there already is replaced only once the new one is complete."""
        self._engine.save(_encode_path(path))

    @raises_error
    def serialize(self) -> bytes:
        """What `save` would write."""
        return self._engine.serialize()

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


def _tuning_shapes(shapes: Shapes | Sequence[Shapes] | None) -> list[dict[str, list[int]]]:
    several = [shapes] if isinstance(shapes, Mapping) else shapes or []
    try:
        return [{name: [operator.index(size) for size in shape] for name, shape in each.items()} for each in several]
    except (AttributeError, TypeError):
        raise Error(f'shapes must look like {{"input_ids": (1, 128)}}, or be a list of those, not {shapes!r}') from None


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
) -> Engine:
    """Compiles an ONNX model, given as a path or as bytes.

    Args:
        device: "auto", "cpu", "cuda" or "cuda:N". "auto" takes a GPU if one can be used.
        precision: "fp32", "tf32", "fp16" or "bf16". By default the model computes in its own types.
        shapes: The input shapes to tune for, or several sets of them. They are not limits.
        arch: Builds for a GPU architecture such as "sm_90", which then need not be present.
        threads: CPU threads; 0 means as many as the process may use.
        progress: Told the stage's name and how much of it is done, from 0 to 1.
    """
    options = _core.BuildOptions()
    options.device = device
    options.precision = precision or ""
    options.shapes = _tuning_shapes(shapes)
    options.arch = arch or ""
    options.threads = threads
    if progress is not None:
        options.progress = progress
    if isinstance(model, Bytes):
        return Engine(_core.build_bytes(_as_array(model), options), threads)
    return Engine(_core.build_file(_encode_path(model), options), threads)


@raises_error
def load(engine: Path | Bytes, *, device: str | None = None, threads: int = 0) -> Engine:
    """Loads what `Engine.save` or `Engine.serialize` wrote, on any device.

    Args:
        device: As for `build`. By default the kind that the engine was built for, or the CPU if that is absent.
        threads: CPU threads; 0 means as many as the process may use.
    """
    options = _core.LoadOptions()
    options.device = device or ""
    options.threads = threads
    if isinstance(engine, Bytes):
        return Engine(_core.load_bytes(_as_array(engine), options), threads)
    return Engine(_core.load_file(_encode_path(engine), options), threads)
