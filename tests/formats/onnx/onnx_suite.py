"""Runs ONNX's backend tests through camshaft.backend, and compares the failures with expected_failures.txt.

python tests/formats/onnx/onnx_suite.py [--onnx 1.17.0] [--device cuda] [--jobs 8] [PATTERN...]
"""

import argparse
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatch
from multiprocessing.connection import wait
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

HERE = Path(__file__).parent
KINDS = ("node", "pytorch-converted", "pytorch-operator", "simple")
CASE_SECONDS = 300


@dataclass(frozen=True)
class Result:
    name: str
    status: str  # passed, refused, wrong or crashed
    detail: str = ""
    fallbacks: tuple[str, ...] = ()


# ---- Finding the cases ----


def to_proto(value, declared):
    if isinstance(value, onnx.TensorProto):
        return value
    if declared.type.HasField("sequence_type"):
        return numpy_helper.from_list(value)
    if declared.type.HasField("optional_type"):
        return numpy_helper.from_optional(value)
    return numpy_helper.from_array(np.asarray(value))


def write_node_cases(folder):
    """Newer releases generate their operators' tests in memory."""
    from onnx.backend.test.loader import load_model_tests

    warnings.simplefilter("ignore")  # They overflow on purpose.
    cases = load_model_tests(kind="node")
    for case in cases:
        place, graph = folder / case.name, case.model.graph
        for number, (inputs, outputs) in enumerate(case.data_sets):
            data = place / f"test_data_set_{number}"
            data.mkdir(parents=True, exist_ok=True)
            for role, values, declared in (("input", inputs, graph.input), ("output", outputs, graph.output)):
                for index, value in enumerate(values):
                    (data / f"{role}_{index}.pb").write_bytes(to_proto(value, declared[index]).SerializeToString())
        (place / "model.onnx").write_bytes(case.model.SerializeToString())
        (place / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))


def find_cases(release, cache):
    """The folders of the tests of an onnx release, or of the installed one."""
    package = Path(onnx.__file__).parent
    release = release or onnx.__version__
    if release != onnx.__version__:
        package = cache / release / "onnx"
        if not package.exists():
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", package.parent]
            subprocess.run([*pip, f"onnx=={release}"], check=True)
    folders = [package / "backend/test/data" / kind for kind in KINDS]
    if not folders[0].exists():
        folders[0] = cache / f"{release}-node"
        if not folders[0].exists():
            partial = folders[0].with_name(f"{release}-partial")
            environment = os.environ | {"PYTHONPATH": str(package.parent)}
            subprocess.run([sys.executable, __file__, "--write-node-cases", partial], env=environment, check=True)
            partial.rename(folders[0])
    return sorted(model.parent for folder in folders for model in folder.glob("*/model.onnx"))


# ---- Running one ----


def read_value(path, declared):
    if declared.type.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if declared.type.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    array = numpy_helper.to_array(onnx.TensorProto.FromString(path.read_bytes()))
    if array.dtype == np.uint16:  # which is how older releases store bfloat16
        return array.view(onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type))
    return array


def read_data_sets(folder, graph):
    """Each set's inputs and expected outputs."""
    stored = {tensor.name for tensor in graph.initializer}
    roles = {"input": [value for value in graph.input if value.name not in stored], "output": graph.output}
    for data in sorted(folder.glob("test_data_set_*")):
        yield [[read_value(data / f"{role}_{i}.pb", value) for i, value in enumerate(roles[role])] for role in roles]


def assert_matches(actual, expected, rtol, atol):
    """The rule of ONNX's own runner, except that integers must be exact."""
    if isinstance(expected, list):
        assert isinstance(actual, list | tuple) and len(actual) == len(expected), "the number of items differs"
        for pair in zip(actual, expected, strict=True):
            assert_matches(*pair, rtol, atol)
    elif expected is None:
        assert actual is None, "an optional should be empty"
    else:
        assert isinstance(actual, np.ndarray), f"{type(actual)} is no array"
        found, wanted = (f"{each.dtype}{list(each.shape)}" for each in (actual, expected))
        assert found == wanted, f"{found} should be {wanted}"
        if "float" in expected.dtype.name:
            rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
            np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def make_symbolic(graph):
    for value in graph.input:
        for size in value.type.tensor_type.shape.dim:
            size.Clear()


def make_constant(graph, inputs):
    """Turns all tensors but the first into initializers, as real models have them. Returns the remaining inputs."""
    stored = {tensor.name for tensor in graph.initializer}
    pairs = list(zip([value for value in graph.input if value.name not in stored], inputs, strict=True))
    fixed = {value.name: array for value, array in pairs[1:] if value.type.HasField("tensor_type")}
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in fixed.items())
    return {value.name: array for value, array in pairs if value.name not in fixed}


