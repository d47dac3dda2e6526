"""How a model's structure is imported: names, functions, errors, limits, and graphs made for particular inputs."""

import numpy as np
import onnx
import pytest
from onnx import helper

import camshaft
from camshaft import net
from small_models import assert_matches, normal, onnx_runtime, parse


def build(model, **options):
    return camshaft.build(model, device="cpu", **options)


def refusal(model):
    with pytest.raises(camshaft.Error) as caught:
        build(model)
    return caught.value


def with_functions(text):
    header = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>'
    return onnx.parser.parse_model(
        header + text.replace("FUNCTION", '<domain: "local", opset_import: ["" : 21, "local" : 1]>')
    ).SerializeToString()


def test_error_names_the_node_and_its_values():
    error = refusal(parse("g (float[batch, 8] q) => (float[] y) { y = MatMul(q, w) }", 17, w=normal(5, 8)))
    assert str(error) == (
        'invalid model: node "y_node" (MatMul, opset 17):\n'
        '  inner dimensions must match: "q" f32[batch, 8] times "w" f32[5, 8]'
    )


def test_unsupported_operators_are_listed_at_once():
    text = """g (float[2] x, bool c) => (float[2] y) { a = Warp(x) b = Warp(a)
      y = If(c) <then_branch = t () => (float[2] p) { p = acme.Blend(b) },
        else_branch = e () => (float[2] q) { q = Neg(b) }> }"""
    error = refusal(parse(text))
    assert error.kind == "unsupported"
    assert 'Warp (opset 21): node "a_node" and 1 more' in str(error)
    assert 'Blend (acme opset 1): node "p"' in str(error)


@pytest.mark.parametrize(
    ("body", "opset", "message"),
    [
        ("y = Relu<slope = 2>(x)", 21, 'attribute "slope" is not supported'),
        ('y = Softmax<axis = "last">(x)', 21, '"axis" must be an integer'),
        ("y = Softmax<axis = 4294967296>(x)", 21, "has no axis 4294967296"),
        ("y = Add(x)", 21, "input number 1 is missing"),
        ("y, z = Neg(x)", 21, "no output number 1"),
        ("y = Add(x, z)", 21, 'uses "z"'),
        ("z = Neg(y) y = Neg(z)", 21, "depends on its own output"),
        ("y = Neg(x) y = Abs(x)", 21, "defined more than once"),
        ("y = Shape(x)", 21, "declared as f32, but is i64"),
        ("y = Gelu(x)", 19, r"Gelu \(opset 19\)"),
        ("y = Neg(x)", 99, "opset 99"),
    ],
)
def test_refusals(body, opset, message):
    with pytest.raises(camshaft.Error, match=message):
        build(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}", opset))


def test_nodes_in_any_order():
    text = """g (float[2] x, bool c) => (float[2] y) {
      y = If(c) <then_branch = t () => (float[2] p) { p = Neg(o) o = Abs(b) },
        else_branch = e () => (float[2] q) { q = Abs(a) }>
      b = Add(a, a)
      a = Neg(x) }"""
    assert build(parse(text)).run({"x": np.float32([1, -2]), "c": np.array(True)})["y"].tolist() == [-2, -4]


def test_functions_with_attributes_defaults_and_missing_inputs():
    model = with_functions("""
      g (float[3] x, float top) => (float[3] y) {
        a = local.Leak<slope = 0.5>(x, top)  b = local.Leak(a)  y = local.Twice(b) }
      FUNCTION Leak <slope: float = 0.25> (x, top) => (y) {
        a = LeakyRelu<alpha: float = @slope>(x)  y = Clip(a, , top) }
      FUNCTION Twice (x) => (y) {
        w = Constant<value = float[3] {2, 3, 4}>()  a = local.Leak<slope = 1.0>(x)  y = Mul(a, w) }""")
    assert build(model).run({"x": np.float32([-8, 1, 9]), "top": np.float32(5)})["y"].tolist() == [-2, 3, 20]


@pytest.mark.parametrize("read", [build, net.import_network])
def test_subgraph_that_returns_a_functions_missing_input(read):
    model = with_functions("""g (bool c) => (float y) { y = local.F(c) }
      FUNCTION F (c, x) => (y) { y = If(c) <then_branch = t () => (float x) {},
        else_branch = e () => (float x) {}> }""")
    with pytest.raises(camshaft.Error, match='returns "x", which its function\'s caller leaves out'):
        read(model)


def test_recursive_function():
    model = with_functions("g (float x) => (float y) { y = local.F(x) } FUNCTION F (x) => (y) { y = local.F(x) }")
    assert "nested more than 32 deep" in str(refusal(model))


def test_functions_that_expand_without_end():
    calls = "".join(f"FUNCTION F{i} (x) => (y) {{ a = local.F{i + 1}(x) y = local.F{i + 1}(a) }}" for i in range(30))
    model = with_functions(
        f"g (float x) => (float y) {{ y = local.F0(x) }} {calls} FUNCTION F30 (x) => (y) {{ y = Neg(x) }}"
    )
    assert "with its functions expanded" in str(refusal(model))


