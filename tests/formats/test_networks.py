"""Networks that are defined in code, or imported and edited; and passes over them."""

import numpy as np
import pytest

import camshaft
from camshaft import net
from small_models import (
    assert_identical,
    assert_matches,
    control_flow,
    convnet,
    convnet_weights,
    encoder,
    encoder_weights,
    normal,
    onnx_runtime,
    parse,
    sum_over_axes,
    tokens,
)

# Each is evaluated with a value of a network and with an array.
EXPRESSIONS = [
    "2 * x + 1 - x / 4",
    "1 / (abs(-x) + 1) ** 2",
    "x // 0.7 + x % -0.7",
    "(x * 9).astype(np.int32) // -4 + (x * 9).astype(np.int32) % 4",
    "(x * 999).clip(-128, 127).astype(np.int8) // 7",
    "(x * 999).clip(-128, 127).astype(np.int8) // -7",
    "x.astype(np.float64) / x.shape[0]",
    "np.ones((3, 1), np.float32) + x",
    "x @ x.transpose(0, 2, 1)",
    "x.T",
    "x.reshape(x.shape[0] * 3, -1)",
    "x.reshape((-1, 2)) * x.shape[0]",
    "x[:, 1]",
    "x[..., ::-1][:, None, 1:, :-1:2]",
    "x[-4::-1]",
    "x[-3:0:-2, -2::-1, -5:-9:-1]",
    "x[x.shape[0] - 5 : -x.shape[0] : -1]",
    "x[: x.shape[0] // 2, -1, 0]",
    "x[:, [2, 0, 0]]",
    "x[:, :1].squeeze(1)",
    "x.sum() + x.mean(1) + x.max((0, 1)) + x.min(-1, keepdims=True)[:, 0]",
    "(x > 0).sum(1)",
    "(x > 0).mean(1).astype(np.float32)",
    "x.argmax(2)",
    "x.clip(-0.5, 0.25)",
    "(x > 0) & ~(x >= 1) | (-1 > x)",
    "library.where(x <= 0, 0, library.sqrt(abs(x)))",
    "library.concatenate([x, library.maximum(x, 0), library.exp(x)], -1)",
]


def test_it_reads_like_numpy(device):
    network = net.Network()
    x = network.add_input("x", np.float32, ("batch", 3, 4))
    for expression in EXPRESSIONS:
        network.set_output(expression, eval(expression, {"x": x, "np": np, "library": net}))
    engine = camshaft.load(camshaft.build(network, device=device).serialize())
    for array in (normal(2, 3, 4), normal(5, 3, 4, seed=1)):
        for expression, found in engine.run({"x": array}).items():
            expected = eval(expression, {"x": array, "np": np, "library": np})
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, strict=True, err_msg=expression)


def test_types_and_sizes_are_inferred_at_each_call():
    network = net.Network()
    x = network.add_input("x", np.float16, ("batch", "length", 8))
    y = net.concatenate([x, x], 1).reshape(-1, 4) > 0
    assert (y.dtype, y.shape) == (bool, ("4*batch*length", 4))
    assert (x.size(2) * 2).read() == 16 and x.size(0).read() is None


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda n, x: x @ n.add_weight("w", normal(5, 2)), r'"x" f32\[batch, 4\].*"w" f32\[5, 2\]'),
        (lambda n, x: x + x.astype(np.int32), "i32"),
        (lambda n, x: x.astype(np.int8) + 300, "300 does not fit i8"),
        (lambda n, x: x.sum(2), "axis"),
        (lambda n, x: x + net.Network().add_input("z", np.float32, ()), '"z" belongs to another network'),
        (lambda n, x: n.apply("Frobnicate", x), 'no operator "Frobnicate"'),
        (lambda n, x: n.apply("Relu", x, alpha=1.0), "alpha"),
        (lambda n, x: n.add_input("x", np.float32, ()), 'named "x" already'),
        (lambda n, x: n.find("z"), 'no value "z"'),
        (lambda n, x: n.fix_size("rows", 1), 'no size "rows"; it has "batch"'),
        (lambda n, x: bool(x > 0), "neither true nor false"),
    ],
)
def test_a_mistake_is_reported_by_its_call_and_changes_nothing(mistake, cause):
    network = net.Network()
    network.set_output("y", -(x := network.add_input("x", np.float32, ("batch", 4))))
    before = str(network)
    with pytest.raises(camshaft.Error, match=cause):
        mistake(network, x)
    assert str(network) == before
    assert camshaft.build(network, device="cpu").run({"x": [[1, 2, 3, 4]]})["y"].tolist() == [[-1, -2, -3, -4]]


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (encoder(), tokens(3, 7)),
        (convnet(), {"image": normal(2, 16, 9, 7)}),
        (control_flow(), {"x": normal(9), "steps": np.array(3), "flip": np.array(False)}),
        (sum_over_axes(), {"x": normal(2, 3, 4), "axes": np.array([0, 2])}),
    ],
    ids=["encoder", "convnet", "control flow", "axes"],
)
def test_an_imported_network_builds_as_its_model_does(model, inputs):
    edited, plain = (camshaft.build(source, device="cpu") for source in (net.import_network(model), model))
    edited = camshaft.load(edited.serialize())
    assert_matches(edited.run(inputs), plain.run(inputs), 1e-6)
    assert (edited.summary.steps, edited.inputs) == (plain.summary.steps, plain.inputs)
    assert_identical(dict(sorted(edited.weights().items())), dict(sorted(plain.weights().items())))


