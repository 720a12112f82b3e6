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
from frit._writer import DTYPES
from support import count
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo import core
from torch.utils import _pytree as pytree

BATCH = 96

# Every entry runs unless it is here. Each word is a regular expression for a name without `nn.functional.`.
EXCLUDED_ENTRIES = {
    "it factors a matrix": """
        linalg.(?!cross|diagonal|multi_dot|vander|vecdot|vector_norm).* cholesky.* lu.* geqrf ormqr svd.*
        pca_lowrank pinverse logdet matrix_exp triangular_solve norm.nuc""",
    "it is a special function that Frit lacks": """
        special..*(bessel|polynomial).* special.(airy_ai|erfcx|i[01]e?|log_ndtr|ndtri|zeta) .*polygamma.*
        erfinv i0 igammac? signal.windows.kaiser""",
    "it takes or gives complex numbers": """
        fft..* i?stft view_as_(real|complex) complex polar imag angle c(double|float|half) silu.complex""",
    "it is random": """
        cauchy exponential geometric log_normal normal([.].*)? uniform rand.* multinomial bernoulli rrelu
        fractional_max_pool.d feature_alpha_dropout.with_train multi_head_attention_forward""",
    "it is for CUDA, Triton or sparse tensors": """
        jiterator.* torch._scaled_mm.* .*_(flash|efficient)_attention_forward bmm.triton_optimized
        sparse..* to_sparse""",
    "it gives a Python value, or reads one from a tensor": """
        item allclose equal broadcast_shapes cov corrcoef gaussian_nll_loss""",
    "it reads or resizes storage": "as_strided.partial_views resize(_as)?_",
    "Frit lacks the op": """
        addbmm frexp gcd lcm nextafter hash_tensor histogram(dd)? mode _segment_reduce.* pdist ctc_loss
        binary_cross_entropy linear_cross_entropy.chunked.*""",
}

EXCLUDED_GRADIENTS = {
    "PyTorch's backward formula reads a tensor's data": "index_fill narrow (index|scatter)_reduce.prod",
    "PyTorch cannot trace the backward pass": "multi(label)?_margin_loss sgn",
    "Frit lacks the backward op": "digamma",
}

# PyTorch does not say which of equal elements these pick. Each has the position of its argument `dim`.
DIM_OF_RANKING = {"topk": 1, "kthvalue": 1, "median": 0, "nanmedian": 0}
# These may be as far from the float64 result as eager's is, and then the tolerance further.
SUMS_OF_PRODUCTS = (
    r".*(conv|attention|matmul).*|nn.functional.(bi)?linear|(add|b|badd|baddb)?m[mv]([.].*)?"
    "|einsum|tensordot|linalg.multi_dot"
)
# Eager's own rounding can exceed the tolerance in these: it rounds halves midway, or long sums cancel.
INEXACT_IN_EAGER = (
    "add|sub|rsub|addr|.*cross|.*_norm(_legit|_with_update)?|.*log_softmax.*|masked.logsumexp|index_(add|put|reduce.*)"
    "|scatter.*|put|.*_put_accumulate|(lin|log)space.*|.*grid_sample.*|.*(avg_pool3d|interpolate.(area|.*linear|bicubic))"
    f"|mvlgamma.*|special.ndtr|.*(_loss|cross_entropy).*|{SUMS_OF_PRODUCTS}"
)


def nearest_within_eagers_error(got, eager, exact):
    """`exact`, moved towards `got` by at most eager's worst error. An infinity or a NaN excuses nothing."""
    if exact.numel() == 0:
        return exact
    most = (eager - exact).nan_to_num(0, 0, 0).abs().max()
    return exact + (got - exact).nan_to_num(0, 0, 0).clamp(-most, most)