def run_case(folder, device, form):
    import camshaft.backend

    settings = folder / "data.json"
    tolerances = {"rtol": 1e-3, "atol": 1e-7} | (json.loads(settings.read_text()) if settings.exists() else {})
    model = onnx.load(folder / "model.onnx")
    data_sets = list(read_data_sets(folder, model.graph))
    if "symbolic" in form:
        make_symbolic(model.graph)
    if "constant" in form:
        data_sets = [(make_constant(model.graph, data_sets[0][0]), data_sets[0][1])]
    try:
        prepared = camshaft.backend.prepare(model, device, threads=1)
        prepared.engine = camshaft.load(prepared.engine.serialize(), threads=1)
        for inputs, expected in data_sets:
            assert_matches(prepared.run(inputs), expected, tolerances["rtol"], tolerances["atol"])
    except camshaft.Error as error:
        return Result(folder.name, "crashed" if error.kind == "internal" else "refused", str(error))
    except AssertionError as error:
        return Result(folder.name, "wrong", str(error))
    return Result(folder.name, "passed", fallbacks=prepared.engine.summary.fallbacks)


# ---- Running all ----


def serve(connection, device, form):
    while folder := connection.recv():
        signal.alarm(CASE_SECONDS)
        connection.send(run_case(folder, device, form))
        signal.alarm(0)


def run_cases(folders, device, jobs, form=()):
    """A result for each case. One that kills its process costs only itself."""
    context = multiprocessing.get_context("spawn")
    pending, running, results = list(reversed(folders)), {}, []

    def start_worker():
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(theirs, device, form), daemon=True)
        process.start()
        theirs.close()
        return ours, process

    def feed(connection, process):
        folder = pending.pop() if pending else None
        connection.send(folder)
        if folder:
            running[connection] = (process, folder)
        else:
            process.join()

    for _ in range(min(jobs, len(pending))):
        feed(*start_worker())
    while running:
        for connection in wait(list(running)):
            process, folder = running.pop(connection)
            try:
                results.append(connection.recv())
            except (EOFError, ConnectionError):
                process.join()
                results.append(Result(folder.name, "crashed", f"its process ended with {process.exitcode}"))
                connection, process = start_worker()
            feed(connection, process)
    return sorted(results, key=lambda result: result.name)


def expected_failures(release, device, form):
    """Patterns of names, each with the status that its cases have in this release, kind of device and form."""
    here = {device, release.rpartition(".")[0], "symbolic" if "symbolic" in form else "static"}
    if np.lib.NumpyVersion(ml_dtypes.__version__) >= "0.7.0":
        here.add("ml_dtypes>=0.7")
    patterns = {}
    for line in (HERE / "expected_failures.txt").read_text().splitlines():
        if fields := line.partition("#")[0].split():
            pattern, status, *places = fields
            if not places or any(set(place.split("/")) <= here for place in places):
                patterns[pattern] = status
    return patterns


def surprises(results, release, device, form=()):
    """A line for each case that fails without being listed, or is listed and does something else."""
    patterns = expected_failures(release, device.lower().partition(":")[0], form)
    lines = []
    for result in results:
        expected = next((status for pattern, status in patterns.items() if fnmatch(result.name, pattern)), "passed")
        if result.status != expected:
            detail = " ".join(result.detail.split())[:300] or f"it is listed as {expected}"
            lines.append(f"{result.status} {result.name}: {detail}")
    return lines


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", help="run only the cases whose names contain one of these")
    parser.add_argument("--onnx", metavar="RELEASE", help="take the tests from this release, not the installed one")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / f"camshaft-onnx-{os.getuid()}")
    parser.add_argument(
        "--form",
        action="append",
        default=[],
        choices=["symbolic", "constant"],
        help="first make the inputs' sizes unknown, or all inputs but the first initializers",
    )
    parser.add_argument("--fallbacks", action="store_true", help="list the steps that fell back")
    parser.add_argument("--write-node-cases", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write_node_cases:
        return write_node_cases(options.write_node_cases)

    folders = find_cases(options.onnx, options.cache)
    folders = [folder for folder in folders if any(fnmatch(folder.name, f"*{p}*") for p in options.patterns or [""])]
    results = run_cases(folders, options.device, options.jobs, options.form)
    release = options.onnx or onnx.__version__
    unexpected = surprises(results, release, options.device, options.form)
    listed = [f"fell back {each.name}: {'; '.join(each.fallbacks)}" for each in results if each.fallbacks]
    print(*(listed if options.fallbacks else []), *unexpected, sep="\n")
    counts = Counter(result.status for result in results)
    print(
        f"onnx {release} on {options.device}: {counts['passed']} of {len(results)} passed,",
        f"{counts['passed'] - len(listed)} of them with no fallback step;",
        ", ".join(f"{counts[status]} {status}" for status in ("refused", "wrong", "crashed")) + ";",
        f"{len(unexpected)} unexpected",
    )
    return 1 if unexpected or not results else 0


if __name__ == "__main__":
    sys.exit(main())
