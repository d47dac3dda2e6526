import threading

import numpy as np
import onnx
import pytest

import camshaft
from small_models import (
    assert_identical,
    assert_matches,
    convnet,
    convnet_weights,
    encoder,
    encoder_weights,
    normal,
    onnx_runtime,
    parse,
    tokens,
)

MODELS = {
    "encoder": (encoder, encoder_weights, tokens(3, 11)),
    "convnet": (convnet, convnet_weights, {"image": normal(2, 16, 9, 9)}),
}


def renamed(model, names):
    model = onnx.load_from_string(model)
    for tensor in model.graph.initializer:
        tensor.name = names.get(tensor.name, tensor.name)
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = "rows"
    return model.SerializeToString()


@pytest.mark.parametrize("name", MODELS)
def test_weights_come_back_as_the_model_had_them(name, device):
    make, weights, _ = MODELS[name]
    engine = camshaft.load(camshaft.build(make(), device=device).serialize())
    assert_identical(engine.weights(), weights())


@pytest.mark.parametrize("name", MODELS)
def test_each_weight_can_be_replaced_though_folded_joined_or_packed(name, device):
    make, weights, inputs = MODELS[name]
    engine = camshaft.load(camshaft.build(make(), device=device).serialize())
    tactics = [step.tactic for step in engine.inspect().steps]
    current = weights()
    for key, values in weights(seed=1).items():
        engine.refit({key: values})
        current[key] = values
        assert_matches(engine.run(inputs), onnx_runtime(make(current))(inputs))
    assert [step.tactic for step in engine.inspect().steps] == tactics
    assert_identical(camshaft.load(engine.serialize()).run(inputs), engine.run(inputs))


def test_the_callers_arrays_are_not_kept():
    engine, weights = camshaft.build(convnet(), device="cpu"), convnet_weights(seed=1)
    engine.refit(weights)
    for values in weights.values():
        values[...] = 0
    assert_identical(engine.weights(), convnet_weights(seed=1))


def test_reduced_engines_stay_reduced(device):
    precision = {"cpu": "bf16", "cuda": "fp16"}[device]
    engine = camshaft.build(encoder(), device=device, precision=precision)
    engine.refit(encoder_weights(seed=1))
    fresh = camshaft.build(encoder(encoder_weights(seed=1)), device=device, precision=precision)
    assert engine.summary.weight_bytes == fresh.summary.weight_bytes
    assert_identical(engine.weights(), fresh.weights())


def test_all_mistakes_are_reported_at_once_and_change_nothing():
    engine = camshaft.build(encoder(), device="cpu")
    data = engine.serialize()
    weights = encoder_weights(seed=1) | {"wx": normal(2), "wy": normal(2), "up": normal(128, 64), "gain": np.ones(64)}
    with pytest.raises(camshaft.Error) as error:
        engine.refit(weights)
    for part in ['"wx", "wy"', '"up" must be f32[64, 128], not f32[128, 64]', '"gain" must be f32[64], not f64[64]']:
        assert part in str(error.value)
    assert engine.serialize() == data


def test_a_weight_file(tmp_path):
    np.savez(tmp_path / "weights.npz", **encoder_weights(seed=1))
    engine = camshaft.build(encoder(), device="cpu")
    engine.refit(tmp_path / "weights.npz")
    assert_identical(engine.weights(), encoder_weights(seed=1))


def test_a_new_export_is_matched_by_place_rather_than_by_name(tmp_path):
    export = renamed(encoder(encoder_weights(seed=1)), {"wq": "wk", "wk": "wv", "wv": "onnx::MatMul_7"})
    (tmp_path / "new.onnx").write_bytes(export)
    for source in (export, tmp_path / "new.onnx"):
        engine = camshaft.build(encoder(), device="cpu", shapes={"ids": (1, 8)})
        engine.refit(source)
        assert_identical(engine.weights(), encoder_weights(seed=1))


@pytest.mark.parametrize("change", [("Relu", "Tanh"), ("{2}", "{3}"), ("Mul(r, c)", "Mul(r, w2)")])
def test_an_export_of_another_network_is_refused(change):
    text = "g (float[n, 4] x) => (float[n, 4] y) <float c = {2}> { p = MatMul(x, w)\n r = Relu(p)\n y = Mul(r, c) }"
    engine = camshaft.build(parse(text, w=normal(4, 4)), device="cpu")
    with pytest.raises(camshaft.Error, match="needs a new build: it differs at"):
        engine.refit(parse(text.replace(*change), w=normal(4, 4, seed=1), w2=normal(4)))


def test_variants_made_after_a_refit_have_the_new_weights():
    text = "g (float[2, 3] x, int64[1] axes) => (float[] y) { p = Mul(x, w)\n y = ReduceSum<keepdims = 0>(p, axes) }"
    engine, x = camshaft.build(parse(text, w=normal(3)), device="cpu"), normal(2, 3)
    engine.run({"x": x, "axes": [0]})
    engine.refit(parse(text, w=normal(3, seed=1)))
    for axis in (0, 1):
        found = engine.run({"x": x, "axes": [axis]})["y"]
        np.testing.assert_allclose(found, (x * normal(3, seed=1)).sum(axis), rtol=1e-5)


def test_runs_in_flight_see_the_old_weights_or_the_new_and_never_a_mixture(device):
    engine, inputs = camshaft.build(encoder(), device=device), tokens(4, 33)
    answers = []
    for seed in (1, 0):
        engine.refit(encoder_weights(seed))
        answers.append(engine.run(inputs)["mean"].tobytes())
    context = engine.create_context()
    for name, value in inputs.items():
        context.set_input(name, value)

    def in_context():
        context.run()
        return context.output("mean")

    seen, done = set(), threading.Event()

    def keep_running(run):
        while not done.is_set():
            seen.add(run().tobytes())

    runs = [in_context, lambda: engine.run(inputs)["mean"]]
    threads = [threading.Thread(target=keep_running, args=[run]) for run in runs]
    for thread in threads:
        thread.start()
    try:
        for turn in range(20):
            engine.refit(encoder_weights(turn % 2))
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert seen and seen <= set(answers)
    assert in_context().tobytes() == answers[0]


def test_an_engine_without_weights_takes_them_at_load(device, tmp_path):
    built, inputs = camshaft.build(encoder(), device=device), tokens(2, 9)
    whole, stripped = built.serialize(), built.serialize(strip_weights=True)
    assert len(stripped) <= len(whole) - built.summary.weight_bytes
    np.savez(tmp_path / "weights.npz", **encoder_weights())
    for weights in (encoder_weights(), tmp_path / "weights.npz", encoder()):
        loaded = camshaft.load(stripped, weights=weights)
        assert_identical(loaded.run(inputs), built.run(inputs))
        assert loaded.serialize() == whole

    with pytest.raises(camshaft.Error, match="saved without its weights"):
        camshaft.load(stripped)
    with pytest.raises(camshaft.Error, match='missing.*"wq", "wk"'):
        camshaft.load(stripped, weights={k: v for k, v in encoder_weights().items() if k not in ("wq", "wk")})
