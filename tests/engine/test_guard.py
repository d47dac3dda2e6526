"""The guard of reduced precisions. What it chooses needs only NVRTC to be seen, and its effect needs a GPU."""

import logging

import numpy as np
import pytest

import camshaft
from small_models import normal, onnx_runtime, parse, relative_error


def feed_forwards(up=1.0, down=1.0):
    """Two layers in T5's manner: a norm and a feed-forward beside a residual stream, which large weights blow up."""
    layer = """
      n{i} = RMSNormalization(h{i}, gain)
      wide{i} = MatMul(n{i}, up{i})
      active{i} = Relu(wide{i})
      narrow{i} = MatMul(active{i}, down{i})
      h{j} = Add(h{i}, narrow{i})"""
    text = f"""g (float[rows, 64] x) => (float[rows, 64] y) {{
      h0 = MatMul(x, first) {layer.format(i=0, j=1)} {layer.format(i=1, j=2)}
      last = RMSNormalization(h2, gain)
      y = MatMul(last, final)
    }}"""
    weights = {"gain": 1 + normal(64, scale=0.1), "first": normal(64, 64, scale=0.125)}
    weights |= {"final": normal(64, 64, seed=1, scale=0.125)}
    for i in range(2):
        weights[f"up{i}"] = normal(64, 128, seed=2 + i, scale=0.125 * up)
        weights[f"down{i}"] = normal(128, 64, seed=4 + i, scale=0.125 * down)
    return parse(text, opset=23, **weights)


def cancellation():
    """A large offset is added to a product and taken off again later, which fp16 has too few digits for."""
    text = """g (float[rows, 64] x) => (float[rows, 64] y) {
      a = MatMul(x, first)
      b = Tanh(a)
      c = MatMul(b, second)
      raised = Add(c, offset)
      mean = ReduceMean(raised, axes)
      centred = Sub(raised, mean)
      y = MatMul(centred, third)
    }"""
    names = ("first", "second", "third")
    weights = {name: normal(64, 64, seed=seed, scale=0.125) for seed, name in enumerate(names)}
    return parse(text, offset=np.full(64, 2000, np.float32), axes=np.array([1]), **weights)


def product(weights):
    return parse("g (float[rows, 64] x) => (float[rows, 64] y) { y = MatMul(x, w) }", w=weights)


SAMPLE, OTHER = {"x": normal(16, 64, seed=10)}, {"x": normal(24, 64, seed=11)}
SHAPES = {"x": (16, 64)}


@pytest.fixture(scope="module")
def build_for_gpu():
    def build(model, **options):
        return camshaft.build(model, **{"arch": "sm_80", "precision": "fp16", "shapes": SHAPES} | options)

    try:
        build(parse("g (float[rows, 64] x) => (float[rows, 64] y) { y = Neg(x) }"))
    except camshaft.Error as error:
        pytest.skip(f"cannot compile for a GPU: {error}")
    return build


def by_node(engine):
    """Each product's precision and the type of its result."""
    return {
        node.name.removesuffix("_node"): (step.precision, step.outputs[0].dtype)
        for step in engine.inspect().steps
        for node in step.nodes
        if node.kind == "MatMul"
    }


def error_on_gpu(model, inputs=OTHER, **options):
    engine = camshaft.build(model, device="cuda", **{"precision": "fp16", "shapes": SHAPES} | options)
    return relative_error(camshaft.load(engine.serialize()).run(inputs)["y"], onnx_runtime(model)(inputs)["y"])


def test_a_model_that_fits_is_left_alone(build_for_gpu):
    engine = build_for_gpu(feed_forwards(), samples=SAMPLE)
    assert engine.summary.widened == ()
    assert {precision for precision, _ in by_node(engine).values()} == {"fp16"}
    assert "estimated to differ from fp32 by 0.00" in engine.summary.notes[0]