def test_subgraph_that_functions_pass_on_many_times():
    choice = "If(c) <then_branch: graph = @g, else_branch: graph = @g>"
    body = "b () => (bool a0) { " + " ".join(f"a{i} = {choice}" for i in range(5)) + " }"
    calls = "".join(f"FUNCTION F{i} <g> (c) => (y) {{ y = local.F{i + 1}(c) <g = {body}> }}" for i in range(12))
    main = "g (bool c) => (bool y) { y = local.F0(c) <g = b () => (bool d) { d = Warp(c) }> }"
    model = with_functions(f"{main} {calls} FUNCTION F12 <g> (c) => (y) {{ y = {choice} }}")
    assert str(refusal(model)).endswith('Warp (opset 21): node "d"')
    assert [node.kind for node in camshaft.net.import_network(model).nodes].count("If") == 1


def test_subgraphs_nested_too_deeply():
    model = onnx.load_from_string(parse("g (bool c) => (bool y) { y = Identity(c) }"))
    graph = model.graph
    for _ in range(34):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    graph.node.append(helper.make_node("Not", ["c"], ["d"]))
    assert "nested more than 32 deep" in str(refusal(model.SerializeToString()))


def test_initializer_is_an_inputs_default():
    engine = build(parse("g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", w=np.float32([5, 6])))
    x = np.float32([1, 2])
    assert engine.run({"x": x})["y"].tolist() == [6, 8]
    assert engine.run({"x": x, "w": x})["y"].tolist() == [2, 4]


def check_runs(text, *input_sets, opset=21, **weights):
    """One reloaded engine gives what ONNX Runtime does, for each set of inputs in turn and then the first again."""
    model = parse(text, opset, **weights)
    engine, peer = camshaft.load(build(model).serialize()), onnx_runtime(model)
    for inputs in (*input_sets, input_sets[0]):
        assert_matches(engine.run(inputs), peer(inputs))


def test_one_name_for_sizes_that_differ():
    text = "g (float[n] a, float[n] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }"
    check_runs(text, {"a": normal(2), "b": normal(2)}, {"a": normal(3), "b": normal(5)})


def test_one_name_for_sizes_that_cannot_be_equal():
    text = """g (float[n, 1] a, float[n, 1] b) => (float[?, 2] y) { longer = Concat<axis = 0>(a, w)
      y = Concat<axis = 1>(longer, b) }"""
    check_runs(text, {"a": normal(2, 1), "b": normal(3, 1)}, w=normal(1, 1))


def test_branches_of_different_ranks_that_a_size_chooses():
    text = """g (float[a, b] x) => (float[] y) <int64 one = {1}, int64[1] axes = {1}> {
      shape = Shape(x)  size = Gather(shape, one)  single = Equal(size, one)
      y = If(single) <then_branch = t () => (float[] p) { p = Squeeze(x, axes) },
        else_branch = e () => (float[] q) { q = Neg(x) }> }"""
    check_runs(text, {"x": normal(3, 4)}, {"x": normal(3, 1)}, {"x": normal(2, 7)})


def test_branches_of_different_ranks_that_an_input_chooses():
    text = """g (float[a, b] x, int64 rate) => (float[] y) <int64 high = {16000}> { fast = Equal(rate, high)
      y = If(fast) <then_branch = t () => (float[] p) { p = ReduceSum<keepdims = 0>(x) },
        else_branch = e () => (float[] q) { q = Neg(x) }> }"""
    check_runs(text, *({"x": normal(3, 4), "rate": np.array(rate)} for rate in (16000, 8000)))


def test_axis_computed_from_an_input():
    text = """g (float[a, b] x, int64[1] k) => (float[] y) <int64[1] one = {1}> {
      axes = Sub(k, one)  y = ReduceMax(x, axes) }"""
    check_runs(text, *({"x": normal(3, 4), "k": np.int64([k])} for k in (1, 2, 0)))


def test_axis_computed_from_a_large_input():
    text = "g (float[2, 2] x, float[100] z) => (float[] y) { axes = ArgMax(z) y = ReduceMax(x, axes) }"
    assert 'depends on "z" f32[100]' in str(refusal(parse(text)))


def test_slice_bound_that_is_usually_in_range():
    text = """g (float[n] x) => (float[?] y, float[?] z) <int64[1] zero = {0}, int64[1] end = {2147483647}> {
      n = Shape(x)  y = Slice(w, zero, n)  back = Neg(n)  z = Slice(w, back, end) }"""
    check_runs(text, *({"x": normal(n)} for n in (3, 5, 9, 0)), w=normal(5))


def test_reshape_by_a_size_that_becomes_zero():
    text = """g (float[a, b] x, float[c] like) => (float[?, ?] y) <int64[1] rest = {-1}> {
      c = Shape(like)  s = Concat<axis = 0>(c, rest)  y = Reshape(x, s) }"""
    check_runs(text, *({"x": normal(2, 6), "like": normal(c)} for c in (3, 0, 4)))


def test_size_whose_formula_doubles_at_each_node():
    nodes = " ".join(f"x{i + 1} = Slice(x{i}, start, end)" for i in range(60))
    text = f"g (float[n] x0) => (float[?] x60) <int64[1] start = {{-90}}, int64[1] end = {{80}}> {{ {nodes} }}"
    assert "the formula of a size has over" in str(refusal(parse(text)))


def test_scan_of_opset_8_with_lengths():
    text = """g (int64[2] lengths, float[2, 3] start, float[2, n, 3] x) => (float[2, 3] last, float[2, n, 3] y) {
      last, y = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1],
        body = b (float[3] s, float[3] c) => (float[3] t, float[3] u) { t = Add(s, c)  u = Mul(t, c) }> }"""
    check_runs(text, {"lengths": np.int64([2, 4]), "start": normal(2, 3), "x": normal(2, 4, 3)}, opset=8)
