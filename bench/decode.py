"""Times GPT-2 small decoding one token after another, with its key-value cache as tied state, beside CPU peers."""

import argparse
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bench.compare import CPU_PAUSE_SECONDS, TOLERANCES
from bench.models import Arrays
from bench.runners import compile_openvino, start_onnxruntime

if TYPE_CHECKING:
    import camshaft

# Feeds the model new tokens, and returns the logits. Given a cache among the inputs, it starts again from that.
Decoder = Callable[[Arrays], NDArray[Any]]
PAST, PRESENT = "past_key_values.", "present."


def token_inputs(names: Sequence[str], tokens: Sequence[int], cached: int) -> Arrays:
    """The inputs other than the cache, for an export of either kind."""
    inputs: Arrays = {"input_ids": np.array([tokens])}
    if "attention_mask" in names:
        inputs["attention_mask"] = np.ones((1, cached + len(tokens)), np.int64)
    if "position_ids" in names:
        inputs["position_ids"] = np.arange(cached, cached + len(tokens))[None]
    return inputs


def tied_decoder(context: "camshaft.Context", cache: Sequence[str]) -> Decoder:
    for name in cache:
        context.tie(name.replace(PAST, PRESENT), name)

    def decode(inputs: Arrays) -> NDArray[Any]:
        for name, array in inputs.items():
            context.set_input(name, array)
        context.run()
        logits: NDArray[Any] = context.output("logits")
        return logits

    return decode


def feeding_back(run: Callable[[Arrays], Arrays]) -> Decoder:
    """Passes each run's cache on to the next, without a copy."""
    cache: Arrays = {}

    def decode(inputs: Arrays) -> NDArray[Any]:
        outputs = run(cache | inputs)
        logits = outputs.pop("logits")
        cache.update({name.replace(PRESENT, PAST): array for name, array in outputs.items()})
        return logits

    return decode


def openvino_decoder(path: Path, cache: Sequence[str], precision: str, threads: int) -> Decoder:
    request = compile_openvino(path, {}, precision, threads)
    # Two requests take turns, so that each reads the other's outputs where they lie.
    requests = [request, request.get_compiled_model().create_infer_request()]

    def decode(inputs: Arrays) -> NDArray[Any]:
        requests.reverse()
        for name in cache:
            if name not in inputs:
                requests[0].set_tensor(name, requests[1].get_tensor(name.replace(PAST, PRESENT)))
        logits: NDArray[Any] = requests[0].infer(inputs, share_outputs=True)["logits"].copy()
        return logits

    return decode


def continue_text(
    decoder: Decoder, names: Sequence[str], prompt: Arrays, count: int, forced: Sequence[int] = ()
) -> tuple[NDArray[Any], float]:
    """Decodes greedily, or else the `forced` tokens. Returns each step's logits, and the median seconds a token."""
    cached = prompt["input_ids"].shape[1]
    logits, seconds = [decoder(prompt)[0, -1].copy()], []
    for step in range(count):
        start = time.perf_counter()
        token = int(logits[-1].argmax())
        logits.append(decoder(token_inputs(names, [forced[step] if forced else token], cached + step))[0, -1])
        seconds.append(time.perf_counter() - start)
    return np.stack(logits), median(seconds)


