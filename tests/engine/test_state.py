from collections import Counter

import numpy as np
import pytest

import camshaft
from small_models import decoder, decoder_weights, normal, onnx_runtime, parse, relative_error

CACHE = {"keys": "past_keys", "values": "past_values"}


def cache(batch, length):
    return {"past_keys": normal(batch, 4, 16, length, seed=1), "past_values": normal(batch, 4, length, 16, seed=2)}


def ids(batch, length, seed=0):
    return {"ids": np.random.default_rng(seed).integers(0, 50, (batch, length))}


def tied_context(engine, ties, state):
    context = engine.create_context()
    for output, name in ties.items():
        context.tie(output, name)
    set_inputs(context, state)
    return context


def set_inputs(context, inputs):
    for name, value in inputs.items():
        context.set_input(name, value)


def check_runs(context, run, ties, state, feeds, tolerance=1e-4):
    """Compares each run with one of `run` whose outputs are fed back by hand. Returns the last state."""
    for inputs in feeds:
        expected = run(state | inputs)
        state = {name: expected[output] for output, name in ties.items()}
        set_inputs(context, inputs)
        context.run()
        for name, values in expected.items():
            found = context.output(name)
            assert found.dtype == values.dtype
            assert context.output_shape(name) == values.shape
            assert relative_error(found, values) <= tolerance, name
    return state


def step_kinds(context):
    return Counter(step.kind for step in context.profile().steps)


@pytest.fixture(scope="module")
def engine(device):
    return camshaft.build(decoder(), device=device, threads=2)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2), ("bf16", 5e-2)])
def test_a_cache_is_appended_to_in_place(device, precision, tolerance):
    engine = camshaft.build(decoder(), device=device, precision=precision, shapes={"ids": (2, 1)}, threads=2)
    context = tied_context(engine, CACHE, cache(2, 0))
    # The long run outgrows the spare room.
    feeds = [ids(2, length, seed) for seed, length in enumerate([5, 1, 1, 1, 3, 1100, 1, 1])]
    check_runs(context, onnx_runtime(decoder()), CACHE, cache(2, 0), feeds, tolerance)

    steps = context.profile().steps
    assert not any(step.kind == "concat" or step.tactic == "reference" for step in steps)
    appends = [step for step in steps if step.outputs[0].name in CACHE]
    assert [step.outputs[0].shape for step in appends] == [(1, 2, 4, 16)] * 2


def test_setting_a_tied_input_starts_again_from_a_copy(engine):
    context, run = tied_context(engine, CACHE, {}), onnx_runtime(decoder())
    for batch, length in [(1, 7), (3, 2), (1, 0)]:
        given = cache(batch, length)
        set_inputs(context, given)
        given["past_keys"][:] = 0
        np.testing.assert_array_equal(context.output("keys"), cache(batch, length)["past_keys"])
        check_runs(context, run, CACHE, cache(batch, length), [ids(batch, 1, seed) for seed in range(3)])


def test_ties_can_be_added_between_runs(engine):
    context, run = tied_context(engine, {"keys": "past_keys"}, cache(1, 3)), onnx_runtime(decoder())
    state = check_runs(context, run, CACHE, cache(1, 3), [ids(1, 2)])
    context.set_input("past_values", state["past_values"])
    context.tie("values", "past_values")
    context.tie("values", "past_values")
    check_runs(context, run, CACHE, state, [ids(1, 1), ids(1, 2)])


def test_contexts_have_states_of_their_own(engine):
    contexts = [tied_context(engine, CACHE, cache(1, length)) for length in (1, 4)]
    states, run = [cache(1, 1), cache(1, 4)], onnx_runtime(decoder())
    for seed in range(6):
        states[seed % 2] = check_runs(contexts[seed % 2], run, CACHE, states[seed % 2], [ids(1, 1, seed)])


