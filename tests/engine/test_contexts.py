import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import camshaft
from small_models import assert_identical, control_flow, encoder, normal, parse, sum_over_axes, tokens


@pytest.fixture(scope="module")
def engine(device):
    return camshaft.build(encoder(), device=device, threads=2)


def run_in(context, inputs, outputs):
    for name, value in inputs.items():
        context.set_input(name, value)
    context.run()
    return {name: context.output(name) for name in outputs}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_ids": np.zeros((2, 8), np.int64)}, 'the model has no input "input_ids"; it has "ids", "mask"'),
        ({"mask": None}, 'the input "mask" is missing'),
        ({"ids": None, "mask": None}, 'the inputs "ids", "mask" are missing'),
        ({"ids": np.zeros((2, 8), np.int32)}, 'input "ids" must be i64, not i32'),
        ({"ids": np.zeros(8, np.int64)}, r'input "ids" must have the shape \[batch, length\], not \[8\]'),
        ({"mask": np.ones((2, 9), np.int64)}, "scores_node"),
        ({"ids": np.full((2, 8), 100)}, "out of range"),
    ],
)
def test_a_bad_input_is_named_and_does_no_harm(engine, change, message):
    good = tokens(2, 8)
    before = engine.run(good)
    with pytest.raises(camshaft.Error, match=message) as error:
        engine.run({name: value for name, value in (good | change).items() if value is not None})
    assert error.value.kind == "invalid"
    assert_identical(engine.run(good), before)


def test_a_context_keeps_its_inputs_and_reads_them_anew(engine):
    inputs = tokens(2, 8)
    context = engine.create_context()
    assert_identical(run_in(context, inputs, ["states", "mean"]), engine.run(inputs))
    inputs["ids"][0, 0] ^= 1
    assert_identical(run_in(context, {}, ["states", "mean"]), engine.run(inputs))


def test_a_guarded_value_may_change_in_place(device):
    x, axes = normal(2, 3, 4), np.array([0])
    context = camshaft.build(sum_over_axes(), device=device).create_context()
    assert run_in(context, {"x": x, "axes": axes}, ["y"])["y"].shape == (3, 4)
    axes[0] = 2
    assert run_in(context, {}, ["y"])["y"].shape == (2, 3)


def test_outputs_exist_only_after_a_run_that_succeeded(engine):
    context = engine.create_context()
    with pytest.raises(camshaft.Error, match="until a run has succeeded"):
        context.output("mean")
    with pytest.raises(camshaft.Error, match='no output "x"; it has "states", "mean"'):
        context.output("x")
    run_in(context, tokens(1, 4), ["mean"])
    with pytest.raises(camshaft.Error):
        run_in(context, {"ids": np.full((1, 4), 100)}, [])
    with pytest.raises(camshaft.Error, match="until a run has succeeded"):
        context.output("mean")


def test_output_shapes(engine, device):
    context = engine.create_context()
    run_in(context, tokens(1, 4), [])
    for name, value in tokens(3, 5).items():
        context.set_input(name, value)
    assert context.output_shape("states") == (3, 5, 64)

    context = camshaft.build(control_flow(), device=device).create_context()
    for name, value in {"x": [1.0, -1.0, 2.0], "steps": 4, "flip": True}.items():
        context.set_input(name, value)
    assert context.output_shape("history") is None
    context.run()
    assert context.output_shape("history") == (4, 2)


def test_a_timed_run_computes_the_outputs(engine):
    context = engine.create_context()
    for shape in [(2, 8), (3, 5)]:
        for name, value in tokens(*shape).items():
            context.set_input(name, value)
        assert context.time_run() > 0
        assert context.time_run() > 0
        np.testing.assert_array_equal(context.output("mean"), engine.run(tokens(*shape))["mean"])


def test_a_seed_restarts_the_random_numbers(device):
    engine = camshaft.build(parse("g () => (float[50] y) { y = RandomUniform<shape = [50]>() }"), device=device)
    context = engine.create_context()

    def draw(seed):
        context.set_seed(seed)
        return [run_in(context, {}, ["y"])["y"].tolist() for _ in range(2)]

    first = draw(7)
    assert first[0] != first[1]
    assert draw(7) == first
    assert draw(8) != first


@pytest.mark.parametrize("through", ["context", "engine"])
def test_random_numbers_go_on_after_a_refit(device, through):
    text = "g () => (float[50] y) { noise = RandomUniform<shape = [50]>()  y = Add(noise, w) }"
    weights = {"w": normal(50)}
    engine = camshaft.build(parse(text, **weights), device=device)
    context, draws = engine.create_context(), set()
    for _ in range(3):
        for _ in range(2):
            draws.add((engine.run({}) if through == "engine" else run_in(context, {}, ["y"]))["y"].tobytes())
        engine.refit(weights)
    assert len(draws) == 6


def test_many_threads_get_what_one_does(engine):
    cases = [tokens(1 + i % 3, 3 + i % 11) for i in range(64)]
    expected = [engine.run(case) for case in cases]

    def in_own_context(case):
        return run_in(engine.create_context(), case, ["states", "mean"])

    with ThreadPoolExecutor(8) as pool:
        for function in (engine.run, in_own_context):
            for found, wanted in zip(pool.map(function, cases), expected, strict=True):
                assert_identical(found, wanted)


def test_many_threads_need_new_variants_at_once(device):
    engine = camshaft.build(sum_over_axes(), device=device)
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    cases = [(0,), (1,), (2,), (0, 1), (1, 2), (0, 2)] * 8
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda axes: engine.run({"x": x, "axes": np.array(axes)})["y"], cases)
        for axes, found in zip(cases, results, strict=True):
            np.testing.assert_array_equal(found, x.sum(axes))


def test_a_forked_child_can_use_an_engine_that_has_run():
    engine, inputs = camshaft.build(encoder(), device="cpu", threads=2), tokens(8, 100)
    expected = engine.run(inputs)
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_identical(engine.run(inputs), expected))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
