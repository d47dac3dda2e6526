"""Runs the `camshaft` command that is on the PATH, on small models."""

import shutil
import subprocess

import onnx
import pytest
from onnx import TensorProto, helper

PROGRAM = shutil.which("camshaft")
needs_command = pytest.mark.skipif(PROGRAM is None, reason="the camshaft command is not on the PATH")


def call(*words, **options):
    return subprocess.run([PROGRAM, *map(str, words)], capture_output=True, errors="replace", timeout=120, **options)


def succeed(*words):
    """What the command printed."""
    done = call(*words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def fail(*words, **options):
    """The command's one message."""
    done = call(*words, **options)
    assert done.returncode in (1, 2), done.stderr
    assert done.stderr.startswith("camshaft: error: ") and done.stderr.count("camshaft: ") == 1, done.stderr
    assert "internal error" not in done.stderr
    return done.stderr


def tensor(name, shape=("batch", "length"), dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def save_model(path, nodes, inputs, outputs, initializers=()):
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
    onnx.save(model, path, format="protobuf")
    return path


def save_difference(path, a="a", b="b"):
    """A model in which the order of the inputs matters."""
    return save_model(path, [helper.make_node("Sub", [a, b], ["y"])], [tensor(a), tensor(b)], [tensor("y")])


def save_identity(path, shape, dtype=TensorProto.FLOAT, outputs=("y",)):
    nodes = [helper.make_node("Identity", ["x"], [name]) for name in outputs]
    return save_model(path, nodes, [tensor("x", shape, dtype)], [tensor(name, shape, dtype) for name in outputs])
