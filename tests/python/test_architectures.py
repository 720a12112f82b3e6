"""Tiny models of well-known architectures, each exported once from a batch of 1 and run at other sizes."""

import frit
import pytest
import torch
from support import on_frit, run_exported
from torch.utils import _pytree as pytree

pytestmark = pytest.mark.models

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
WORDS = {"vocab_size": 99, "use_cache": False}


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, length // 2 + 1 :] = 0
    return {"input_ids": torch.randint(3, 99, (batch, length)), "attention_mask": mask}


def translation(batch, length):
    return {**text(batch, length), "decoder_input_ids": torch.randint(99, (batch, length // 2 + 1))}


def images(side):
    return lambda batch, length: {
        "pixel_values": torch.randn(batch, 3, side or 24 + length, side or 40 - length)
    }


ARCHITECTURES = {
    "bert": (SMALL | WORDS, text),
    "roberta": (SMALL | WORDS, text),
    "gpt2": ({"n_embd": 32, "n_layer": 2, "n_head": 4} | WORDS, text),
    "llama": (SMALL | WORDS | {"num_key_value_heads": 2}, text),
    "mixtral": (SMALL | WORDS | {"num_key_value_heads": 2, "num_local_experts": 4}, text),
    "t5": ({"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4} | WORDS, translation),
    "whisper": (
        {
            "d_model": 48,
            "encoder_layers": 2,
            "decoder_layers": 1,
            "max_source_positions": 20,
            "encoder_ffn_dim": 48,
        },
        lambda batch, length: {"input_features": torch.randn(batch, 80, 40)},
    ),
    "vit": (SMALL | {"image_size": 32, "patch_size": 8}, images(32)),
    "resnet": ({"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}, images(None)),
}


def build(name):
    import transformers

    settings, make = ARCHITECTURES[name]
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **settings)).eval()
    return model.encoder if name == "whisper" else model, make


@torch.no_grad()
def test_a_mixture_of_experts_leaves_nothing_to_eager():
    model, make = build("mixtral")
    inputs = make(2, 8)
    with on_frit():
        actual = torch.compile(model, backend="frit", fullgraph=True)(**inputs)[0]
    torch.testing.assert_close(actual, model(**inputs)[0], rtol=1e-4, atol=1e-4)


@torch.no_grad()
@pytest.mark.filterwarnings("error:the export takes only")
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_one_export_serves_every_size(name, tmp_path):
    model, make = build(name)
    frit.export(model, [], tmp_path, kwargs=make(1, 8))
    for size in ((3, 13), (2, 5), (1, 21), (4, 1)):
        inputs = make(*size)
        expected = pytree.tree_leaves(model(**inputs))
        torch.testing.assert_close(run_exported(tmp_path, *inputs.values()), expected, rtol=1e-4, atol=1e-4)