def test_a_tight_tolerance_keeps_an_overflowing_stream_in_f32_and_its_products_in_fp16(build_for_gpu):
    engine = build_for_gpu(feed_forwards(300, 300), samples=SAMPLE, tolerance=0.002)
    assert by_node(engine) == {
        "h0": ("fp16", "f16"),
        "wide0": ("fp16", "f16"),
        "narrow0": ("fp16", "f32"),
        "wide1": ("fp16", "f16"),
        "narrow1": ("fp16", "f32"),
        "y": ("fp16", "f32"),
    }
    assert [line.split(", as ")[0] for line in engine.summary.widened] == [
        f'node "narrow{i}_node" (MatMul) multiplies in fp16 and writes f32' for i in range(2)
    ]
    assert all("its result reaches" in line for line in engine.summary.widened)
    assert engine.summary.widened[0] in engine.report()


def test_factors_that_overflow_are_multiplied_in_bf16_with_no_more_steps(build_for_gpu):
    model = feed_forwards(3e4, 1e-4)
    engine = build_for_gpu(model, samples=[OTHER, SAMPLE])
    assert [name for name, (precision, _) in by_node(engine).items() if precision == "bf16"] == ["narrow0", "narrow1"]
    assert engine.summary.steps == build_for_gpu(model).summary.steps


def test_only_the_step_that_loses_the_result_is_widened(build_for_gpu):
    engine = build_for_gpu(cancellation(), samples=SAMPLE)
    found = by_node(engine)
    assert (found["a"], found["c"]) == (("fp16", "f16"), ("fp16", "f32"))
    assert all("adds an error" in line for line in engine.summary.widened)


def test_pinned_nodes_compute_in_fp32_from_unrounded_weights(build_for_gpu):
    engine = build_for_gpu(feed_forwards(), keep_fp32=["narrow?_*", "h0_node"])
    assert [name for name, (precision, _) in by_node(engine).items() if precision == "fp32"] == [
        "h0",
        "narrow0",
        "narrow1",
    ]
    weights, original = engine.weights(), camshaft.build(feed_forwards(), device="cpu").weights()
    assert [name for name in sorted(weights) if (weights[name] != original[name]).any()] == ["final", "up0", "up1"]
    assert 'as it matches "h0_node"' in engine.summary.widened[0]


def test_a_weight_beyond_fp16_widens_its_product_with_a_warning(build_for_gpu, caplog):
    weights = normal(64, 64)
    weights[3, 5] = 1e5
    with caplog.at_level(logging.WARNING, logger="camshaft"):
        engine = build_for_gpu(product(weights))
    assert by_node(engine)["y"][0] == "bf16"
    assert [message.split(":")[0] for message in caplog.messages] == [
        'node "y_node" (MatMul) computes in bf16, as its weights reach 1e+05'
    ]


def test_so_does_one_that_only_folding_makes_too_large(build_for_gpu):
    text = """g (float[rows, 64] x) => (float[rows, 64] y) {
      h = MatMul(x, first)
      n = RMSNormalization(h, gain)
      y = MatMul(n, second)
    }"""
    model = parse(text, 23, first=normal(64, 64), gain=np.full(64, 1e3, np.float32), second=normal(64, 64, scale=100))
    assert {name: precision for name, (precision, _) in by_node(build_for_gpu(model)).items()} == {
        "h": "fp16",
        "y": "bf16",
    }


def test_a_weight_with_many_paths_is_bounded_quickly(build_for_gpu):
    squares = " ".join(f"w{i + 1} = Mul(w{i}, w{i})" for i in range(40))
    text = f"g (float[rows, 64] x) => (float[rows, 64] y) {{ {squares} y = MatMul(x, w40) }}"
    assert by_node(build_for_gpu(parse(text, w0=np.sign(normal(64, 64)))))["y"][0] == "fp16"


