"""ONNX's standard backend interface. It needs the package `onnx`.

outputs = camshaft.backend.prepare(onnx.load("model.onnx"), "CUDA").run([ids, mask])
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import camshaft

__all__ = ["Backend", "PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(base.BackendRep):
    """An engine that takes its inputs in order."""

    def __init__(self, engine: camshaft.Engine, model: onnx.ModelProto) -> None:
        self.engine = engine
        graph = model.graph
        stored = {tensor.name for tensor in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
        self._all_inputs = [info.name for info in engine.inputs]
        self._required_inputs = [name for name in self._all_inputs if name not in stored]
        self._output_names = [output.name for output in graph.output]
        self._outputs_type = base.namedtupledict("Outputs", self._output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by place or by name.

        `inputs` is a dict, one array, or a list of either all the inputs or those that have no initializer.
        """
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = self._all_inputs if len(values) == len(self._all_inputs) else self._required_inputs
            if len(values) != len(names):
                raise camshaft.Error(f"the model takes {len(names)} inputs, {names}, but was given {len(values)}")
            inputs = dict(zip(names, values, strict=True))
        outputs = self.engine.run(inputs)
        results: tuple[Any, ...] = self._outputs_type(*(outputs[name] for name in self._output_names))
        return results


def _model_of_node(node: onnx.NodeProto, inputs: Mapping[str, Any], opset: int) -> onnx.ModelProto:
    helper = onnx.helper
    arrays = {name: np.asarray(value) for name, value in inputs.items()}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opsets = {node.domain: 1, "": opset}
    return helper.make_model(
        helper.make_graph([node], "node", declared, outputs),
        opset_imports=[helper.make_opsetid(domain, version) for domain, version in opsets.items()],
    )


class Backend(base.Backend):
    """Devices are "CPU", "CUDA" and "CUDA:N". Other keyword arguments go to `camshaft.build`."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        # ONNX's test runner passes its tolerances along.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return PreparedModel(camshaft.build(model.SerializeToString(), device=device.lower(), **options), model)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        model = _model_of_node(node, inputs, kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    @functools.cache
    def supports_device(cls, device: str) -> bool:
        try:
            cls.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [np.ones(1, np.float32)], device, opset_version=13)
        except camshaft.Error:
            return False
        return True


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
