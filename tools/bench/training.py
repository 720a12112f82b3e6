"""Races a training step: the forward and backward passes. The optimiser would be the same on all sides."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

from .kernels import Row
from .timing import Contender, race


def resnet18() -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    import timm

    return timm.create_model("resnet18"), torch.randn(8, 3, 128, 128), torch.randint(1000, (8,))


def small_gpt() -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    import transformers

    from .networks import FirstResult

    config = transformers.GPT2Config(
        vocab_size=4096,
        n_positions=128,
        n_embd=256,
        n_layer=4,
        n_head=4,
        use_cache=False,
        bos_token_id=0,
        eos_token_id=0,
    )
    config.attn_pdrop = config.embd_pdrop = config.resid_pdrop = 0
    tokens = torch.randint(4096, (8, 128))
    return FirstResult(transformers.GPT2LMHeadModel(config)), tokens, tokens.roll(-1, 1).flatten()


STEPS = {"training resnet18": resnet18, "training a small gpt": small_gpt}


def race_step(name: str, device: str) -> Row:
    torch.manual_seed(0)
    model, x, target = (each.to(device) for each in STEPS[name]())
    torch.compiler.reset()

    def loss() -> torch.Tensor:
        return F.cross_entropy(model(x).flatten(0, -2), target)

    def step(forward: Callable[[], torch.Tensor]) -> torch.Tensor:
        with torch.enable_grad():
            return torch.autograd.grad(forward(), list(model.parameters()))[-1]

    forwards = {"frit": torch.compile(loss, backend="frit"), "eager": loss, "inductor": torch.compile(loss)}
    contenders: dict[str, Contender] = {side: partial(step, forward) for side, forward in forwards.items()}
    results = {side: call() for side, call in contenders.items()}
    torch.testing.assert_close(results["frit"], results["eager"], rtol=1e-4, atol=1e-4)
    return Row(name, race(contenders), {})
