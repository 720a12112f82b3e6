"""Checks Frit against eager PyTorch on PyTorch's own samples for each op, the OpInfo database.

A case is one sample of one op in one dtype, with contiguous or with strided inputs. Cases run in batches
through frit.compile, which never falls back, so a kernel of Frit's writes every result. This is a program of
its own because importing the database changes PyTorch's global settings.
"""

import argparse
import copy
import itertools
import os
import random
import re
import sys
import warnings
from collections import Counter
from dataclasses import dataclass

import frit
import torch
from frit._ops import _DTYPE_CODES, KNOWN
from support import count
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo import core
from torch.utils import _pytree as pytree

BATCH = 96

# Entries whose names differ from those of the ops that they call.
OTHER_NAMES = {
    *"T __getitem__ __radd__ __rand__ __rdiv__ __rmatmul__ __rmod__ __rmul__ __ror__ __rpow__".split(),
    *"__rsub__ __rxor__ bfloat16 bool byte char double float half int long short linalg.vector_norm".split(),
    *(f"nn.functional.{name}" for name in "cross_entropy logsigmoid interpolate softsign".split()),
    "torch.ops.aten._safe_softmax.default",
}

EXCLUDED_ENTRIES = {
    "item": "the result is a Python number",
    "as_strided.partial_views": "it reads storage outside its input",
    r".*\.(unfold|interpolate\.(nearest-exact|linear|bicubic|trilinear|(inter-)?area))": "Frit lacks the op",
    "bmm.triton_optimized|.*silu.complex": "it is for Triton or for complex numbers",
}

# Eager's own rounding can exceed the tolerance in these: it rounds halves midway, or long sums cancel.
INEXACT_IN_EAGER = (
    "add|sub|rsub|.*_norm(_legit)?|log_softmax.*|.*(conv|attention|matmul|linear|_loss|cross_entropy).*"
)


