"""Recurrent layers, signals, strings and tables, in the variants that ONNX's own suite leaves out."""

import re

import numpy as np
import onnx
import pytest
from single_nodes import Fed, check, floats, ints, run

import camshaft
from small_models import normal

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer_inputs(kind, directions, steps, lengths=None):
    batch, features, hidden = 3, 5, 6
    width = GATES[kind] * hidden
    inputs = [Fed(normal(steps, batch, features), (1,) if steps == 1 else (0, 1))]
    inputs += [normal(directions, width, size, seed=size, scale=0.4) for size in (features, hidden)]
    inputs += [normal(directions, 2 * width, seed=3), lengths, Fed(normal(directions, batch, hidden, seed=4), (1,))]
    if kind == "LSTM":
        inputs += [Fed(normal(directions, batch, hidden, seed=5), (1,)), normal(directions, 3 * hidden, seed=6)]
    return inputs, 3 if kind == "LSTM" else 2


@pytest.mark.parametrize(("steps", "lengths"), [(1, None), (4, None), (4, Fed(ints(4, 1, 3, dtype=np.int32), (0,)))])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("kind", GATES)
def test_recurrent_layers(device, kind, direction, steps, lengths):
    inputs = layer_inputs(kind, 2 if direction == "bidirectional" else 1, steps, lengths)
    check(device, kind, *inputs, opset=14, hidden_size=6, direction=direction)


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.5}),
        ("LSTM", {"clip": 0.5}),
        ("LSTM", {"input_forget": 1}),
        ("RNN", {"activations": ["Relu"]}),
        ("GRU", {"activations": ["Sigmoid", "LeakyRelu"], "activation_alpha": [0.3]}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Softsign", "ScaledTanh"],
                "activation_alpha": [0.3, 0.9],
                "activation_beta": [0.4, 1.2],
            },
        ),
    ],
)
def test_recurrent_options(device, kind, attributes):
    check(device, kind, *layer_inputs(kind, 1, 4), opset=14, hidden_size=6, **attributes)


@pytest.mark.parametrize("length", [1, 2, 12, 16, 25])
def test_dft(device, length):
    pairs = normal(2, 14, 3, 2)
    numbers = pairs[..., 0] + 1j * pairs[..., 1]
    for x, attributes, expected in [
        (pairs, {}, np.fft.fft(numbers, length, 1)),
        (pairs, {"inverse": 1}, np.fft.ifft(numbers, length, 1)),
        (pairs[..., :1], {"onesided": 1}, np.fft.rfft(numbers.real, length, 1)),
        (pairs, {"inverse": 1, "onesided": 1}, np.fft.irfft(numbers, length, 1)),
    ]:
        y = run(device, "DFT", [Fed(x, (0, 1)), np.int64(length), np.int64(1)], **attributes)[0]
        np.testing.assert_allclose(y[..., 0] + 1j * y[..., 1:].sum(-1), expected, atol=1e-5)


@pytest.mark.parametrize("onesided", [0, 1])
def test_stft(device, onesided):
    check(device, "STFT", [Fed(normal(2, 70, 1), (0, 1)), np.int64(7), normal(16, seed=1)], onesided=onesided)


def strings(*values):
    return np.array(values, object)


PATTERNS = [
    *("", "a|b|", "(a|ab)(c|bcd)", "a*b+c?", "(a*)*b", "a{2}b{1,}c{0,2}", "a+?b*?", "(?:ab)+", "(?P<x>a)b", "a{,x}"),
    *(r"[a-c\d]+", "[^a]*", "[]a-]+", r"\w+\s\S", r"[\W]+", ".é.", "^a*$", r"a\.b", "a.b", r"a\b.\bb", r"a\B.*"),
]
TEXTS = strings(
    *("", "a", "b", "ab", "abcd", "aab", "aabbcc", "abab", "a1c", "]-a", "a_1 é", "日é本", "a.b", "a\nb"),
    *("a{,x}", "!?", "a" * 12),
)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_regex_full_match(pattern):
    expected = [re.fullmatch(pattern, text, re.ASCII) is not None for text in TEXTS]
    assert run("cpu", "RegexFullMatch", [Fed(TEXTS, (0,))], pattern=pattern)[0].tolist() == expected


