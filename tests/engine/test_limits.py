"""Small models that ask for the impossible get a quick refusal or the right result. See docs/limits.md."""

import itertools
import json

import numpy as np
import onnx
import pytest

import camshaft
from child import run_python
from small_models import convnet, encoder, parse

# Builds and runs each model on a small stack, such as a server's threads have, with caps on memory and CPU time.
# The cap on memory is far above our own limit, and only guards the machine.
ATTEMPTS = """
    import json, pathlib
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    threading.stack_size(1 << 20)
    outcomes = {}

    def attempt(path):
        try:
            engine = camshaft.load(camshaft.build(path, device="cpu", threads=1).serialize(), threads=1)
            outcomes[path.stem] = engine.run({"x": np.float32([1, 2])})["y"].tolist()
        except camshaft.Error as error:
            outcomes[path.stem] = f"{error.kind}: {error}"

    for path in pathlib.Path().glob("*.onnx"):
        thread = threading.Thread(target=attempt, args=[path])
        thread.start()
        thread.join()
    print(json.dumps(outcomes))
"""
PAIR = np.float32([3, 4])


def chain(first, step, count, last="y = Add(x, {0})", **weights):
    """`step` makes its {1} from its {0}, `count` times over."""
    names = [first, *(f"t{i}" for i in range(count))]
    steps = "\n".join(step.format(*pair) for pair in itertools.pairwise(names))
    return model(f"{steps} {last.format(names[-1])}", **weights)


def model(body, **weights):
    return parse(f"g (float[2] x) => (float[] y) {{ {body} }}", **weights)


DOUBLE = "{1} = Concat<axis = 0>({0}, {0})"
SUM = "s = ReduceSum({0}) f = Cast<to = 1>(s) y = Add(x, f)"
CUT = {"zero": np.array([0]), "one": np.array([1]), "three": np.array([3])}
# Each case has its result, or words of its refusal.
CASES = {
    "rank": (model("y = Reshape(x, s)", s=np.array([2] + [1] * 32)), "beyond the limit of 32"),
    "count_that_overflows": (model("y = Expand(x, s)", s=np.array([2**40, 2**40, 2])), "too large"),
    "size_that_overflows": (model("y = Tile(x, r)", r=np.array([2**63 - 1])), "overflow|too large"),
    "padding_that_overflows": (model("y = Pad(x, p)", p=np.array([2**63 - 1] * 2)), "overflow|too large"),
    "huge_output": (model("y = Expand(x, s)", s=np.array([2**40, 2])), "out of host memory"),
    "huge_constant": (model("y = ConstantOfShape(s)", s=np.array([2**28])), "out of host memory"),
    "many_strings": (
        model(
            "t = Cast<to = 8>(x) e = Expand(t, s) j = Concat<axis = 0>(e, e) g = Gather(j, i) y = Cast<to = 1>(g)",
            s=np.array([2**21, 2]),
            i=np.array([5, 0]),
        ),
        "out of host memory",
    ),
    "huge_range": (
        model("y = Range(a, b, c)", a=np.float32(0), b=np.float32(2**40), c=np.float32(1)),
        "out of host memory",
    ),
    "constant_that_doubles": (chain("c", DOUBLE, 40, SUM, c=np.array([1, 2])), "out of host memory"),
    "weight_that_doubles": (chain("w", DOUBLE, 40, SUM, w=PAIR), "out of host memory"),
    "weight_with_many_paths": (
        chain("w", "j{1} = Concat<axis = 0>({0}, {0}) {1} = Slice(j{1}, one, three)", 60, w=PAIR, **CUT),
        [4, 6],
    ),
    "long_chain": (chain("x", "{1} = Neg({0})", 4000), [2, 4]),
    "long_chain_of_weights": (chain("w", "{1} = Add({0}, w)", 4000, w=PAIR), [12004, 16006]),
    "long_chain_of_constants": (chain("c", "{1} = Neg({0})", 4000, SUM, c=np.array([1, 2])), [4, 5]),
    "loop_that_stacks_without_end": (
        model(
            """y = Loop(steps, yes) <body = b (int64 i, bool go) => (bool again, float[?, 2] rows) {
                 again = Identity(go)
                 rows = Expand(x, s)
               }>""",
            steps=np.array(2**30),
            yes=np.array(True),
            s=np.array([2**18, 2]),
        ),
        "out of host memory",
    ),
}


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", CASES)
def test_a_refusal_or_the_right_result(name, tmp_path):
    data, expected = CASES[name]
    (tmp_path / f"{name}.onnx").write_bytes(data)
    outcome = json.loads(run_python(ATTEMPTS, tmp_path, CAMSHAFT_MEMORY_LIMIT="128M"))[name]
    if isinstance(expected, str):
        assert any(words in outcome for words in expected.split("|")), outcome
        assert not outcome.startswith("internal")
    else:
        assert outcome == expected