@pytest.mark.parametrize("bad", [{"ids": np.array([[50]])}, ids(2, 1)], ids=["index", "batch"])
def test_a_failed_run_leaves_a_cache_as_it_was(engine, bad):
    context, run, state = tied_context(engine, CACHE, cache(1, 2)), onnx_runtime(decoder()), cache(1, 2)
    for seed in range(2):
        before = context.output("values")
        set_inputs(context, bad)
        with pytest.raises(camshaft.Error):
            context.run()
        np.testing.assert_array_equal(context.output("values"), before)
        state = check_runs(context, run, CACHE, state, [ids(1, 1, seed)])


def test_a_state_outlives_a_refit(device):
    engine = camshaft.build(decoder(), device=device, threads=2)
    context = tied_context(engine, CACHE, cache(1, 2))
    state = check_runs(context, engine.run, CACHE, cache(1, 2), [ids(1, 2)])
    engine.refit(decoder_weights(seed=1))
    check_runs(context, engine.run, CACHE, state, [ids(1, 1), ids(1, 1, seed=1)])


def test_a_saved_engine_repeats_a_tied_run_exactly(engine):
    def decode(engine):
        context = tied_context(engine, CACHE, cache(1, 40) | ids(1, 1))
        context.run()
        return context.output("logits"), [step.tactic for step in context.profile().steps]

    y, tactics = decode(engine)
    again, tactics_again = decode(camshaft.load(engine.serialize(), threads=2))
    np.testing.assert_array_equal(again, y)
    assert tactics_again == tactics


# The graph, the first state's shape, the other input's shape, and whether the state is appended to in place.
STATES = {
    "recurrent": ("(float[2, 8] s, float[2, 8] x) => (float[2, 8] t) { u = Add(s, x) t = Tanh(u) }", (2, 8), (2, 8), 0),
    "unchanged": (
        "(float[n] s, float[1] x) => (float[n] t, float[n] y) { t = Identity(s) y = Add(s, x) }",
        (3,),
        (1,),
        0,
    ),
    "scalar": ("(float s, float x) => (float t) { t = Add(s, x) }", (), (), 0),
    "odd rows": ("(float[n, 3] s, float[m, 3] x) => (float[?, 3] t) { t = Concat<axis = 0>(s, x) }", (0, 3), (1, 3), 0),
    "prepended": (
        "(float[n, 8] s, float[m, 8] x) => (float[?, 8] t) { t = Concat<axis = 0>(x, s) }",
        (1, 8),
        (2, 8),
        0,
    ),
    "sized by data": (
        """(float[n] s, float[m] x) => (float[?] t) <float zero = {0}> {
          keep = Greater(x, zero) kept = Compress(x, keep) t = Concat<axis = 0>(s, kept) }""",
        (2,),
        (9,),
        0,
    ),
    "behind transposes": (
        """(float[8, n, 2] s, float[m, 2, 8] x) => (float[8, ?, 2] t) {
          u = Transpose<perm = [1, 2, 0]>(s) v = Concat<axis = 0>(u, x) t = Transpose<perm = [2, 0, 1]>(v) }""",
        (8, 1, 2),
        (3, 2, 8),
        1,
    ),
    "read before and after": (
        """(float[8, n] s, float[8, m] x) => (float[8, ?] t, float[8, n] before, float[8, ?] after) {
          t = Concat<axis = 1>(s, x) before = Neg(s) after = Identity(t) }""",
        (8, 2),
        (8, 1),
        1,
    ),
    "no new rows": (
        "(float[n, 8] s, float[m, 8] x) => (float[?, 8] t) { t = Concat<axis = 0>(s, x) }",
        (2, 8),
        (0, 8),
        1,
    ),
}


@pytest.mark.parametrize(("text", "first", "step", "in_place"), STATES.values(), ids=STATES)
def test_any_state_advances(device, text, first, step, in_place):
    model, ties, state = parse("g " + text), {"t": "s"}, {"s": np.asarray(normal(*first))}
    context = tied_context(camshaft.build(model, device=device), ties, state)
    check_runs(context, onnx_runtime(model), ties, state, [{"x": np.asarray(normal(*step, seed=i))} for i in range(4)])
    if "Concat" in text:
        assert ("concat" not in step_kinds(context)) == in_place


