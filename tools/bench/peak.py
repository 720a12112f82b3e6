"""Races a large matrix product against a loop that does nothing but fused multiply-adds."""

import ctypes
import os
import subprocess
import tempfile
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


def flops() -> dict[str, float]:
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
    a, b = torch.randn(SIDE, SIDE), torch.randn(SIDE, SIDE)
    product = frit.compile(torch.mm)
    torch.testing.assert_close(product(a, b), a @ b, rtol=1e-4, atol=1e-3)
    bare = partial(loop, ctypes.c_long(SIDE**3), ctypes.c_float(0.5))
    seconds = race({"frit": partial(product, a, b), "eager": partial(torch.mm, a, b), "peak": bare})
    return {side: 2 * SIDE**3 / time for side, time in seconds.items()}