def test_steps_in_a_branch_are_guarded(build_for_gpu):
    text = """g (float[rows, 64] x, bool flag) => (float[rows, 64] y) {
      y = If(flag) <
        then_branch = a () => (float[rows, 64] z) { large = MatMul(x, up)  z = MatMul(large, down) },
        else_branch = b () => (float[rows, 64] same) { same = Identity(x) }>
    }"""
    model = parse(text, up=normal(64, 64, scale=1e4), down=normal(64, 64))
    assert by_node(build_for_gpu(model, samples=SAMPLE | {"flag": np.array(True)}))["z"][0] == "bf16"


def test_bad_options_are_refused(build_for_gpu):
    model = product(normal(64, 64))
    with pytest.raises(camshaft.Error, match=r'no node\'s whole name matches "y"'):
        camshaft.build(model, device="cpu", keep_fp32="y")
    with pytest.raises(camshaft.Error, match="tolerance cannot be nan"):
        camshaft.build(model, device="cpu", tolerance=float("nan"))
    with pytest.raises(camshaft.Error, match='sample 2: input "x" must be f32, not f64'):
        build_for_gpu(model, samples=[SAMPLE, {"x": np.zeros((1, 64))}])
    with pytest.raises(camshaft.Error, match='sample 1: the input "x" is missing'):
        build_for_gpu(model, samples=[{}])


def test_samples_that_are_of_no_use_are_said_to_be():
    engine = camshaft.build(product(normal(64, 64)), device="cpu", samples=SAMPLE)
    assert engine.summary.notes == ("the samples were not used, as nothing is reduced in precision",)


@pytest.mark.parametrize(
    ("model", "tolerance"),
    [
        (feed_forwards(300, 300), 0.01),
        (feed_forwards(300, 300), 0.002),
        (feed_forwards(3e4, 1), 0.01),
        (cancellation(), 0.01),
    ],
    ids=["stream", "stream_tightly", "factors", "cancellation"],
)
def test_cuda_is_wrong_without_the_guard_and_right_with_it(cuda, model, tolerance):
    assert not error_on_gpu(model) < 0.1
    assert error_on_gpu(model, samples=SAMPLE, tolerance=tolerance) < tolerance


def test_cuda_pinned_everywhere_is_as_exact_as_fp32(cuda):
    assert error_on_gpu(feed_forwards(300, 300), keep_fp32="*") < 1e-5


def test_cuda_takes_new_weights_beyond_fp16(cuda):
    engine = camshaft.build(product(normal(64, 64)), device="cuda", precision="fp16", shapes=SHAPES)
    weights = normal(64, 64, scale=1e5)
    engine.refit({"w": weights})
    assert relative_error(engine.run(OTHER)["y"], OTHER["x"] @ weights) < 0.01
    assert "its weights reach" in engine.summary.widened[0]


def test_cuda_sums_norms_and_softmax_accumulate_in_f32(cuda):
    text = """g (float[rows, 64] x) => (float[rows, 1] y, float[rows, 512] normed, float[rows, 512] shares,
      float[rows, 1] length) {
      h = MatMul(x, w)
      y = ReduceSum(h, axes)
      normed = RMSNormalization(h, gain)
      shares = Softmax(h)
      length = ReduceL2(h, axes)
    }"""
    model = parse(text, 23, w=np.full((64, 512), 16, np.float32), axes=np.array([1]), gain=np.ones(512, np.float32))
    engine = camshaft.build(model, device="cuda", precision="fp16", shapes=SHAPES)
    outputs = engine.run({"x": np.ones((2, 64), np.float32)})
    for name, value in {"y": 512 * 1024, "normed": 1, "shares": 1 / 512, "length": 1024 * 512**0.5}.items():
        np.testing.assert_allclose(outputs[name], value, rtol=1e-3)


def test_cuda_verify_names_the_step_that_overflows(cuda):
    model = feed_forwards(300, 300)
    found = camshaft.build(model, device="cuda", precision="fp16", shapes=SHAPES).verify(OTHER)
    assert not found
    assert '"narrow0_node" (MatMul)' in found.report
    assert "overflows f16" in found.report
