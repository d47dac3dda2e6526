"""Prints how alike some sentences are in meaning, by all-MiniLM-L6-v2 running in Camshaft."""

import argparse
import itertools
import sys
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer, Truncation

import camshaft

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # what the model is meant for
SENTENCES = [
    "A man is playing a guitar.",
    "Someone is making music.",
    "The engine would not start this morning.",
    "My car broke down today.",
]


def build_engine(path: Path) -> None:
    model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    start = time.perf_counter()
    camshaft.build(model, shapes={"input_ids": (1, 128)}).save(path)
    print(f"Built {path} in {time.perf_counter() - start:.1f} s")


def tokenize(sentences: list[str]) -> dict[str, NDArray[np.int64]]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.padding = Padding()
    tokenizer.truncation = Truncation(max_length=MAX_TOKENS)
    encodings = tokenizer.compile().encode_batch(sentences)
    return {
        "input_ids": np.array([encoding.ids for encoding in encodings], np.int64),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings], np.int64),
        "token_type_ids": np.array([encoding.type_ids for encoding in encodings], np.int64),
    }


def embed(engine: camshaft.Engine, sentences: list[str]) -> NDArray[np.float64]:
    """One unit vector for each sentence: the direction of its tokens' mean."""
    inputs = tokenize(sentences)
    tokens = engine.run(inputs)["last_hidden_state"]
    sums = (tokens * inputs["attention_mask"][:, :, None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES, help="two or more, each in quotes")
    parser.add_argument("--engine", type=Path, default=Path("minilm.engine"), help="where to save the engine")
    options = parser.parse_args()
    sentences = options.sentences
    if len(sentences) < 2:
        parser.error("give at least two sentences")

    build_engine(options.engine)
    engine = camshaft.load(options.engine)
    vectors = embed(engine, sentences)

    print(f"Cosine similarity, on {engine.summary.device}:")
    pairs = [(vectors[a] @ vectors[b], a, b) for a, b in itertools.combinations(range(len(sentences)), 2)]
    for similarity, a, b in sorted(pairs, reverse=True):
        print(f"{similarity:6.2f}  {sentences[a]} | {sentences[b]}")


if __name__ == "__main__":
    try:
        main()
    except (camshaft.Error, OSError) as error:
        sys.exit(f"error: {error}")