@dataclass
class Case:
    entry: object
    dtype: torch.dtype
    sample: object
    label: str
    gradients: bool

    def __post_init__(self):
        arguments = (self.sample.input, self.sample.args, self.sample.kwargs)
        self.leaves, self.structure = pytree.tree_flatten(arguments)
        self.tensors = [leaf for leaf in self.leaves if torch.is_tensor(leaf)]
        self.expected = self.call(self.copies())

    def copies(self):
        return copy.deepcopy([tensor.detach() for tensor in self.tensors])

    def call(self, tensors):
        if not self.gradients:
            return self.forward(tensors)
        varying = {k: tensor for k, tensor in enumerate(tensors) if self.tensors[k].requires_grad}

        def weighted_sum(varying):
            results = self.forward([varying.get(k, tensor) for k, tensor in enumerate(tensors)])
            floats = [result.flatten() for result in results if result.is_floating_point()]
            return sum((each * (torch.arange(len(each)) % 7 - 2.5)).sum() for each in floats)

        return [gradient.clone() for gradient in torch.func.grad(weighted_sum)(varying).values()]

    def forward(self, tensors):
        tensors = iter(tensors)
        leaves = [next(tensors) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        first, args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        if self.entry.name.startswith("as_strided"):  # only a tensor made in the graph can take an offset
            first = first.clone()
        # A clone, so that a kernel writes even a result that is the input itself.
        return [result.clone() for result in pytree.tree_leaves(self.entry.op(first, *args, **kwargs))]

    def check_ranking(self, values, indices):
        """The values are exactly eager's, and the indices point to them, each to an element of its own."""
        position, x, args = DIM_OF_RANKING[self.entry.name], self.sample.input, self.sample.args
        dim = args[position] if position < len(args) else self.sample.kwargs.get("dim", -1)
        indices = indices if indices.dim() == x.dim() else indices.unsqueeze(dim)
        for picked in (values, x.gather(dim, indices).view_as(values)):
            torch.testing.assert_close(picked, self.expected[0], rtol=0, atol=0, equal_nan=True)
        assert indices.sort(dim).values.diff(dim=dim).all(), "an element is picked twice"

    def check(self, actual):
        """Returns what the results were found to match. The tolerance is always PyTorch's default."""
        assert [(t.shape, t.dtype) for t in actual] == [(t.shape, t.dtype) for t in self.expected]
        if "empty" in self.entry.name:
            return "eager"
        try:
            torch.testing.assert_close(actual, self.expected, equal_nan=True)
            return "eager"
        except AssertionError:
            if self.entry.name in DIM_OF_RANKING and len(actual) == 2:
                self.check_ranking(*actual)
                return "eager but for which of equal elements they pick"
            if not re.fullmatch(INEXACT_IN_EAGER, self.entry.full_name):
                raise
        if self.sample.kwargs.get("dtype") in (torch.float16, torch.bfloat16):
            self.leaves = [torch.float64 if isinstance(leaf, torch.dtype) else leaf for leaf in self.leaves]
        exact = self.call([t.double() if t.is_floating_point() else t for t in self.copies()])
        rounded = [wide.to(eager.dtype) for wide, eager in zip(exact, self.expected, strict=True)]
        if re.fullmatch(SUMS_OF_PRODUCTS, self.entry.full_name):
            rounded = list(map(nearest_within_eagers_error, actual, self.expected, rounded))
        torch.testing.assert_close(actual, rounded, equal_nan=True)
        return "eager in float64"


def exclusion(entry, sample):
    name, kwargs = entry.name.removeprefix("nn.functional."), sample.kwargs
    if kwargs.get("dropout_p") or (
        "dropout" in name and kwargs.get("training", "alpha" not in name) and kwargs.get("p") != 0
    ):
        return "dropout is random"
    if kwargs.get("mode") == "inter-area" and sample.input.dtype == torch.uint8:
        return "Frit refuses inter-area resizing of uint8"
    if name == "tensor_split" and torch.is_tensor(sample.args[0]):
        return "the pieces of tensor_split are a tensor's data"
    if name.startswith("embedding") and kwargs.get("max_norm") is not None:
        return "embedding with max_norm rewrites its table"
    return None


def samples_of(entry, dtype, options):
    if not options.extremes:  # entry.sample_inputs gives the same, but walks the call stack for each sample
        return entry.sample_inputs_func(entry, "cpu", dtype, options.gradients)
    arity = "unary" if isinstance(entry, core.UnaryUfuncInfo) else "binary"
    kinds = ["small"] * (dtype != torch.bool) + ["large"] * (dtype.itemsize > 1)
    makers = [
        getattr(core, f"generate_elementwise_{arity}_{kind}_value_tensors")
        for kind in kinds + ["extremal"] * dtype.is_floating_point
    ]
    return [sample for make in makers for sample in make(entry, device="cpu", dtype=dtype)]


def cases_of(entry, dtype, options, tally):
    torch.manual_seed(options.seed)
    samples = list(enumerate(samples_of(entry, dtype, options)))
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
                yield Case(
                    entry, dtype, form, f"{entry.full_name} {dtype} #{number} {layout}", options.gradients
                )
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
    results = function([case.copies() for case in cases])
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
    entries = [entry for entry in op_db if re.fullmatch(options.only, entry.full_name)]
    if options.extremes:
        entries = [
            entry for entry in entries if isinstance(entry, core.UnaryUfuncInfo | core.BinaryUfuncInfo)
        ]
    if options.gradients:
        entries = [entry for entry in entries if entry.supports_autograd]
    excluded = EXCLUDED_ENTRIES | (EXCLUDED_GRADIENTS if options.gradients else {})
    shard, shards = options.shard
    for entry in entries[shard::shards]:
        name = entry.full_name.removeprefix("nn.functional.")
        if reasons := [why for why, words in excluded.items() if re.fullmatch("|".join(words.split()), name)]:
            tally[f"entries excluded: {reasons[0]}"] += 1
            continue
        tally["entries"] += 1
        dtypes = [dtype for dtype in DTYPES if dtype in entry.supported_dtypes("cpu")]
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
    parser.add_argument("--gradients", action="store_true", help="check backward passes, in float64")
    parser.add_argument("--interpret", action="store_true", help="compile nothing: check the lowerings alone")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.gradients:
        options.dtype = "float64"
    if options.interpret:
        os.environ.update(CXX="no-such-compiler", FRIT_CACHE_DIR=os.devnull)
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