def print_profile(context: "camshaft.Context", inputs: Arrays) -> None:
    for name, array in inputs.items():
        context.set_input(name, array)
    counts: Counter[str] = Counter()
    seconds: dict[str, float] = {}
    for step in context.profile().steps:
        label = f"{step.kind} {list(step.outputs[0].shape)} {step.outputs[0].dtype} ({step.tactic})"
        counts[label] += 1
        seconds[label] = seconds.get(label, 0) + step.seconds
    for label, count in counts.items():
        print(f"  {count:3} x {seconds[label] / count * 1e6:8.1f} us  {label}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.decode", description=__doc__)
    add = parser.add_argument
    add("--model", type=Path, help="an export by Optimum of a decoder with a cache, in place of the seeded GPT-2")
    add("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    add("--precision", choices=list(TOLERANCES), help="default: fp32 on the CPU, fp16 on a GPU")
    add("--cached", type=int, default=512, help="the cache's length halfway through (default: 512)")
    add("--tokens", type=int, default=32, help="tokens decoded in a round (default: 32)")
    add("--rounds", type=int, default=3, help="turns that each runner gets (default: 3)")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: one for each core")
    add("--profile", action="store_true", help="also list the steps of one token")
    add("--cache", type=Path, default=Path(__file__).parents[1] / "build-models", help="where the model is kept")
    options = parser.parse_args()
    if min(options.tokens, options.rounds, options.threads, options.cached - options.tokens // 2) < 1:
        parser.error("tokens, rounds and threads must be positive, and --cached more than half of --tokens")
    options.precision = options.precision or ("fp32" if options.device == "cpu" else "fp16")
    return options


def main() -> int:
    options = parse_options()
    path = options.model or options.cache / "gpt2.onnx"
    if not options.model and not path.exists():
        from bench import gpt2

        gpt2.export(path)
    import camshaft

    session = start_onnxruntime(path, {}, options.threads)
    names = [info.name for info in session.get_inputs()]
    output_names = [info.name for info in session.get_outputs()]
    cache = {info.name: info.shape for info in session.get_inputs() if info.name.startswith(PAST)}
    tokens = np.random.default_rng(0).integers(0, 100, options.cached - options.tokens // 2).tolist()
    prompt = token_inputs(names, tokens, 0)
    prompt |= {name: np.zeros((1, shape[1], 0, shape[3]), np.float32) for name, shape in cache.items()}

    shapes = {name: array.shape for name, array in token_inputs(names, [0], options.cached).items()}
    shapes |= {name: (1, shape[1], options.cached, shape[3]) for name, shape in cache.items()}
    engine = camshaft.build(
        path, device=options.device, precision=options.precision, shapes=shapes, threads=options.threads
    )
    context = engine.create_context()
    decoders = {
        "camshaft": tied_decoder(context, list(cache)),
        "onnxruntime": feeding_back(lambda inputs: dict(zip(output_names, session.run(None, inputs), strict=True))),
    }
    if options.device == "cpu":
        try:
            decoders["openvino"] = openvino_decoder(path, list(cache), options.precision, options.threads)
        except ImportError:
            print("OpenVINO is not installed, so it is left out")

    # Everyone decodes ONNX Runtime's tokens, so that a near tie cannot send them different ways.
    run = partial(continue_text, names=names, prompt=prompt, count=options.tokens)
    expected, _ = run(decoders["onnxruntime"])
    times: dict[str, list[float]] = {name: [] for name in decoders}
    errors: dict[str, float] = dict.fromkeys(decoders, 0.0)
    for _ in range(options.rounds):
        for name, decoder in decoders.items():
            time.sleep(CPU_PAUSE_SECONDS)
            logits, seconds = run(decoder, forced=expected.argmax(1).tolist())
            times[name].append(seconds)
            by_token = np.linalg.norm(logits - expected, axis=1) / np.linalg.norm(expected, axis=1)
            errors[name] = float(np.max(by_token, initial=errors[name]))

    print(f"{engine.summary.device}, {engine.summary.precision}, about {options.cached} cached tokens")
    for name, rounds in times.items():
        ratio = median(theirs / ours for theirs, ours in zip(rounds, times["camshaft"], strict=True))
        line = f"  {name:14}{median(rounds) * 1e3:8.3f} ms a token   error {errors[name]:.1e}"
        print(line if name == "camshaft" else f"{line}   Camshaft is {ratio:.2f} times as fast")
    if options.profile:
        print_profile(context, token_inputs(names, [0], len(tokens) + options.tokens))
    if errors["camshaft"] <= TOLERANCES[options.precision]:
        return 0
    print(f"WRONG: Camshaft's error is above {TOLERANCES[options.precision]:.1e}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
