"""Races a large matrix product against a loop that does nothing but fused multiply-adds."""

import ctypes
import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial

import frit
import torch

from .timing import race

SIDE = 1024
SOURCE = """
#ifdef __AVX512F__
typedef float Vector __attribute__((vector_size(64)));
#else
typedef float Vector __attribute__((vector_size(32)));
#endif

extern "C" float multiplyAdd(long products, float factor) {
  float total = 0;
#pragma omp parallel reduction(+ : total)
  {
    Vector sums[12];
    for (int k = 0; k < 12; ++k) sums[k] = Vector{} + float(k);
#pragma omp for
    for (long step = 0; step < products / long(sizeof(sums) / sizeof(float)); ++step) {
      for (Vector& sum : sums) sum = sum * factor + factor;
    }
    for (Vector& sum : sums) total += sum[0];
  }
  return total;
}
"""


def flops() -> dict[str, dict[str, float]]:
    """Float32 operations per second, of Frit's and eager's product and of the bare loop."""
    with tempfile.TemporaryDirectory() as folder:
        target = os.environ.get("FRIT_CXXFLAGS", "-march=native").split()
        command = [
            "g++",
            "-O3",
            *target,
            "-fopenmp",
            "-shared",
            "-fPIC",
            "-xc++",
            "-",
            "-o",
            f"{folder}/peak.so",
        ]
        subprocess.run(command, input=SOURCE, text=True, check=True)
        loop = ctypes.CDLL(f"{folder}/peak.so").multiplyAdd
    bare = partial(loop, ctypes.c_long(SIDE**3), ctypes.c_float(0.5))

    def rates(
        own: Callable[..., torch.Tensor], eager: Callable[..., torch.Tensor], *inputs: torch.Tensor
    ) -> dict[str, float]:
        result = eager(*inputs)
        torch.testing.assert_close(own(*inputs), result, rtol=1e-4, atol=1e-3)
        seconds = race({"frit": partial(own, *inputs), "eager": partial(eager, *inputs), "peak": bare})
        products = result.numel() * inputs[0].shape[1]
        return {side: 2 * (SIDE**3 if side == "peak" else products) / time for side, time in seconds.items()}

    layer = torch.nn.Linear(768, 3072, bias=False)
    return {
        f"a product of side {SIDE}": rates(frit.compile(torch.mm), torch.mm, *torch.randn(2, SIDE, SIDE)),
        "128 by 768 by 3,072, bound": rates(frit.compile(layer, freeze=True), layer, torch.randn(128, 768)),
    }