def test_processing_before_and_after(device):
    network = net.import_network(convnet())
    pixels = network.add_input("pixels", np.uint8, ("batch", 9, 9, 16))
    network.replace(network.inputs["image"], (pixels / 255 - 0.5).transpose(0, 3, 1, 2))
    network.set_output("best", network.outputs["scores"].argmax(1))
    given = np.random.default_rng(0).integers(0, 256, (3, 9, 9, 16), np.uint8)
    scores = onnx_runtime(convnet())({"image": (given / np.float32(255) - 0.5).transpose(0, 3, 1, 2)})["scores"]
    found = camshaft.build(network, device=device).run({"pixels": given})
    assert_matches(found, {"scores": scores, "best": scores.argmax(1)})


def test_cutting_at_tensors_and_fixing_a_size():
    network, x = net.import_network(encoder()), normal(2, 5, 64)
    network.replace(network.find("mixed"), network.add_input("start", np.float32, ("batch", 5, 64)))
    network.set_output("end", network.find("biased"))
    for name in ("states", "mean"):
        network.remove_output(name)
    network.fix_size("batch", 2)
    engine, weights = camshaft.build(network, device="cpu"), encoder_weights()
    assert [(info.name, info.shape) for info in engine.inputs + engine.outputs] == [
        ("start", (2, 5, 64)),
        ("end", (2, 5, 128)),
    ]
    assert sorted(engine.weights()) == ["up", "up_bias"]
    assert_matches(engine.run({"start": x}), {"end": x @ weights["up"] + weights["up_bias"]})


def test_branches_and_loops(device):
    network = net.Network()
    x, steps = network.add_input("x", np.float32, ("n",)), network.add_input("steps", np.int64, ())
    count, going, state = (network.add_argument(*each) for each in ((np.int64, ()), (bool, ()), (np.float32, ("n",))))
    total = network.apply("Loop", steps, None, x, body=net.Body([count, going, state], [going, state * 2 + x]))
    branches = {"then_branch": net.Body([total], [-total]), "else_branch": net.Body([total], [total + 1])}
    network.set_output("y", network.apply("If", steps > 1, **branches))
    engine = camshaft.build(network, device=device)
    assert [engine.run({"x": [1, 2], "steps": n})["y"].tolist() for n in (1, 2)] == [[4, 7], [-7, -14]]


def test_a_pass_reads_and_replaces_weights_and_nodes():
    network, changed = net.import_network(convnet()), convnet_weights() | {"filters": convnet_weights(1)["filters"]}
    before = camshaft.build(network, device="cpu")

    def edit(network):
        assert_identical({name: network.weights[name].read() for name in changed}, convnet_weights())
        network.weights["filters"].write(changed["filters"])
        (relu,) = (node for node in network.nodes if node.kind == "Relu")
        network.replace(relu.outputs[0], net.maximum(relu.inputs[0], 0) * 2)
        return [user.kind for user in network.weights["filters"].users]

    assert network.run_pass(edit) == ["Conv"]
    inputs = {"image": normal(1, 16, 6, 6)}
    expected = onnx_runtime(convnet(changed | {"classes": 2 * changed["classes"]}))(inputs)
    assert_matches(camshaft.build(network, device="cpu").run(inputs), expected)
    assert_matches(before.run(inputs), onnx_runtime(convnet())(inputs))


def test_a_pass_can_remove_what_is_not_supported():
    network = net.import_network(parse("g (float[2] x) => (float[2] y) { a = Mystery(x)\n y = Neg(a) }"))
    with pytest.raises(camshaft.Error, match="Mystery"):
        camshaft.build(network, device="cpu")
    network.run_pass(lambda network: network.replace(network.find("a"), network.nodes[0].inputs[0]))
    assert camshaft.build(network, device="cpu").run({"x": [1, 2]})["y"].tolist() == [-1, -2]


def shrink(network):
    network.weights["classes"].write(normal(10, 31))


def stumble(network):
    network.remove_output("scores")
    raise KeyError("lost")


@pytest.mark.parametrize(
    ("function", "cause"),
    [(shrink, 'the pass "shrink" left the network invalid.*scores_node'), (stumble, '"stumble" failed: KeyError')],
)
def test_a_pass_that_fails_is_named_and_undone(function, cause):
    network, inputs = net.import_network(convnet()), {"image": normal(1, 16, 6, 6)}
    with pytest.raises(camshaft.Error, match=cause):
        network.run_pass(function)
    assert_matches(camshaft.build(network, device="cpu").run(inputs), onnx_runtime(convnet())(inputs))
