import enum
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

version: str

class Tensor:
    @staticmethod
    def of_numbers(dtype: str, shape: Sequence[int], data: NDArray[np.uint8], /) -> Tensor: ...
    @staticmethod
    def of_strings(shape: Sequence[int], strings: Sequence[bytes], /) -> Tensor: ...
    @staticmethod
    def of_items(container: str, items: Sequence[Tensor], /) -> Tensor: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> list[int]: ...
    def numbers(self) -> NDArray[np.uint8]: ...
    def strings(self) -> list[bytes]: ...
    def items(self) -> list[Tensor]: ...

class ReportFormat(enum.Enum):
    table = 0
    json = 1
    oneline = 2

GivenWeights = Mapping[str, Tensor] | bytes | NDArray[np.uint8]

class BuildOptions:
    device: str
    precision: str
    shapes: list[dict[str, list[int]]]
    arch: str
    threads: int
    progress: Callable[[str, float], None]
    log_report: ReportFormat
    def set_timing_cache(self, path: bytes, /) -> None: ...

class LoadOptions:
    device: str
    threads: int
    recompile: bool
    log_report: ReportFormat
    def set_weights(self, weights: GivenWeights, /) -> None: ...

class SourceNode:
    name: str
    kind: str

class OperandInfo:
    name: str
    dtype: str
    shape: list[int]
    size_names: list[str]
    is_weight: bool
    slot: int
    bytes: int

class StepInfo:
    name: str
    kind: str
    nodes: list[SourceNode]
    inputs: list[OperandInfo]
    outputs: list[OperandInfo]
    precision: str
    layout: str
    tactic: str
    depth: int
    flops: float
    bytes: float
    seconds: float

class Inspection:
    shapes: dict[str, list[int]]
    steps: list[StepInfo]
    folded: list[SourceNode]
    memory_bytes: int

class WeightInfo:
    name: str
    def read(self) -> Tensor: ...

class TensorInfo:
    name: str
    dtype: str
    shape: list[int] | None
    size_names: list[str]
    item_dtype: str
    has_default: bool

class EngineSummary:
    device: str
    precision: str
    steps: int
    weight_bytes: int
    fallbacks: list[str]
    notes: list[str]
    shapes: list[dict[str, list[int]]]

class Context:
    def set_input(self, name: str, tensor: Tensor, /) -> None: ...
    def tie(self, output: str, input: str, /) -> None: ...
    def set_seed(self, seed: int, /) -> None: ...
    def run(self) -> None: ...
    def time_run(self) -> float: ...
    def profile(self) -> Inspection: ...
    def output_shape(self, name: str, /) -> list[int] | None: ...
    def output(self, name: str, /) -> Tensor: ...

class Engine:
    def inputs(self) -> list[TensorInfo]: ...
    def outputs(self) -> list[TensorInfo]: ...
    def metadata(self) -> dict[str, str]: ...
    def summary(self) -> EngineSummary: ...
    def run(self, inputs: Mapping[str, Tensor], /) -> list[Tensor]: ...
    def create_context(self) -> Context: ...
    def inspect(self, shapes: Mapping[str, Sequence[int]], /) -> Inspection: ...
    def report(self, format: ReportFormat, shapes: Mapping[str, Sequence[int]], /) -> str: ...
    def weights(self) -> list[WeightInfo]: ...
    def refit(self, weights: GivenWeights, /) -> None: ...
    def save(self, path: bytes, strip_weights: bool, /) -> None: ...
    def serialize(self, strip_weights: bool, /) -> bytes: ...

def forward_log(enabled: bool, /) -> None: ...
def build_file(path: bytes, options: BuildOptions, /) -> Engine: ...
def build_bytes(model: NDArray[np.uint8], options: BuildOptions, /) -> Engine: ...
def load_file(path: bytes, options: LoadOptions, /) -> Engine: ...
def load_bytes(engine: NDArray[np.uint8], options: LoadOptions, /) -> Engine: ...
