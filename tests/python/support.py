import contextlib

import frit
import torch

EAGER_ONLY = "tests.eager_only.default"


@torch.library.custom_op("tests::eager_only", mutates_args=())
def eager_only(x: torch.Tensor) -> torch.Tensor:
    """An op that Frit will never have."""
    return x.flip(0)


eager_only.register_fake(torch.empty_like)


def count(name):
    return frit.counters().get(name, 0)


@contextlib.contextmanager
def on_frit(falling_back=()):
    """Checks that the block launched a compiled kernel, and left just these ops to eager."""
    from frit._split import FALLBACKS

    FALLBACKS.clear()
    launched, interpreted = count("kernels_launched"), count("interpreted")
    yield
    assert count("kernels_launched") > launched
    assert count("interpreted") == interpreted
    assert set(frit.fallbacks()) == set(falling_back), frit.fallbacks()


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, check_stride=True)


def assert_as_exact_as_eager(function, *tensors):
    """The rule for products: as close to the float64 result as eager is, give or take the tolerance."""
    exact = function(*(tensor.double() for tensor in tensors))
    own, eager = (
        (run(*tensors) - exact).square().mean().sqrt() for run in (frit.compile(function), function)
    )
    assert own <= eager + 1e-5


def run_exported(folder, *inputs):
    with on_frit():
        return frit.get_or_compile(frit.Graph.load(folder), inputs).run(inputs)
