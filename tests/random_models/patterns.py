"""Steps that add what the optimiser looks for, in many spellings. Each is now and then a near miss."""

import math

import numpy as np

from .draft import element_type
from .operators import concat, conv, either_order, has_elements, is_static, pool, require, resize, times, unary


def miss(g):
    return g.chance(0.08)


def multiply(g, factors):
    """The product, in a random order and grouping."""
    factors = list(factors)
    while len(factors) > 1:
        first = g.choose([factor for factor in factors if not isinstance(factor, float)])
        factors.remove(first)
        factors.append(either_order(g, "Mul", first, factors.pop(g.choose(range(len(factors))))))
    return factors[0]


def scale(g, x, factor):
    return either_order(g, "Mul", x, factor) if g.chance(0.5) else g.add("Div", x, 1 / factor)


def gelu(g, x):
    require(x.is_float)
    inner = g.add("Neg", x) if miss(g) else x
    if g.chance(0.5):
        curve = g.add("Erf", scale(g, inner, 0.7 if miss(g) else math.sqrt(0.5)))
    else:
        cube = [g.add("Pow", inner, 3)] if g.chance(0.5) else [inner] * 3
        cubic = either_order(g, "Add", inner, multiply(g, [*cube, 0.05 if miss(g) else 0.044715]))
        curve = g.add("Tanh", scale(g, cubic, math.sqrt(2 / math.pi)))
    return multiply(g, [x, either_order(g, "Add", curve, 2 if miss(g) else 1), 0.6 if miss(g) else 0.5])


def norm(g, x):
    require(x.is_float and x.rank and has_elements(x))
    axes = g.pick([-1], [-1], [-1], [x.rank - 1], [-2, -1], [1])

    def mean(value):
        over = [g.axis(x)] if miss(g) else axes
        count = times(*(x.shape[axis] for axis in over if -x.rank <= axis < x.rank))
        if is_static(count) and g.chance(0.2):
            return scale(g, g.add("ReduceSum", value, over), 1 / (count + miss(g)))
        return g.add("ReduceMean", value, over)

    d = g.add("Sub", x, mean(x)) if g.chance(0.6) else x
    variance = mean(g.add("Pow", d, 4 if miss(g) else 2) if g.chance(0.5) else g.add("Mul", d, d))
    variance = either_order(g, "Add", variance, g.pick(1e-2, 1e-3))
    factors = [x if miss(g) else d] + ([g.weight(x.shape[-1:], x.dtype)] if is_static(x.shape[-1]) else [])
    if g.chance(0.5):
        return g.add("Div", multiply(g, factors), g.add("Sqrt", variance))
    inverse = g.add("Reciprocal", g.add("Sqrt", variance)) if g.chance(0.5) else g.add("Pow", variance, -0.5)
    return multiply(g, [*factors, inverse])


def softmax(g, x):
    require(x.is_float and has_elements(x))
    axis = g.axis(x)
    largest = g.add("ReduceMin" if miss(g) else "ReduceMax", x, [g.axis(x) if miss(g) else axis])
    e = g.add("Exp", x if miss(g) else g.add("Sub", x, largest))
    return g.add("Div", e, g.add("ReduceSum", e, [axis]))


def _positions(g, size, rank, axis):
    """0, 1, ... size - 1 along one axis, now and then in another order or from another start."""
    places = g.add("Range", g.constant(0), g.add("Squeeze", g.size_tensor(size)), g.constant(1))
    if g.chance(0.3):
        places = g.add(g.pick("Add", "Sub", "Mul"), places, g.pick(-1, 1, 1, 2))
    if miss(g):
        places = g.add("Slice", places, [-1], [-(2**63)], [0], [-1])
    return g.add("Unsqueeze", places, [other for other in range(rank) if other != axis]) if rank > 1 else places