GROWING = parse("g (float[1] x, int64[1] n) => (float[?] y) { wide = Expand(x, n) y = CumSum(wide, a) }", a=np.array(0))


def test_a_context_outlives_a_lack_of_memory(device):
    # A GPU's tensors have under 2^31 elements, so it takes many to fill one.
    outputs = ", ".join(f"double[?] y{i}" for i in range(24))
    nodes = " ".join(f"y{i + 1} = CumSum(y{i}, a)" for i in range(23))
    model = parse(f"g (double[1] x, int64[1] n) => ({outputs}) {{ y0 = Expand(x, n) {nodes} }}", a=np.array(0))
    context = camshaft.build(model, device=device).create_context()
    context.set_input("x", np.float64([2]))
    for count in (3, 2**45 if device == "cpu" else 2 * 10**9, 4):
        context.set_input("n", np.array([count]))
        if count < 10:
            context.run()
            assert context.output("y1").tolist() == list(range(2, 2 * count + 1, 2))
            continue
        with pytest.raises(camshaft.Error, match="out of (host|GPU) memory") as error:
            context.run()
        assert error.value.kind == "device"


@pytest.mark.unsanitized
def test_memory_that_the_system_refuses(tmp_path):
    (tmp_path / "model.onnx").write_bytes(GROWING)
    code = """
        engine = camshaft.build("model.onnx", device="cpu", threads=1)
        resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
        for count in (2**27, 2):
            try:
                print(engine.run({"x": np.float32([2]), "n": np.array([count])})["y"])
            except camshaft.Error as error:
                print(error.kind)"""
    assert run_python(code, tmp_path) == "device\n[2. 4.]\n"


@pytest.mark.parametrize(
    ("limit", "printed"), [("1.5 GiB", "ran"), ("64m", "ran"), ("100K", "limit of 102400"), ("lots", 'not "lots"')]
)
def test_the_memory_limit(limit, printed, tmp_path):
    (tmp_path / "model.onnx").write_bytes(GROWING)
    code = """
        try:
            for _ in range(100):  # Memory that has been freed no longer counts.
                camshaft.build("model.onnx", device="cpu").run({"x": np.float32([2]), "n": np.array([2**17])})
            print("ran")
        except camshaft.Error as error:
            print(error)"""
    assert printed in run_python(code, tmp_path, CAMSHAFT_MEMORY_LIMIT=limit)


def with_odd_names(data):
    """Every name in the model becomes a mark, and then what would end a string, a comment or a folder's name."""

    def odd(name):
        return f'zqzq"*/ ../\n#error {{}} \\{name}' if name else ""

    proto = onnx.load_from_string(data)
    graph = proto.graph
    for node in graph.node:
        node.input[:], node.output[:] = map(odd, list(node.input)), map(odd, list(node.output))
    for named in (graph, *graph.node, *graph.initializer, *graph.input, *graph.output):
        named.name = odd(named.name)
    for size in (size for value in (*graph.input, *graph.output) for size in value.type.tensor_type.shape.dim):
        if size.dim_param:
            size.dim_param = odd(size.dim_param)
    return proto.SerializeToString()


@pytest.mark.unsanitized
@pytest.mark.parametrize("make", [encoder, convnet])
def test_names_never_reach_gpu_code(make, tmp_path, monkeypatch):
    monkeypatch.setenv("CAMSHAFT_KEEP_KERNELS", str(tmp_path))
    try:
        camshaft.build(with_odd_names(make()), arch="sm_90", precision="fp16")
    except camshaft.Error as error:
        if error.kind != "device":
            raise
        pytest.skip(str(error))
    kernels = list(tmp_path.iterdir())
    assert kernels
    assert not any("zqzq" in path.name + path.read_text() for path in kernels)