@dataclass
class Case:
    entry: object
    dtype: torch.dtype
    sample: object
    label: str

    def __post_init__(self):
        arguments = (self.sample.input, self.sample.args, self.sample.kwargs)
        self.leaves, self.structure = pytree.tree_flatten(arguments)
        self.tensors = [leaf for leaf in self.leaves if torch.is_tensor(leaf)]
        self.expected = self.call(copy.deepcopy(self.tensors))

    def call(self, tensors):
        tensors = iter(tensors)
        leaves = [next(tensors) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        first, args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        if self.entry.name.startswith("as_strided"):  # only a tensor made in the graph can take an offset
            first = first.clone()
        # A clone, so that a kernel writes even a result that is the input itself.
        return [result.clone() for result in pytree.tree_leaves(self.entry.op(first, *args, **kwargs))]

    def check(self, actual):
        """Returns what the results were found to match. The tolerance is always PyTorch's default."""
        if "empty" in self.entry.name:
            assert [(t.shape, t.dtype) for t in actual] == [(t.shape, t.dtype) for t in self.expected]
            return "eager"
        try:
            torch.testing.assert_close(actual, self.expected, equal_nan=True)
            return "eager"
        except AssertionError:
            if not re.fullmatch(INEXACT_IN_EAGER, self.entry.full_name):
                raise
        exact = self.call([t.double() if t.is_floating_point() else t.clone() for t in self.tensors])
        rounded = [wide.to(eager.dtype) for wide, eager in zip(exact, self.expected, strict=True)]
        torch.testing.assert_close(actual, rounded, equal_nan=True)
        return "eager in float64"


def is_listed(entry):
    name = entry.name.removeprefix("nn.functional.").removeprefix("torch.ops.aten.")
    return f"aten::{name}" in KNOWN or entry.name in OTHER_NAMES


def exclusion(entry, sample):
    name, args, kwargs = entry.name.removeprefix("nn.functional."), sample.args, sample.kwargs
    if kwargs.get("dropout_p") or (
        name == "dropout" and kwargs.get("training", True) and kwargs.get("p") != 0
    ):
        return "dropout is random"
    if kwargs.get("reduce") == "multiply":
        return "Frit refuses scatter with reduce=multiply"
    if kwargs.get("mode") == "bilinear" and sample.input.dtype == torch.uint8:
        return "Frit refuses bilinear resizing of uint8"
    if name == "narrow" and torch.is_tensor(args[1]):
        return "the start of narrow is a tensor's data"
    if name == "embedding" and kwargs.get("max_norm") is not None:
        return "embedding with max_norm rewrites its table"
    if name in ("__getitem__", "index_put") and any(
        torch.is_tensor(leaf) and leaf.dtype == torch.bool for leaf in pytree.tree_leaves(args[0])
    ):
        return "a mask as an index gives a shape that depends on data"
    return None


def samples_of(entry, dtype, extremes):
    if not extremes:  # entry.sample_inputs gives the same, but walks the call stack for each sample
        return entry.sample_inputs_func(entry, "cpu", dtype, False)
    arity = "unary" if isinstance(entry, core.UnaryUfuncInfo) else "binary"
    kinds = ["small"] * (dtype != torch.bool) + ["large"] * (dtype.itemsize > 1)
    makers = [
        getattr(core, f"generate_elementwise_{arity}_{kind}_value_tensors")
        for kind in kinds + ["extremal"] * dtype.is_floating_point
    ]
    return [sample for make in makers for sample in make(entry, device="cpu", dtype=dtype)]


def cases_of(entry, dtype, options, tally):
    torch.manual_seed(options.seed)
    samples = list(enumerate(samples_of(entry, dtype, options.extremes)))
    random.Random(f"{options.seed} {entry.full_name} {dtype}").shuffle(samples)
    taken = 0
    for number, sample in samples:
        if taken == options.samples:
            return
        if reason := exclusion(entry, sample):
            tally[f"samples excluded: {reason}"] += 1
            continue
        taken += 1
        for layout, form in (("contiguous", sample), ("strided", sample.noncontiguous())):
            try:
                yield Case(entry, dtype, form, f"{entry.full_name} {dtype} #{number} {layout}")
            except (RuntimeError, TypeError):
                tally["cases excluded: eager PyTorch raises"] += 1


def run_on_frit(cases, interpret):
    """Returns each case's results, or the error that tracing it raised."""
    errors = {}

    def attempt(position, tensors):
        try:
            return cases[position].call(tensors)
        except Exception as error:
            errors[position] = error
            return []

    function = frit.compile(lambda inputs: [attempt(*each) for each in enumerate(inputs)])
    wanted, unwanted = ("interpreted", "kernels_launched")[:: 1 if interpret else -1]
    before = count(wanted)
    results = function([copy.deepcopy(case.tensors) for case in cases])
    has_elements = any(t.numel() for t in pytree.tree_leaves(results))
    assert count(wanted) > before or not has_elements, f"the counter {wanted} did not move"
    assert count(unwanted) == 0, f"the counter {unwanted} moved"
    return [errors.get(position, result) for position, result in enumerate(results)]


def run_batch(cases, interpret, tally):
    try:
        results = run_on_frit(cases, interpret)
    except Exception as error:
        if len(cases) > 1:
            run_batch(cases[: len(cases) // 2], interpret, tally)
            run_batch(cases[len(cases) // 2 :], interpret, tally)
            return
        results = [error]
    for case, actual in zip(cases, results):
        try:
            if isinstance(actual, Exception):
                raise actual
            tally[f"cases match {case.check(actual)}"] += 1
            tally["passed"] += 1
        except Exception as error:
            tally["failed"] += 1
            print(f"FAILED {case.label}: {case.sample.summary()}")
            print("   ", *str(error).split(), flush=True)


def selected_cases(options, tally):
    entries = [entry for entry in op_db if is_listed(entry) and re.fullmatch(options.only, entry.full_name)]
    if options.extremes:
        entries = [
            entry for entry in entries if isinstance(entry, core.UnaryUfuncInfo | core.BinaryUfuncInfo)
        ]
    shard, shards = options.shard
    for entry in entries[shard::shards]:
        if reasons := [why for name, why in EXCLUDED_ENTRIES.items() if re.fullmatch(name, entry.full_name)]:
            tally[f"entries excluded: {reasons[0]}"] += 1
            continue
        tally["entries"] += 1
        dtypes = [dtype for dtype in _DTYPE_CODES if dtype in entry.supported_dtypes("cpu")]
        dtypes = [dtype for dtype in dtypes if re.fullmatch(options.dtype, str(dtype).removeprefix("torch."))]
        random.Random(f"{options.seed} {entry.full_name}").shuffle(dtypes)
        for dtype in dtypes[: options.dtypes]:
            yield from cases_of(entry, dtype, options, tally)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, help="at most this many for each op and dtype (default: all)")
    parser.add_argument("--dtypes", type=int, help="at most this many for each op (default: all)")
    parser.add_argument("--dtype", default=".*", help="a regular expression for the dtypes' names")
    parser.add_argument("--only", default=".*", help="a regular expression for the entries' names")
    parser.add_argument(
        "--shard", type=int, nargs=2, default=(0, 1), metavar=("I", "N"), help="every Nth entry, from the Ith"
    )
    parser.add_argument(
        "--extremes", action="store_true", help="elementwise ops on tiny, huge and special values"
    )
    parser.add_argument("--interpret", action="store_true", help="compile nothing: check the lowerings alone")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.interpret:
        os.environ["CXX"] = "no-such-compiler"
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    tally = Counter()
    cases = selected_cases(options, tally)
    while batch := list(itertools.islice(cases, BATCH)):
        run_batch(batch, options.interpret, tally)
        if sys.stderr.isatty():
            print(f"{tally['passed']} passed, at {batch[-1].label}\x1b[K", end="\r", file=sys.stderr)
    passed, failed = tally.pop("passed", 0), tally.pop("failed", 0)
    for what, number in sorted(tally.items()):
        print(number, what)
    print(f"{passed} passed, {failed} failed")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