def indexing(g, x):
    """Indexing with positions, as exporters write x[rows[:, None], columns]."""
    require(x.rank >= 2 and has_elements(x))
    rank = g.pick(2, 2, 3)
    axes = g.random.sample(range(rank), 2) if g.chance(0.3) else [0, rank - 1]
    counts = [size if g.chance(0.7) else g.size(3) for size in x.shape[:2]]
    rows, columns = (_positions(g, count, rank, axis) for count, axis in zip(counts, axes, strict=True))
    kind = g.pick("flat", "nd", "compare")
    if kind == "compare":
        return g.add(g.pick("Less", "LessOrEqual", "GreaterOrEqual"), rows, g.pick(columns, 0, 1, -1))
    if kind == "flat":
        places = g.add("Add", g.add("Mul", rows, g.size_tensor(x.shape[1])), columns)
        return g.add("Gather", g.add("Flatten", x, axis=2), places)
    shape = g.add("Shape", g.add("Add", rows, columns))
    parts = [g.add("Unsqueeze", g.add("Expand", places, shape), [-1]) for places in (rows, columns)]
    return g.add("GatherND", x, g.add("Concat", *parts, axis=-1))


def linear(g, x, size):
    require(x.is_float and x.rank > 1 and is_static(x.shape[-1]) and x.shape[-1] > 0)
    weights = g.weight([x.shape[-1], size], x.dtype, x.shape[-1] ** -0.5)
    if g.chance(0.2) and has_elements(x):
        flat = g.reshape(x, [times(*x.shape[:-1]), x.shape[-1]])
        return g.reshape(g.add("Gemm", flat, weights, g.weight([size], x.dtype)), [*x.shape[:-1], size])
    y = g.add("MatMul", x, weights)
    return either_order(g, "Add", y, g.weight([size], x.dtype)) if g.chance(0.75) else y


def feed_forward(g, x):
    size = g.static_size()
    hidden = g.pick(gelu, unary)(g, linear(g, x, size))
    if g.chance(0.3):
        hidden = g.add("Mul", hidden, linear(g, x, size))
    y = linear(g, hidden, x.shape[-1])
    if g.chance(0.3):
        y = g.add("Mul", y, g.weight(x.shape[-1:], x.dtype))
    return either_order(g, "Add", x, y)


def _mask(g, scores):
    """Masks the scores of attention once, as some model does."""
    *batch, queries, keys = scores.shape
    lowest = float(np.finfo(np.float16 if scores.dtype == np.float16 else np.float32).min)
    fill = g.constant(
        -1e4 if scores.dtype == np.float16 else g.pick(lowest, lowest, -math.inf, -math.inf, -1e4, -3.0), scores.dtype
    )
    kind = g.pick("bias", "padding", "padding", "causal", "causal")
    if kind == "bias":
        bias = g.input([size if g.chance(0.5) else 1 for size in scores.shape[g.pick(0, 0, 1) :]], scores.dtype)
        return either_order(g, "Add", scores, bias) if g.chance(0.8) else g.add("Sub", scores, bias)
    if kind == "padding":
        keep = g.add("Unsqueeze", g.input([batch[0], keys], bool), list(range(1, scores.rank - 1)))
        if g.chance(0.5):
            keep = g.add("Expand", keep, g.shape_tensor([batch[0], *[1] * (len(batch) - 1), queries, keys]))
    elif g.chance(0.5):
        ones = g.add("Expand", g.constant(True, bool), g.shape_tensor([queries, keys]))
        keep = g.add("Trilu", ones, g.constant(g.pick(0, 0, 0, 1, -1)), upper=int(miss(g)))
    else:
        row, column = (
            g.add("Range", g.constant(0), g.add("Squeeze", g.size_tensor(size)), g.constant(1))
            for size in (queries, keys)
        )
        keep = g.add(g.pick("LessOrEqual", "LessOrEqual", "Less", "Greater"), column, g.add("Unsqueeze", row, [1]))
    if kind == "causal" and g.chance(0.3):
        keep = either_order(g, "And", keep, g.input([batch[0], *[1] * len(batch), keys], bool))
    if g.chance(0.4):
        masked = (keep, scores, fill) if g.chance(0.5) else (g.add("Not", keep), fill, scores)
        return g.add("Where", *masked, any_values=True)
    if g.chance(0.5) or np.isinf(fill.arrays[0]):
        added = g.add("Where", keep, 0, fill)
    else:
        added = g.add("Mul", g.add("Sub", 1, g.add("Cast", keep, to=element_type(scores.dtype))), fill)
    return either_order(g, "Add", scores, added)


