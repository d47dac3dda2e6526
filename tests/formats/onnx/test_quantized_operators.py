"""Quantised operators, against ONNX Runtime. Weights span 7 bits, or its kernels saturate on some processors."""

import numpy as np
import pytest
from single_nodes import Fed, check, ints, run, uniform_ints

import camshaft
from small_models import normal

MS = "com.microsoft."


def weights(dtype, *shape, seed=1):
    return uniform_ints(dtype, *shape, seed=seed) // 2


def scales(*shape, seed=0):
    return np.abs(normal(*shape, seed=seed, scale=0.01)) + np.float32(0.005)


def activations(*shape, seed=0):
    return [Fed(uniform_ints(np.uint8, *shape, seed=seed), (0,)), np.float32(0.0213 + seed / 97), np.uint8(117 + seed)]


@pytest.mark.parametrize("dynamic", [(), (0, 1)])
@pytest.mark.parametrize("length", [12, 10])
def test_blocks(device, length, dynamic):
    settings = [scales(2, 3, 5), uniform_ints(np.int8, 2, 3, 5) // 4]
    x = normal(2, length, 5)
    check(device, "QuantizeLinear", [Fed(x, dynamic), *settings], block_size=4)
    check(device, "DequantizeLinear", [Fed(uniform_ints(np.int8, *x.shape), dynamic), *settings], block_size=4)


def test_a_scale_for_the_wrong_axis_is_refused():
    with pytest.raises(camshaft.Error, match="does not suit axis 1"):
        run("cpu", "QuantizeLinear", [Fed(normal(3, 1)), scales(3)])


@pytest.mark.parametrize("x", [normal(4, 33), np.abs(normal(5)), -np.abs(normal(5)), np.zeros(3, np.float32)])
def test_dynamic_quantize(device, x):
    check(device, "DynamicQuantizeLinear", [Fed(x, (0,))], 3)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("zero_shape", [None, (), (70,)])
@pytest.mark.parametrize("rows", [1, 19])
def test_integer_products(device, dtype, zero_shape, rows):
    a, a_scale, a_zero = activations(2, rows, 45)
    b, b_scale = weights(dtype, 45, 70), scales(*zero_shape or ())
    b_zero = None if zero_shape is None else weights(dtype, *zero_shape, seed=2)
    check(device, "MatMulInteger", [a, b, Fed(a_zero), b_zero])
    check(device, MS + "MatMulIntegerToFloat", [a, b, a_scale, b_scale, a_zero, b_zero, normal(70)])
    check(device, MS + "DynamicQuantizeMatMul", [Fed(normal(2, rows, 45), (0, 1)), b, b_scale, b_zero, normal(70)])


@pytest.mark.parametrize("a_type", [np.int8, np.uint8])
@pytest.mark.parametrize("b_type", [np.int8, np.uint8])
@pytest.mark.parametrize("b_shape", [(2001, 37), (3, 2001, 37)])
def test_integer_products_are_exact_over_the_whole_range(device, a_type, b_type, b_shape):
    a, b = uniform_ints(a_type, 3, 9, 2001), uniform_ints(b_type, *b_shape, seed=1)
    a[:, 0], b[..., 0] = np.iinfo(a_type).max, np.iinfo(b_type).max
    for right in (b, Fed(b)):
        found = run(device, "MatMulInteger", [Fed(a, (0, 1)), right])[0]
        np.testing.assert_array_equal(found, a.astype(np.int32) @ b.astype(np.int32), strict=True)


def test_conv_integer(device):
    x, _, zero = activations(2, 4, 6, 7)
    inputs = [x, weights(np.uint8, 6, 2, 3, 3), zero, np.uint8(50)]
    check(device, "ConvInteger", inputs, group=2, pads=[1, 2, 0, 1], strides=[2, 1])


def test_conv_integer_refuses_a_scalar():
    with pytest.raises(camshaft.Error, match="must have rank 3 or more"):
        run("cpu", "ConvInteger", [Fed(np.uint8(1)), np.uint8(1), np.uint8(3)])


RESULT = [np.float32(0.0517), np.uint8(99)]
FILTERS = [weights(np.int8, 6, 4, 3, 3), scales(6), np.zeros(6, np.int8)]
MATRIX = [weights(np.int8, 6, 30), scales(6), np.zeros(6, np.int8)]
BIAS = ints(900, -2000, 0, 5, 77, -1, dtype=np.int32)
IMAGES = activations(2, 4, 9, 7)


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes"),
    [
        ("QLinearConv", [*IMAGES, *FILTERS, *RESULT, BIAS], {"pads": [1, 1, 1, 1]}),
        ("QLinearMatMul", [*activations(2, 40, 30), MATRIX[0].T.copy(), *MATRIX[1:], *RESULT], {}),
        (MS + "QGemm", [*activations(40, 30), *MATRIX, BIAS, *RESULT], {"transB": 1, "alpha": 0.5}),
        (MS + "QGemm", [*activations(40, 30), *MATRIX, BIAS], {"transB": 1}),
        (MS + "QLinearAdd", [*IMAGES, *activations(1, 7, seed=1), *RESULT], {}),
        (MS + "QLinearMul", [*IMAGES, *activations(1, 7, seed=1), *RESULT], {}),
        (MS + "QLinearSigmoid", [*IMAGES, np.float32(1 / 256), np.uint8(0)], {}),
        (MS + "QLinearLeakyRelu", [*IMAGES, *RESULT], {"alpha": 0.2}),
        (MS + "QLinearSoftmax", [*IMAGES, np.float32(1 / 256), np.uint8(0)], {"opset": 13, "axis": 2}),
        (MS + "QLinearConcat", [*RESULT, *IMAGES, *activations(2, 1, 9, 7, seed=1)], {"axis": 1}),
        (MS + "QLinearWhere", [Fed(normal(9, 7) > 0), *IMAGES, *activations(2, 4, 9, 7, seed=1), *RESULT], {}),
        (MS + "QLinearAveragePool", [*IMAGES, *RESULT], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
        (MS + "QLinearGlobalAveragePool", [*IMAGES, *RESULT], {"channels_last": 0}),
    ],
)
def test_qlinear_family(device, kind, inputs, attributes):
    check(device, kind, inputs, steps=1, attributes=attributes)


@pytest.mark.parametrize("zeros", [None, "packed", "floating"])
@pytest.mark.parametrize(("bits", "depth"), [(4, 96), (4, 70), (8, 96), (2, 96)])
def test_matmul_nbits(device, bits, depth, zeros):
    width, blocks = 10, 3
    packed = uniform_ints(np.uint8, width, blocks, 32 * bits // 8)
    zero = {
        None: None,
        "packed": uniform_ints(np.uint8, width * -(-blocks * bits // 8), seed=1),
        "floating": normal(width * blocks) + np.float32(2),
    }[zeros]
    if zeros == "floating" and bits != 4:
        pytest.skip("ONNX Runtime has floating zero points for 4 bits only")
    inputs = [Fed(normal(2, 5, depth), (0, 1)), packed, scales(width * blocks), zero, None, normal(width)]
    check(device, MS + "MatMulNBits", inputs, K=depth, N=width, bits=bits, block_size=32)
