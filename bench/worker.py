"""A runner in a process of its own, so that no library's threads or memory disturb another's."""

import contextlib
import multiprocessing
import os
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any

from numpy.typing import NDArray

from bench.runners import PREPARE, Case, Runner

_runner: Runner  # the one that this process holds


def _prepare(name: str, case: Case) -> tuple[list[NDArray[Any]], float]:
    global _runner
    start = time.perf_counter()
    _runner = PREPARE[name](case)
    return _runner.outputs, time.perf_counter() - start


def _measure(seconds: float) -> list[float]:
    _runner.time_run()  # wakes the threads and fills the caches
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        times.append(_runner.time_run())
    return times


class Worker:
    """Starts to prepare at once, in the background."""

    def __init__(self, name: str, case: Case) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.prepared = self._process.submit(_prepare, name, case)  # the outputs, and the seconds that it took

    def measure(self, seconds: float) -> list[float]:
        """The times of as many runs as fit in `seconds`."""
        return self._process.submit(_measure, seconds).result()

    def close(self) -> None:
        # A library's own tidying up can take seconds, and there is nothing to save.
        with contextlib.suppress(BrokenExecutor):
            self._process.submit(os._exit, 0)
        self._process.shutdown()
