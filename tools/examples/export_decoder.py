"""Exports a language model of Hugging Face for generate.cpp: `export_decoder.py MODEL FOLDER`.

The graph takes tokens, their positions, and the keys and values of each layer, which it updates in place. It
returns the logits of the last token. `cache.npy` says how many of those tensors there are, and their sizes.
"""

import sys
from pathlib import Path
from typing import Any

import frit
import numpy as np
import torch
import transformers


class GivenCache(transformers.Cache):
    """Writes into tensors that the caller owns."""

    def __init__(self, tensors: tuple[torch.Tensor, ...], positions: torch.Tensor) -> None:
        super().__init__(layers=[])
        self.tensors, self.positions = tensors, positions

    def update(self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any, **__: Any) -> Any:
        return (
            self.tensors[2 * layer].index_copy_(2, self.positions, keys),
            self.tensors[2 * layer + 1].index_copy_(2, self.positions, values),
        )


class Decoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor, positions: torch.Tensor, *cache: torch.Tensor) -> torch.Tensor:
        is_seen = torch.arange(cache[0].shape[2]) <= positions[:, None]
        hidden = self.model.base_model(
            tokens[None],
            position_ids=positions[None],
            attention_mask=is_seen[None, None],
            past_key_values=GivenCache(cache, positions),
        )[0]
        return self.model.get_output_embeddings()(hidden[0, -1])


def export(model: Any, folder: Path) -> None:
    with torch.no_grad():
        layers = model(torch.zeros(1, 1, dtype=torch.int64)).past_key_values.layers
        _, heads, _, width = layers[0].keys.shape
        cache = [torch.zeros(1, heads, 37, width) for _ in range(2 * len(layers))]
        frit.export(Decoder(model).eval(), [torch.arange(5), torch.arange(5), *cache], folder)
    np.save(folder / "cache.npy", np.array([len(cache), heads, width], np.int64))


if __name__ == "__main__":
    export(
        transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32), Path(sys.argv[2])
    )
