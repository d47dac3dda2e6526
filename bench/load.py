"""Times loading a model and running it once on the CPU, in a new process each time, beside ONNX Runtime."""

import argparse
import importlib
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from bench.models import Arrays, generate_inputs
from bench.runners import start_onnxruntime


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def build_engine(model: Path, engine: Path, threads: int) -> Arrays:
    """Returns inputs for it."""
    import camshaft

    camshaft.build(model, device="cpu", threads=threads).save(engine)
    return generate_inputs(model, 1, 128)[0]


def load_and_run(name: str, path: Path, inputs: Arrays, threads: int) -> tuple[float, float]:
    """The seconds, without those of importing the library, and the process's peak memory in MiB."""
    library = importlib.import_module(name)
    start = time.perf_counter()
    if name == "camshaft":
        loaded = library.load(path, threads=threads)
        loaded.run(inputs)
    else:
        loaded = start_onnxruntime(path, {}, threads)
        loaded.run(None, inputs)
    seconds = time.perf_counter() - start
    # Unlike getrusage's, this peak does not start from the parent's.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return seconds, int(peak) / 1024


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.load", description=__doc__)
    add = parser.add_argument
    add("model", type=Path)
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: one for each core")
    add("--rounds", type=int, default=11, help="turns that each gets (default: 11)")
    add("--pause", type=float, default=0, help="seconds for which the machine is idle before each turn (default: 0)")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        files = {"camshaft": Path(folder) / "model.engine", "onnxruntime": options.model}
        inputs = in_new_process(build_engine, options.model, files["camshaft"], options.threads)
        times: dict[str, list[float]] = {name: [] for name in files}
        peaks = dict.fromkeys(files, 0.0)
        for _ in range(options.rounds):
            for name, path in files.items():
                time.sleep(options.pause)
                seconds, peak = in_new_process(load_and_run, name, path, inputs, options.threads)
                times[name].append(seconds)
                peaks[name] = max(peaks[name], peak)

    for name, each in times.items():
        print(f"{name:13}{median(each):.2f} s ({min(each):.2f} to {max(each):.2f}), {peaks[name]:.0f} MiB at the peak")
    ratios = [ours / theirs for ours, theirs in zip(*times.values(), strict=True)]
    print(f"Camshaft takes {median(ratios):.2f} of the time ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
