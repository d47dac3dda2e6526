"""The fused operators of ONNX Runtime's transformer tools, against ONNX Runtime."""

import numpy as np
import pytest
from single_nodes import Fed, check, ints, run, uniform_ints

import camshaft
from small_models import normal

MS = "com.microsoft."
BATCH, LENGTH, HEADS, SIZE, PAST = 2, 5, 4, 16, 3
WIDTH = HEADS * SIZE


def tokens(width=WIDTH, length=LENGTH, seed=0):
    return Fed(normal(BATCH, length, width, seed=seed), (0, 1))


def cache(heads=HEADS, length=PAST, seed=0):
    return Fed(normal(BATCH, heads, length, SIZE, seed=seed), (0, 2))


def int32(*values):
    return ints(*values, dtype=np.int32)


GAIN, SHIFT, BIAS = (normal(WIDTH, seed=seed) for seed in (1, 2, 3))


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs", "attributes"),
    [
        (MS + "Gelu", [tokens()], 1, {}),
        (MS + "BiasGelu", [tokens(), BIAS], 1, {}),
        (MS + "FastGelu", [tokens(), BIAS], 1, {}),
        (MS + "QuickGelu", [tokens()], 1, {}),
        (MS + "FusedMatMul", [tokens(), tokens(seed=1)], 1, {"transB": 1, "alpha": 0.25}),
        (MS + "FusedMatMul", [tokens(), tokens(7)], 1, {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
        ("SimplifiedLayerNormalization", [tokens(), GAIN], 2, {"axis": -1, "epsilon": 1e-3}),
        (MS + "SkipLayerNormalization", [tokens(), tokens(seed=1), GAIN, SHIFT, BIAS], 4, {"epsilon": 1e-3}),
        (MS + "SkipLayerNormalization", [tokens(), normal(LENGTH, WIDTH), GAIN], 1, {}),
        (MS + "SkipSimplifiedLayerNormalization", [tokens(), tokens(seed=1), GAIN, BIAS], 4, {"epsilon": 1e-3}),
    ],
)
def test_simple_operators(device, kind, inputs, outputs, attributes):
    check(device, kind, inputs, outputs, **attributes)


def test_skip_normalization_refuses_a_scalar():
    with pytest.raises(camshaft.Error, match="must have rank 1 or more"):
        run("cpu", MS + "SkipSimplifiedLayerNormalization", [Fed(np.float32(1)), tokens(), GAIN])


def padding(length):
    return Fed((np.arange(length) < int32(length, 2)[:, None]).astype(np.int32), (0, 1))


@pytest.mark.parametrize("positions", [None, Fed(int32(4, 3, 2, 1, 0)[None], (1,))])
def test_embed_layer_normalization(device, positions):
    ids = np.arange(BATCH * LENGTH, dtype=np.int32).reshape(BATCH, LENGTH)
    tables = [normal(rows, WIDTH, seed=rows) for rows in (10, 8, 2)]
    inputs = [Fed(ids, (0, 1)), Fed(ids % 2, (0, 1)), *tables, GAIN, SHIFT, padding(LENGTH), positions]
    check(device, MS + "EmbedLayerNormalization", inputs, 3)


MASKS = {
    "none": lambda total: None,
    "ends": lambda total: Fed(int32(total, 2), (0,)),
    "ends and starts": lambda total: Fed(int32(total, 4, 0, 0), (0,)),
    "rows": padding,
    "matrices": lambda total: Fed((normal(BATCH, LENGTH, total) > -1).astype(np.int32) | (np.arange(total) == 0)),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("causal", [0, 1])
def test_attention(device, mask, causal):
    inputs = [tokens(), normal(WIDTH, 3 * WIDTH, scale=0.1), normal(3 * WIDTH)]
    check(device, MS + "Attention", [*inputs, MASKS[mask](LENGTH)], num_heads=HEADS, unidirectional=causal)
    past = Fed(normal(2, BATCH, HEADS, PAST, SIZE), (1, 3))
    inputs += [MASKS[mask](PAST + LENGTH), past]
    check(device, MS + "Attention", inputs, 2, num_heads=HEADS, unidirectional=causal, scale=0.3)


def test_attention_with_a_bias_and_wider_values(device):
    inputs = [tokens(), normal(WIDTH, 96, scale=0.1), normal(96), None, None, Fed(normal(1, HEADS, LENGTH, LENGTH))]
    check(device, MS + "Attention", inputs, num_heads=HEADS, qkv_hidden_sizes=[24, 24, 48])


def test_quantized_attention(device):
    x, weights = uniform_ints(np.uint8, BATCH, LENGTH, WIDTH), uniform_ints(np.int8, WIDTH, 3 * WIDTH) // 2
    inputs = [Fed(x, (0, 1)), weights, normal(3 * WIDTH), np.float32(0.01), np.float32(0.003), padding(LENGTH)]
    check(device, MS + "QAttention", [*inputs, np.uint8(120), np.int8(0)], num_heads=HEADS)


@pytest.mark.parametrize("mask", ["none", "ends", "rows"])
def test_multi_head_attention(device, mask):
    kind, bias = MS + "MultiHeadAttention", normal(3 * WIDTH)
    cross = [tokens(), tokens(length=7, seed=1), tokens(length=7, seed=2), bias, MASKS[mask](7)]
    check(device, kind, [*cross, Fed(normal(BATCH, 1, LENGTH, 7))], num_heads=HEADS)
    check(device, kind, [tokens(), cache(length=7), cache(length=7, seed=1), bias, MASKS[mask](7)], num_heads=HEADS)
    own = [tokens(), tokens(seed=1), tokens(seed=2), bias, MASKS[mask](PAST + LENGTH), None, cache(), cache(seed=1)]
    check(device, kind, own, 3, num_heads=HEADS, unidirectional=1)


def test_multi_head_attention_of_packed_inputs(device):
    kind, packed = MS + "MultiHeadAttention", normal(BATCH, LENGTH, HEADS, 3, SIZE)
    apart = [Fed(packed[:, :, :, i].reshape(BATCH, LENGTH, WIDTH)) for i in range(3)]
    expected = run(device, kind, apart, num_heads=HEADS)[0]
    for inputs in ([Fed(packed)], [apart[0], Fed(packed[:, :, :, 1:])]):
        np.testing.assert_allclose(run(device, kind, inputs, num_heads=HEADS)[0], expected, atol=1e-5)


def angle_tables(half):
    angles = normal(20, half)
    return [np.cos(angles), np.sin(angles)]


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [ints(3), np.arange(BATCH * LENGTH).reshape(BATCH, LENGTH)])
def test_rotary_embedding(device, interleaved, positions):
    kind, whole = MS + "RotaryEmbedding", [Fed(positions), *angle_tables(SIZE // 2)]
    check(device, kind, [tokens(), *whole], interleaved=interleaved)
    check(device, kind, [cache(length=LENGTH), *whole], interleaved=interleaved)
    part = [tokens(), Fed(positions), *angle_tables(2)]
    check(device, kind, part, interleaved=interleaved, num_heads=HEADS, rotary_embedding_dim=4)


@pytest.mark.parametrize(
    "attributes", [{}, {"do_rotary": 1}, {"do_rotary": 1, "rotary_interleaved": 1}, {"local_window_size": 2}]
)
@pytest.mark.parametrize(
    ("length", "past", "ends"),
    [(LENGTH, 0, (LENGTH, LENGTH)), (1, 6, (7, 7)), (1, 6, (7, 4)), (1, 9, (5, 4))],
    ids=["prompt", "token", "ragged", "spare capacity"],
)
@pytest.mark.parametrize("packed", [False, True])
def test_group_query_attention(device, packed, length, past, ends, attributes):
    apart = [tokens(length=length), tokens(2 * SIZE, length, 1), tokens(2 * SIZE, length, 2)]
    inputs = [tokens(WIDTH + 4 * SIZE, length), None, None] if packed else apart
    inputs += [cache(2, past), cache(2, past, 1), Fed(int32(*ends) - 1, (0,)), Fed(np.int32(max(ends)))]
    inputs += angle_tables(SIZE // 2) if "do_rotary" in attributes else []
    check(device, MS + "GroupQueryAttention", inputs, 3, num_heads=HEADS, kv_num_heads=2, **attributes)


@pytest.mark.parametrize("positions", [None, Fed(np.arange(4, 14).reshape(BATCH, LENGTH) % 7)])
def test_group_query_attention_with_a_bias_and_positions(device, positions):
    inputs = [tokens(WIDTH + 4 * SIZE), None, None, None, None, Fed(int32(4, 4)), Fed(np.int32(LENGTH))]
    inputs += [*angle_tables(SIZE // 2), positions, Fed(normal(1, HEADS, LENGTH, LENGTH))]
    check(device, MS + "GroupQueryAttention", inputs, 3, num_heads=HEADS, kv_num_heads=2, do_rotary=1)


def test_variants_are_refused_by_name():
    inputs = [tokens(WIDTH + 4 * SIZE), None, None, None, None, Fed(int32(4, 4)), Fed(np.int32(LENGTH))]
    heads = {"num_heads": HEADS, "kv_num_heads": 2}
    with pytest.raises(camshaft.Error, match="softcap is not supported"):
        run("cpu", MS + "GroupQueryAttention", inputs, 3, softcap=30.0, **heads)
    with pytest.raises(camshaft.Error, match="head_sink is not supported"):
        run("cpu", MS + "GroupQueryAttention", [*inputs, *[None] * 4, normal(HEADS)], 3, **heads)
