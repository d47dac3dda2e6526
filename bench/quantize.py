"""Quantises a model to int8 with ONNX Runtime's tools, as its users do, and cuts such a model into its layers."""

import logging
import os
import zlib
from collections.abc import Iterable
from pathlib import Path

from bench.models import Arrays, generate_inputs

FORMS = ("qdq", "dynamic")


def quantize(source: Path, target: Path, samples: Iterable[Arrays] | None, reduce_range: bool) -> None:
    """With samples to calibrate on, to the QDQ form. Without, activations are quantised as they come."""
    logging.disable(logging.WARNING)
    import onnx
    from onnxruntime import quantization

    model = onnx.load(source)
    partial = target.with_suffix(f".{os.getpid()}.tmp.onnx")
    settings = {"per_channel": True, "reduce_range": reduce_range}
    if samples is None:
        quantization.quantize_dynamic(model, partial, ["MatMul", "Gemm", "Gather"], **settings)
    else:
        remaining = iter(samples)

        class Reader(quantization.CalibrationDataReader):
            def get_next(self) -> Arrays | None:
                return next(remaining, None)

        # A transformer's masks and norms do not survive 8 bits, so only its products with weights get them.
        products = ["Conv", "Gemm", "MatMul"]
        weights = {tensor.name for tensor in model.graph.initializer}
        others = [node.name for node in model.graph.node if node.op_type in products and node.input[1] not in weights]
        quantization.quantize_static(
            model,
            partial,
            Reader(),
            activation_type=quantization.QuantType.QUInt8,
            op_types_to_quantize=products if others else None,
            nodes_to_exclude=others,
            **settings,
        )
    partial.replace(target)


def quantized_copy(source: Path, cache: Path, form: str, reduce_range: bool, length: int) -> Path:
    """Makes it, unless the cache has one that is newer than its source."""
    # Models in different folders often have one name, and calibration depends on the length.
    origin = zlib.crc32(repr((source.resolve(), length)).encode())
    target = cache / f"{source.stem}-{origin:08x}-{form}{'-reduced' if reduce_range else ''}.onnx"
    if not target.exists() or target.stat().st_mtime < source.stat().st_mtime:
        cache.mkdir(parents=True, exist_ok=True)
        quantize(source, target, [generate_inputs(source, 2, length)[0]] if form == "qdq" else None, reduce_range)
    return target


def cut_into_layers(path: Path) -> tuple[bytes, bytes, list[str]]:
    """For a dynamically quantised model: a copy that also outputs each tensor that it quantises, a copy that moreover
    takes "given NAME" as an input in that tensor's place, and their names."""
    import onnx

    model = onnx.load(path)
    graph = model.graph
    names = list(dict.fromkeys(node.input[0] for node in graph.node if node.op_type == "DynamicQuantizeLinear"))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    exposed = model.SerializeToString()
    for node in graph.node:
        node.input[:] = [f"given {name}" if name in names else name for name in node.input]
    graph.input.extend(
        onnx.helper.make_tensor_value_info(f"given {name}", onnx.TensorProto.FLOAT, None) for name in names
    )
    return exposed, model.SerializeToString(), names
