"""Models of one node, compared with ONNX Runtime."""

from dataclasses import dataclass

import numpy as np
import onnx

import camshaft
from small_models import onnx_runtime


@dataclass
class Fed:
    """An input of the model, with these axes dynamic. A plain array is an initializer, and None is left out."""

    values: np.ndarray
    dynamic: tuple = ()


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def floats(*values):
    return np.array(values, np.float32)


def uniform_ints(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def single_node(kind, inputs, outputs=1, opset=22, attributes=None, **named):
    """The serialised model and what to feed it. `kind` may begin with a domain, as in "com.microsoft.Gelu"."""
    domain, _, name = kind.rpartition(".")
    names = ["" if given is None else f"in{i}" for i, given in enumerate(inputs)]
    results = [f"out{i}" for i in range(outputs)]
    node = onnx.helper.make_node(name, names, results, domain=domain, **(attributes or {}), **named)
    graph = onnx.helper.make_graph([node], kind, [], [onnx.ValueInfoProto(name=result) for result in results])
    feeds = {}
    for input_name, given in zip(names, inputs, strict=True):
        if isinstance(given, Fed):
            feeds[input_name] = values = np.asarray(given.values)
            shape = [None if axis in given.dynamic else size for axis, size in enumerate(values.shape)]
            dtype = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(input_name, dtype, shape))
        elif given is not None:
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(given), input_name))
    opsets = {"": opset} | ({domain: 5 if domain == "ai.onnx.ml" else 1} if domain else {})
    imports = [onnx.helper.make_opsetid(*entry) for entry in opsets.items()]
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=imports).SerializeToString(), feeds


def run(device, *arguments, **attributes):
    model, feeds = single_node(*arguments, **attributes)
    return list(camshaft.build(model, device=device).run(feeds).values())


def check(device, *arguments, steps=0, **attributes):
    """Integers may differ by `steps`, which is for results that are rounded from floating numbers."""
    model, feeds = single_node(*arguments, **attributes)
    found = camshaft.build(model, device=device).run(feeds)
    for name, expected in onnx_runtime(model)(feeds).items():
        assert (found[name].dtype, found[name].shape) == (expected.dtype, expected.shape), name
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found[name], expected, rtol=1e-4, atol=2e-5, err_msg=name)
        elif steps:
            np.testing.assert_allclose(found[name].astype(int), expected.astype(int), rtol=0, atol=steps)
            assert np.mean(found[name] != expected) < 0.02
        else:
            np.testing.assert_array_equal(found[name], expected, err_msg=name)