def test_regex_copes_with_what_would_backtrack():
    assert run("cpu", "RegexFullMatch", [Fed(strings("a" * 50_000))], pattern="(a*)*b")[0].tolist() == [False]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"\p{Greek}", r"escape \\p is not supported"),
        ("(?i)a", "flags"),
        ("[[:alpha:]]", "named classes"),
        ("(a", "never closed"),
        ("a)", "closes nothing"),
        ("a**", "nothing to repeat"),
        ("[b-a]", "bad range"),
        ("(a{1000}){1000}", "too large"),
        ("(" * 5000, "nest too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_regex_refuses(pattern, message):
    with pytest.raises(camshaft.Error, match=message):
        run("cpu", "RegexFullMatch", [Fed(TEXTS)], pattern=pattern)


def test_string_normalizer_knows_unicode():
    words = Fed(strings("École", "ПРИВЕТ", "straße", "Ça"), (0,))
    found = run("cpu", "StringNormalizer", [words], stopwords=["ça"], case_change_action="LOWER")[0]
    assert found.tolist() == ["école", "привет", "straße"]


@pytest.mark.parametrize("attributes", [{}, {"maxsplit": 1}, {"delimiter": ", "}, {"delimiter": " ", "maxsplit": 2}])
def test_string_split(attributes):
    check("cpu", "StringSplit", [Fed(strings("a, b,  c ", "", "  d  e f", ", "), (0,))], 2, **attributes)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_tfidf_of_strings(mode):
    pool = {"pool_strings": ["a", "c", "a", "b", "b", "a"], "ngram_counts": [0, 2], "ngram_indexes": [2, 0, 3, 1]}
    grams = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1, "weights": [1.5, 2.5, 3.5, 4.5]}
    x = strings(*"abacb", *"xbbaa").reshape(2, 5)
    check("cpu", "TfIdfVectorizer", [Fed(x, (0, 1))], mode=mode, **pool, **grams)


@pytest.mark.parametrize("attributes", [{}, {"sorted": 0}, {"axis": 1}, {"axis": -1, "sorted": 0}])
def test_unique(device, attributes):
    x = np.random.default_rng(0).integers(-1, 1, (2, 9, 2))
    check(device, "Unique", [Fed(x, (0, 1))], 4, **attributes)


def test_det(device):
    matrices = normal(4, 5, 5)
    matrices[1, 2] = 0
    check(device, "Det", [Fed(matrices, (0,))], opset=21)


def trees(**changes):
    tensor = onnx.numpy_helper.from_array
    nodes = {"nodes_featureids": [0, 1, 1], "nodes_splits": tensor(floats(0, 0.5, -0.5))}
    nodes |= {"nodes_modes": tensor(ints(0, 3, 1, dtype=np.uint8)), "nodes_missing_value_tracks_true": [1, 0, 0]}
    nodes |= {"nodes_truenodeids": [1, 0, 3], "nodes_trueleafs": [0, 1, 1]}
    nodes |= {"nodes_falsenodeids": [2, 1, 4], "nodes_falseleafs": [1, 1, 1]}
    leaves = {"leaf_targetids": [0, 1, 0, 0, 1], "leaf_weights": tensor(floats(1, -2, 3, 4, -5))}
    return nodes | leaves | {"tree_roots": [0, 2], "n_targets": 2} | changes


@pytest.mark.parametrize("aggregate", range(4))
def test_tree_ensemble(aggregate):
    x = normal(30, 2)
    x[0, 0] = np.nan
    check("cpu", "ai.onnx.ml.TreeEnsemble", [Fed(x, (0,))], **trees(aggregate_function=aggregate))


def test_tree_ensemble_transforms():
    """ONNX Runtime has these two the other way round from the specification."""
    kind, inputs = "ai.onnx.ml.TreeEnsemble", [Fed(normal(30, 2))]
    plain, softmax, logistic = (run("cpu", kind, inputs, **trees(post_transform=code))[0] for code in range(3))
    np.testing.assert_allclose(softmax, np.exp(plain) / np.exp(plain).sum(1, keepdims=True), rtol=1e-5)
    np.testing.assert_allclose(logistic, 1 / (1 + np.exp(-plain)), rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 3]}, "leads back to itself"),
        ({"nodes_featureids": [0, 7, 1]}, "reads feature 7"),
        ({"nodes_falsenodeids": [9, 1, 4]}, "out of range"),
    ],
)
def test_damaged_trees(changes, message):
    with pytest.raises(camshaft.Error, match=message):
        run("cpu", "ai.onnx.ml.TreeEnsemble", [Fed(normal(30, 2))], **trees(**changes))
