"""GPT-2 small with seeded weights and a key-value cache, and its export to ONNX."""

import os
import warnings
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel

from bench.networks import vary_norms_and_biases


class Decoder(torch.nn.Module):
    """Joins the layers itself, since the classes in which transformers keeps a cache change with every release."""

    def __init__(self) -> None:
        super().__init__()
        self.model = GPT2LMHeadModel(GPT2Config())

    def forward(self, input_ids: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        body, heads = self.model.transformer, self.model.config.n_head
        batch, length = input_ids.shape
        keys = torch.arange(past[0].shape[2] + length)
        positions = keys[past[0].shape[2] :]
        mask = torch.where(keys <= positions[:, None], 0.0, -torch.inf)
        hidden = body.wte(input_ids) + body.wpe(positions)
        present = []
        for block, past_key, past_value in zip(body.h, past[::2], past[1::2], strict=True):
            parts = block.attn.c_attn(block.ln_1(hidden)).split(block.attn.split_size, 2)
            query, key, value = (part.view(batch, length, heads, block.attn.head_dim).transpose(1, 2) for part in parts)
            present += [torch.cat([past_key, key], 2), torch.cat([past_value, value], 2)]
            mixed = torch.nn.functional.scaled_dot_product_attention(query, present[-2], present[-1], mask)
            hidden = hidden + block.attn.c_proj(mixed.transpose(1, 2).flatten(2))
            hidden = hidden + block.mlp(block.ln_2(hidden))
        return self.model.lm_head(body.ln_f(hidden)), *present


@torch.no_grad()
def export(path: Path) -> None:
    """Writes an ONNX model that names its cache as Optimum's exports do."""
    torch.manual_seed(0)
    network = Decoder().eval()
    vary_norms_and_biases(network)
    config = network.model.config
    caches = [f"{layer}.{kind}" for layer in range(config.n_layer) for kind in ("key", "value")]
    past = {f"past_key_values.{name}": torch.zeros(2, config.n_head, 3, 64) for name in caches}
    present = [f"present.{name}" for name in caches]
    axes = {name: {0: "batch", 1: "length"} for name in ("input_ids", "logits")}
    axes |= {name: {0: "batch", 2: "past"} for name in past} | {name: {0: "batch", 2: "total"} for name in present}

    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.tmp")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (torch.ones(2, 4, dtype=torch.int64), *past.values()),
            str(partial),
            input_names=["input_ids", *past],
            output_names=["logits", *present],
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
    partial.replace(path)