def attention(g, x):
    require(x.rank == 3 and has_elements(x))
    groups, repeats, size = g.pick(1, 2, 3), g.pick(1, 1, 1, 2), g.pick(1, 4, 8, 16, 17, 32, 64)
    heads, batch = groups * repeats, x.shape[0]
    memory = x if g.chance(0.7) else g.input([batch, g.size(65), g.static_size(16)], x.dtype)
    require(has_elements(memory))
    merged = g.chance(0.25)

    def project(source, count):
        places = source.shape[1]
        y = g.reshape(linear(g, source, count * size), [batch, places, count, size])
        y = g.add("Transpose", y, perm=[0, 2, 1, 3])
        if count != heads and (count > 1 or merged or g.chance(0.5)):
            y = g.add("Expand", g.add("Unsqueeze", y, [2]), g.shape_tensor([batch, count, repeats, places, size]))
            y = g.reshape(y, [batch, heads, places, size])
        return g.reshape(y, [times(batch, heads), places, size]) if merged else y

    def scaled(value):
        return scale(g, value, -0.5 if miss(g) else size**-0.25) if g.chance(0.5) else value

    q, k, v = project(x, heads), project(memory, groups), project(memory, groups)
    k = g.add("Transpose", k, perm=[0, 2, 1] if merged else [0, 1, 3, 2])
    scores = scaled(g.add("MatMul", scaled(q), scaled(k)))
    for _ in range(g.pick(0, 1, 1, 1, 2)):
        if merged and g.chance(0.7):
            scores = g.reshape(_mask(g, g.reshape(scores, [batch, heads, *scores.shape[1:]])), scores.shape)
        else:
            scores = _mask(g, scores)
    require(not any(np.isnan(array).any() or np.isposinf(array).any() for array in scores.arrays))
    p = g.add("Softmax", scores, axis=-2 if miss(g) else -1, any_values=True)
    if g.chance(0.4):
        p = g.add("Where", g.add("IsNaN", p), 1 if miss(g) else 0, p)
    y = g.add("MatMul", p, v, any_values=True)
    if merged:
        y = g.reshape(y, [batch, heads, x.shape[1], size])
    return g.reshape(g.add("Transpose", y, perm=[0, 2, 1, 3]), [*x.shape[:2], heads * size])


def conv_block(g, x):
    require(x.rank == 4)
    y = x
    if g.chance(0.3):
        y = g.add("Pad", y, [0, int(miss(g)), *g.pick([1, 1], [0, 0]), 0, 0, 1, 1], g.pick(0, 0, 0, 0, 1))
    y = pool(g, y) if g.chance(0.15) else conv(g, y, x.shape[1] if g.chance(0.4) else None)
    per_channel = [y.shape[1], 1, 1]
    if g.chance(0.4):
        y = g.add("BatchNormalization", y, *(g.weight(per_channel[:1], y.dtype, positive=i == 3) for i in range(4)))
    for _ in range(g.pick(0, 0, 1, 3)):
        weight = g.weight(y.shape[-1:] if miss(g) else per_channel, y.dtype, positive=True)
        y = g.add(g.pick("Add", "Sub", "Mul", "Div"), *((weight, y) if miss(g) else (y, weight)))
    if y.shape == x.shape:
        y = either_order(g, "Add", x, y)
    y = g.pick(unary, unary, concat, resize, lambda g, y: g.add("Relu", y), lambda g, y: g.add("Clip", y, 0, 6))(g, y)
    if g.chance(0.15) and y.rank == 4:
        y = either_order(g, "Mul", y, g.add("Sigmoid", conv(g, g.add("GlobalAveragePool", y), y.shape[1])))
    return y


STEPS = {gelu: 2, norm: 4, softmax: 2, indexing: 2, feed_forward: 3, attention: 4, conv_block: 4}