def test_several_parts_are_appended(device):
    model = parse("g (int64[n, 2] s, int64[m, 2] x) => (int64[?, 2] t) { y = Neg(x) t = Concat<axis = 0>(s, x, y) }")
    ties, state = {"t": "s"}, {"s": np.array([[1, 2]])}
    context = tied_context(camshaft.build(model, device=device), ties, state)
    check_runs(context, onnx_runtime(model), ties, state, [{"x": np.full((i, 2), i)} for i in (1, 3, 2)], 0)


def test_states_that_trade_places_are_both_read_before_either_is_written(device):
    model = parse("g (int64[1] a, int64[1] b) => (int64[1] c, int64[1] d) { c = Identity(b) d = Add(a, b) }")
    ties = {"c": "a", "d": "b"}
    context = tied_context(camshaft.build(model, device=device), ties, {"a": np.array([0]), "b": np.array([1])})
    for _ in range(10):
        context.run()
    assert (context.output("c"), context.output("d")) == (55, 89)


def test_a_failed_run_leaves_a_recurrent_state_as_it_was(device):
    text = "g (float[4] s, int64 i) => (float[4] t, float y) { t = Add(s, s) y = Gather(t, i) }"
    context = tied_context(camshaft.build(parse(text), device=device), {"t": "s"}, {"s": np.ones(4, np.float32)})
    for expected in (2, 4):
        context.set_input("i", 0)
        context.run()
        context.set_input("i", 4)
        with pytest.raises(camshaft.Error, match="out of range"):
            context.run()
        np.testing.assert_array_equal(context.output("t"), [expected] * 4)


def test_a_state_may_start_from_its_default(device):
    text = "g (float[n, 8] s, float[1, 8] x) => (float[?, 8] t) { t = Concat<axis = 0>(s, x) }"
    engine = camshaft.build(parse(text, s=normal(2, 8)), device=device)
    context = tied_context(engine, {"t": "s"}, {"x": normal(1, 8, seed=1)})
    for _ in range(3):
        context.run()
    np.testing.assert_array_equal(context.output("t"), np.concatenate([normal(2, 8)] + [normal(1, 8, seed=1)] * 3))


def test_strings_can_be_a_state(device):
    model = parse("g (string[n] s, string[m] x) => (string[?] t) { t = Concat<axis = 0>(s, x) }")
    state = {"s": np.array(["a"], object), "x": np.array(["b"], object)}
    context = tied_context(camshaft.build(model, device=device), {"t": "s"}, state)
    context.run()
    context.run()
    assert list(context.output("t")) == ["a", "b", "b"]


def test_a_state_that_outgrows_its_input_is_refused(device):
    model = parse("g (float[1, 8] s) => (float[2, 8] t) { t = Concat<axis = 0>(s, s) }")
    context = tied_context(camshaft.build(model, device=device), {"t": "s"}, {"s": normal(1, 8)})
    context.run()
    with pytest.raises(camshaft.Error, match=r'input "s" must have the shape \[1, 8\], not \[2, 8\]'):
        context.run()


@pytest.mark.parametrize(
    ("output", "name", "message"),
    [
        ("past_values", "values", 'the model has no (out|in)put "(past_)?values"'),
        ("logits", "ids", 'the output "logits" is f32, so it cannot be tied to "ids", which is i64'),
        (
            "logits",
            "past_values",
            'the output "logits" has rank 3, so it cannot be tied to "past_values", which has rank 4',
        ),
        ("keys", "past_values", 'the output "keys" is already tied'),
        ("values", "past_keys", 'the input "past_keys" is already tied'),
    ],
)
def test_a_wrong_tie_is_refused(engine, output, name, message):
    context = tied_context(engine, {"keys": "past_keys"}, {})
    with pytest.raises(camshaft.Error, match=message):
        context.tie(output, name)


def test_a_state_has_to_be_set(engine):
    context = tied_context(engine, CACHE, ids(1, 1))
    with pytest.raises(camshaft.Error, match='the inputs "past_keys", "past_values" are missing'):
        context.run()
    with pytest.raises(camshaft.Error, match='there is no output "keys" to read'):
        context.output("keys")
