"""Races whole models on the CPU for several numbers of threads, and prints each row as it comes."""

import argparse
import os
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path

import torch

from . import engines
from .networks import TUNED
from .report import number


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.scaling", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the exported models are kept")
    parser.add_argument("--only", nargs="+", choices=list(TUNED), default=list(TUNED), metavar="MODEL")
    parser.add_argument("--threads", nargs="*", default=["1", "4", "16"], help="none: only export the models")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    sides = [side for side in engines.TITLES if find_spec(side)]
    files = {side: "export" if side == "frit" else "model.onnx" for side in sides}
    print("| Milliseconds | Threads |", *(f"{engines.TITLES[side]} |" for side in sides))
    print("|---" * (2 + len(sides)) + "|")
    failed = []
    for name in options.only:
        try:
            engines.save(TUNED[name], options.folder / name)
            for threads in options.threads:
                os.environ["OMP_NUM_THREADS"] = threads
                results = engines.race(options.folder / name, files)
                if not results["frit"].error <= engines.MAX_RELATIVE_ERROR:
                    raise ValueError(f"Frit's relative error is {results['frit'].error}")
                times = (f"{number(results[side].seconds * 1e3)} |" for side in sides)
                print(f"| {name} | {threads} |", *times, flush=True)
        except Exception:  # the other models are still worth their time
            traceback.print_exc()
            failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


main()
