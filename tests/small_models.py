"""Small ONNX models, written as text, and ONNX Runtime to compare with."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime


def parse(text, opset=21, **weights):
    """A serialised model from a graph in ONNX's text syntax. Each node is named after its first output."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>\n{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    for node in model.graph.node:
        node.name = f"{node.output[0]}_node"
    return model.SerializeToString()


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def relative_error(found, expected):
    assert found.shape == expected.shape
    difference = found.astype(np.float64) - expected.astype(np.float64)
    return np.linalg.norm(difference) / max(np.linalg.norm(expected.astype(np.float64)), 1e-30)


def onnx_runtime(model):
    """A function from inputs by name to outputs by name."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def assert_matches(found, expected, tolerance=1e-4):
    assert list(found) == list(expected)
    for name, values in expected.items():
        assert found[name].dtype == values.dtype
        assert relative_error(found[name], values) <= tolerance, name


def assert_identical(found, expected):
    assert list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, strict=True)


def encoder_weights(seed=0, width=64):
    shapes = {"table": (100, width), "wq": (width, width), "wk": (width, width), "wv": (width, width)}
    shapes |= {"up": (width, 2 * width), "up_bias": (2 * width,), "down": (2 * width, width)}
    shapes |= {"gain": (width,), "shift": (width,)}
    return {name: normal(*shape, seed=100 * seed + i, scale=0.2) for i, (name, shape) in enumerate(shapes.items())}


def encoder(weights=None):
    """One transformer layer over padded rows of tokens."""
    text = """
    g (int64[batch, length] ids, int64[batch, length] mask) => (float[batch, length, ?] states, float[batch, ?] mean)
      <float one = {1}, float low = {-10000}, float scale = {0.125}, int64[1] middle = {1}> {
      x = Gather(table, ids)
      q = MatMul(x, wq)
      k = MatMul(x, wk)
      v = MatMul(x, wv)
      kt = Transpose<perm = [0, 2, 1]>(k)
      products = MatMul(q, kt)
      scaled = Mul(products, scale)
      kept = Cast<to = 1>(mask)
      dropped = Sub(one, kept)
      penalty = Mul(dropped, low)
      row = Unsqueeze(penalty, middle)
      scores = Add(scaled, row)
      attention = Softmax<axis = -1>(scores)
      mixed = MatMul(attention, v)
      wide = MatMul(mixed, up)
      biased = Add(wide, up_bias)
      active = Gelu(biased)
      narrow = MatMul(active, down)
      residual = Add(narrow, x)
      states = LayerNormalization(residual, gain, shift)
      mean = ReduceMean<keepdims = 0>(states, middle)
    }"""
    return parse(text, **(weights or encoder_weights()))


def tokens(batch, length, vocabulary=100):
    """Rows that each have one more token of padding than the last."""
    ids = np.random.default_rng(batch * length).integers(0, vocabulary, (batch, length))
    mask = np.arange(length) < np.maximum(length - np.arange(batch), 1)[:, None]
    return {"ids": ids, "mask": mask.astype(np.int64)}


def decoder_weights(seed=0):
    shapes = {"table": (50, 64), "wq": (64, 64), "wk": (64, 64), "wv": (64, 64), "wo": (64, 50)}
    return {name: normal(*shape, seed=10 * seed + i, scale=0.3) for i, (name, shape) in enumerate(shapes.items())}


def decoder():
    """One attention layer, whose keys are cached with their rows last."""
    text = """
    g (int64[batch, length] ids, float[batch, 4, 16, past] past_keys, float[batch, 4, past, 16] past_values)
      => (float[batch, length, 50] logits, float[batch, 4, 16, ?] keys, float[batch, 4, ?, 16] values)
      <int64[4] split = {0, 0, 4, 16}, int64[3] joined = {0, 0, 64}, float scale = {0.25}> {
      x = Gather(table, ids)
      q1 = MatMul(x, wq)
      k1 = MatMul(x, wk)
      v1 = MatMul(x, wv)
      q2 = Reshape(q1, split)
      k2 = Reshape(k1, split)
      v2 = Reshape(v1, split)
      q = Transpose<perm = [0, 2, 1, 3]>(q2)
      k = Transpose<perm = [0, 2, 3, 1]>(k2)
      v = Transpose<perm = [0, 2, 1, 3]>(v2)
      keys = Concat<axis = 3>(past_keys, k)
      values = Concat<axis = 2>(past_values, v)
      products = MatMul(q, keys)
      scores = Mul(products, scale)
      attention = Softmax<axis = -1>(scores)
      mixed = MatMul(attention, values)
      by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
      flat = Reshape(by_token, joined)
      logits = MatMul(flat, wo)
    }"""
    return parse(text, **decoder_weights())


def convnet_weights(seed=0):
    shapes = {"filters": (32, 16, 3, 3), "gain": (32,), "shift": (32,), "mean": (32,), "variance": (32,)}
    shapes |= {"classes": (10, 32), "class_bias": (10,)}
    weights = {name: normal(*shape, seed=100 * seed + i, scale=0.3) for i, (name, shape) in enumerate(shapes.items())}
    return weights | {"variance": np.abs(weights["variance"]) + 0.5}


def convnet(weights=None):
    """A convolution with a BatchNorm to fold, on images of any size."""
    text = """
    g (float[batch, 16, height, width] image) => (float[batch, 10] scores) {
      conv = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(image, filters)
      normed = BatchNormalization(conv, gain, shift, mean, variance)
      active = Relu(normed)
      pooled = GlobalAveragePool(active)
      flat = Flatten(pooled)
      scores = Gemm<transB = 1>(flat, classes, class_bias)
    }"""
    return parse(text, **(weights or convnet_weights()))


def control_flow():
    """Subgraphs, and sizes that only data decides."""
    text = """
    g (float[n] x, int64 steps, bool flip) => (float[?] picked, float[?, ?] history)
      <float zero = {0}, bool yes = {1}, int64[1] flat = {-1}> {
      positive = Greater(x, zero)
      places = NonZero(positive)
      indices = Reshape(places, flat)
      kept = Gather(x, indices)
      picked = If(flip) <
        then_branch = a () => (float[?] negated) { negated = Neg(kept) },
        else_branch = b () => (float[?] twice) { twice = Concat<axis = 0>(kept, x) }>
      last, history = Loop(steps, yes, picked) <
        body = c (int64 i, bool go, float[?] state) => (bool again, float[?] next, float[?] seen) {
          again = Identity(go)
          next = Add(state, picked)
          seen = Tanh(next)
        }>
    }"""
    return parse(text)


def sum_over_axes():
    """A model whose graph depends on an input's values."""
    return parse("g (float[a, b, c] x, int64[k] axes) => (float[] y) { y = ReduceSum<keepdims = 0>(x, axes) }")
