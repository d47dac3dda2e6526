"""Checks real models against ONNX Runtime at several shapes, and prints the error, the time and what fell back."""

import argparse
import os
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

import numpy as np

from bench.compare import CPU_PAUSE_SECONDS, QUANTIZED_ERROR_FACTOR, TOLERANCES, relative_error
from bench.models import Arrays
from bench.quantize import cut_into_layers
from bench.real_models import Job, Outputs, RealModel, Run, catalogue
from bench.runners import start_onnxruntime

if TYPE_CHECKING:
    import camshaft


def find_files(model: RealModel, cache: Path) -> list[Path]:
    folder = cache / model.folder
    if not folder.exists():
        unfinished = folder.with_suffix(".partial")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        model.make(unfinished)
        unfinished.rename(folder)
    return [folder / name for name in model.files]


def open_onnxruntime(path: Path | bytes, threads: int) -> Run:
    session = start_onnxruntime(path, {}, threads)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def error_of(outputs: Outputs, expected: Outputs) -> float:
    """Integers, such as tokens, have to be equal."""
    same = all(np.array_equal(a, b) for a, b in zip(outputs, expected, strict=True) if b.dtype.kind != "f")
    return relative_error(outputs, expected) if same else np.inf


def seconds_of(job: Job, runs: list[Run], clock: Callable[[], float]) -> float:
    time.sleep(CPU_PAUSE_SECONDS)
    times: list[float] = []
    while len(times) < 2 or sum(times) < 0.3:
        start = clock()
        job(*runs)
        times.append(clock() - start)
    return median(times[1:])


def reference_share(job: Job, engines: list["camshaft.Engine"]) -> float:
    """The part of a job's time that goes to the reference evaluator. A branch or loop that uses it counts in full."""
    seconds = {False: 0.0, True: 0.0}

    def profile(engine: "camshaft.Engine", inputs: Arrays) -> Arrays:
        context = engine.create_context()
        for name, array in inputs.items():
            context.set_input(name, array)
        context.run()
        falls_back = False
        for step in reversed(context.profile().steps):  # A body follows its step.
            falls_back |= step.tactic == "reference"
            if step.depth == 0:
                seconds[falls_back] += step.seconds
                falls_back = False
        return engine.run(inputs)

    job(*(partial(profile, engine) for engine in engines))
    return seconds[True] / sum(seconds.values())


def check_quantized(model: RealModel, path: Path, ours: Run, theirs: Run, settings: dict[str, Any]) -> bool:
    """Rounding activations turns the smallest difference into a whole step, and each such step causes more, so no two
    runtimes agree on the result. Instead each layer must agree given the same inputs, and over all of the jobs the
    result must be as close to the unquantised model's as ONNX Runtime's is."""
    import camshaft

    exposed, cut, names = cut_into_layers(path)
    peer, layers = open_onnxruntime(exposed, settings["threads"]), camshaft.build(cut, **settings)
    exact = open_onnxruntime(path.with_name(str(model.unquantized)), settings["threads"])
    layer_errors = []

    def compare_layers(inputs: Arrays) -> Arrays:
        expected = peer(inputs)
        found = layers.run(inputs | {f"given {name}": expected[name] for name in names})
        layer_errors.append(error_of([found[name] for name in expected], list(expected.values())))
        return expected

    for job in model.jobs.values():
        job(compare_layers)
    wanted, *results = (
        [np.concatenate([output.ravel() for job in model.jobs.values() for output in job(run)])]
        for run in (exact, ours, theirs)
    )
    our_error, their_error = (error_of(result, wanted) for result in results)
    correct = (
        max(layer_errors) <= TOLERANCES[settings["precision"] or "fp32"]
        and our_error <= QUANTIZED_ERROR_FACTOR * their_error
    )
    print(f"  layer by layer        error {max(layer_errors):.1e}")
    print(f"  from the fp32 model   {our_error:.3f}, and ONNX Runtime {their_error:.3f}{'' if correct else '   WRONG'}")
    return correct


def check(name: str, model: RealModel, options: argparse.Namespace) -> bool:
    import camshaft

    paths = find_files(model, options.cache)
    peers = [open_onnxruntime(path, options.threads) for path in paths]
    timed = next(iter(model.jobs.values()))

    # Each engine is tuned for the first and the last shapes that the timed job gives it.
    seen: list[list[dict[str, tuple[int, ...]]]] = [[] for _ in paths]

    def watch(index: int, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        seen[index][1:] = [{key: value.shape for key, value in inputs.items()}]
        return peers[index](inputs)

    timed(*(partial(watch, index) for index in range(len(paths))))
    start = time.perf_counter()
    settings = {"device": options.device, "precision": options.precision, "threads": options.threads}
    engines = [camshaft.build(path, shapes=shapes, **settings) for path, shapes in zip(paths, seen, strict=True)]
    print(f"{name}: built in {time.perf_counter() - start:.1f} s", flush=True)
    ours: list[Run] = [engine.run for engine in engines]

    correct = not model.unquantized or check_quantized(model, paths[0], ours[0], peers[0], settings)
    for label, job in {} if model.unquantized else model.jobs.items():
        error = error_of(job(*ours), job(*peers))
        within = error <= max(TOLERANCES[options.precision or "fp32"], model.tolerance)
        correct &= within
        print(f"  {label:22}error {error:.1e}{'' if within else '   WRONG'}", flush=True)
    if options.rounds:
        # One thread's own time leaves out what other programs take of its core.
        clock = time.thread_time if options.threads == 1 and options.device == "cpu" else time.perf_counter
        turns = [(seconds_of(timed, ours, clock), seconds_of(timed, peers, clock)) for _ in range(options.rounds)]
        our_ms, their_ms = (median(times) * 1e3 for times in zip(*turns, strict=True))
        ratio = median(a / b for a, b in turns)
        print(f"  time                  {our_ms:.2f} ms, {ratio:.2f} times ONNX Runtime's {their_ms:.2f} ms")
    fallbacks = [step for engine in engines for step in engine.summary.fallbacks]
    steps = sum(engine.summary.steps for engine in engines)
    share = f", {reference_share(timed, engines):.1%} of the time" if fallbacks else ""
    print(f"  fallbacks             {len(fallbacks)} of {steps} steps{share}", *fallbacks[:5], sep="\n    ", flush=True)
    return correct


def main() -> int:
    models = catalogue()
    parser = argparse.ArgumentParser("python -m bench.real", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=list(models), default=list(models), metavar="NAME", help=" ".join(models))
    add("--device", default="cpu", help="Camshaft's device; ONNX Runtime stays on the CPU")
    add("--precision", choices=list(TOLERANCES), help="default: the model's own types")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: one for each core")
    add("--rounds", type=int, default=5, help="timed turns that each runtime gets (default: 5)")
    add("--cache", type=Path, default=Path(__file__).parents[1] / "build-models/real", help="where the models are kept")
    add("--make-only", action="store_true", help="fetch and export the models, and run nothing")
    options = parser.parse_args()
    if options.make_only:
        for name in options.models:
            print(*find_files(models[name], options.cache), sep="\n", flush=True)
        return 0
    results = [check(name, models[name], options) for name in options.models]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
