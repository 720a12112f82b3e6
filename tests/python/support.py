import contextlib

import frit
import torch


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
