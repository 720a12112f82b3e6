"""Whole models with their pretrained weights from Hugging Face. `make test-models` runs these."""

import functools
import subprocess
from pathlib import Path

import frit
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import on_frit
from torch.utils import _pytree as pytree

pytestmark = pytest.mark.models

GPT2 = "openai-community/gpt2"


@functools.cache
def load(name):
    if name == "resnet18":
        import timm

        return timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    import transformers

    if name == "bert":
        return transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased").eval()
    return transformers.AutoModelForCausalLM.from_pretrained(GPT2, use_cache=False).eval()


def calls(name):
    """Arguments at three sizes. BERT's have a mask that pads the last row."""
    if name == "resnet18":
        return [(torch.randn(batch, 3, side, side),) for batch, side in ((2, 224), (3, 160), (1, 224))]
    tokens = [torch.randint(1000, 20000, shape) for shape in ((2, 16), (3, 37), (1, 128))]
    if name == "gpt2":
        return [(each,) for each in tokens]
    masks = [torch.ones_like(each) for each in tokens]
    for mask in masks:
        mask[-1, -5:] = 0
    return list(zip(tokens, masks))


def assert_close(actual, expected):
    # A dozen layers of float32 sums in another order. Eager differs from float64 by about as much.
    torch.testing.assert_close(pytree.tree_leaves(actual), pytree.tree_leaves(expected), rtol=1e-4, atol=1e-4)


def through_dynamo(model, freeze):
    return torch.compile(model, backend="frit", fullgraph=True, options={"freeze": freeze})


@torch.no_grad()
@pytest.mark.parametrize("freeze", [False, True], ids=["live", "frozen"])
@pytest.mark.parametrize("route", [frit.compile, through_dynamo], ids=["direct", "dynamo"])
@pytest.mark.parametrize("name", ["resnet18", "bert", "gpt2"])
def test_models_match_eager(name, route, freeze):
    model = load(name)
    fast = route(model, freeze=freeze)
    for args in calls(name):
        with on_frit():
            assert_close(fast(*args), model(*args))


def test_gpt2_writes_the_same_text(monkeypatch):
    import transformers

    model, tokenizer = load("gpt2"), transformers.AutoTokenizer.from_pretrained(GPT2)
    prompt = tokenizer("The fastest way to add two arrays is", return_tensors="pt")

    def write():
        return tokenizer.decode(
            model.generate(**prompt, max_new_tokens=24, do_sample=False, use_cache=True)[0]
        )

    expected = write()
    monkeypatch.setattr(model, "forward", through_dynamo(model.forward, freeze=False))
    with on_frit():
        assert write() == expected


@torch.no_grad()
@pytest.mark.parametrize("name", ["resnet18", "bert"])
def test_exported_models_run_from_cpp(name, tmp_path):
    model, args = load(name), calls(name)[0]
    frit.export(model, calls(name)[0], tmp_path)
    files = [tmp_path / f"input{position}.npy" for position in range(len(args))]
    for file, tensor in zip(files, args):
        np.save(file, tensor.numpy())
    program = Path(frit._core.__file__).parents[2] / "bin/run_model"
    subprocess.run([program, tmp_path, tmp_path / "out.safetensors", *files], check=True)
    outputs = load_file(tmp_path / "out.safetensors")
    assert_close([outputs[f"output{position}"] for position in range(len(outputs))], model(*args))
