"""Random models give the results that ONNX Runtime gives node by node.

The environment selects what runs:

    CAMSHAFT_RANDOM_COUNT       how many models (300)
    CAMSHAFT_RANDOM_SEED        the first model's seed (0)
    CAMSHAFT_RANDOM_DEVICE      "cpu" or "cuda" (cpu)
    CAMSHAFT_RANDOM_PRECISION   as for building (the model's own types)

CAMSHAFT_FORCE_TACTIC and CAMSHAFT_REWRITE_LIMIT apply as they do to any build.
"""

import os
from dataclasses import replace

import onnx
import pytest

import camshaft

from .check import find_fault, generate, shrink

COUNT = int(os.environ.get("CAMSHAFT_RANDOM_COUNT", 300))
FIRST_SEED = int(os.environ.get("CAMSHAFT_RANDOM_SEED", 0))
OPTIONS = {
    "device": os.environ.get("CAMSHAFT_RANDOM_DEVICE", "cpu"),
    "precision": os.environ.get("CAMSHAFT_RANDOM_PRECISION"),
}


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + COUNT))
def test_random_model(seed, tmp_path_factory):
    case = generate(seed)
    if find_fault(case, **OPTIONS) is None:
        return
    case = shrink(case, lambda smaller: find_fault(smaller, **OPTIONS))
    model, path = case.model(), tmp_path_factory.mktemp("random") / f"seed_{seed}.onnx"
    onnx.save(model, path)
    pytest.fail(f"{find_fault(case, **OPTIONS)}\n{case.listing()}\nsaved as {path}", pytrace=False)


def test_a_wrong_operator_is_found_and_isolated(monkeypatch):
    build = camshaft.build

    def build_with_wrong_tanh(data, **options):
        model = onnx.load_from_string(data)
        for node in model.graph.node:
            node.op_type = "Softsign" if node.op_type == "Tanh" else node.op_type
        return build(model.SerializeToString(), **options)

    def has_tanh_among_many(case):
        nodes = case.nodes()
        return len(nodes) > 10 and any(node.proto.op_type == "Tanh" for node in nodes)

    case = replace(next(filter(has_tanh_among_many, map(generate, range(1000)))), worlds=[0])
    monkeypatch.setattr(camshaft, "build", build_with_wrong_tanh)
    assert find_fault(case)
    assert [node.proto.op_type for node in shrink(case, find_fault).nodes()] == ["Tanh"]
