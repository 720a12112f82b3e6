"""torch.compile(backend="frit"), for inference."""

import copy

import frit
import pytest
import torch
import torch.nn.functional as F
from support import EAGER_ONLY, assert_same, count, eager_only, on_frit
from torch import nn


def compiled(function, **settings):
    return torch.compile(function, backend="frit", fullgraph=True, **settings)


def test_a_chain_is_one_kernel_with_eagers_strides():
    def function(x, y):
        return (x * y + 1).relu()

    fast = compiled(function)
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    before = count("kernels_launched")
    with on_frit():
        assert_same(fast(x, x), function(x, x))
    assert count("kernels_launched") == before + 1


@pytest.mark.parametrize("dynamic", [None, True])
def test_dynamic_shapes(dynamic):
    def function(x, shift):
        rows = x.size(0)
        doubled = torch.cat([x, x + shift]).t() / rows
        return doubled, x.reshape(rows * 2, -1)[1:].sum(1), torch.arange(rows), rows + 1

    fast = compiled(function, dynamic=dynamic)
    with on_frit():
        for rows in (3, 5, 8, 1, 5):
            x = torch.randn(rows, 6)
            assert_same(fast(x, rows - 2), function(x, rows - 2))


def test_a_changing_float():
    fast, x = compiled(lambda x, scale: x * scale, mode="max-autotune"), torch.randn(8)
    with on_frit():
        for scale in (0.1, 0.2, 0.3):
            assert_same(fast(x, scale), x * scale)


def test_results_alias_as_in_eager():
    def function(x):
        y = x + 1
        return y, y[1:].t(), y.expand(2, 3, 4), x[0]

    x = torch.randn(3, 4)
    with on_frit():
        actual = compiled(function)(x)
    assert_same(actual, function(x))
    assert actual[1].data_ptr() == actual[0][1].data_ptr()
    assert actual[3].data_ptr() == x.data_ptr()


def test_a_long_chain_of_views():
    def function(x):
        x = x * 2
        for _ in range(1100):
            x = x.t()
        return x + 1, x

    x = torch.randn(2, 3)
    with on_frit():
        assert_same(compiled(function)(x), function(x))


def test_inputs_are_mutated():
    def function(cache, other, position, row):
        before = eager_only(cache)
        cache.index_copy_(0, position, row)
        other[1:] += cache[:-1]
        return before + other, cache

    given = [torch.randn(5, 3), torch.randn(5, 3), torch.tensor([2]), torch.randn(1, 3)]
    expected = copy.deepcopy(given)
    with on_frit([EAGER_ONLY]):
        actual = compiled(function)(*given)
    assert_same((actual, given), (function(*expected), expected))
    assert actual[1] is given[0]


def test_overlapping_inputs_with_one_mutated():
    def function(low, high):
        low.add_(1)
        return low * high

    base = torch.arange(8.0)
    expected = base.clone()
    assert_same(compiled(function)(base[1:5], base[3:7]), function(expected[1:5], expected[3:7]))
    assert_same(base, expected)


def test_an_overlap_that_the_first_call_lacked_is_refused():
    fast, base = compiled(lambda low, high: low.add_(1) * high), torch.arange(8.0)
    fast(torch.ones(4), torch.ones(4))
    with pytest.raises(frit.Error, match="is written, and overlaps"):
        fast(base[1:5], base[3:7])
    assert_same(base, torch.arange(8.0))


def test_missing_ops_run_in_eager_between_parts():
    def function(x):
        return (eager_only(x * 2) + torch.rand(4)) * x + torch.rand(4) * torch.tensor([1.0, 2, 3, 4])

    x = torch.randn(3, 4)
    with on_frit([EAGER_ONLY]):
        torch.manual_seed(1)
        actual = compiled(function)(x)
    torch.manual_seed(1)
    assert_same(actual, function(x))
    assert "unknown op" in frit.fallbacks()[EAGER_ONLY]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(4, dtype=torch.complex64),
        lambda: torch.randn(4, dtype=torch.complex64).conj(),
        lambda: torch.randn(4)._neg_view(),
        lambda: torch.randn(4).to_sparse(),
        lambda: torch.ones(4, device="meta"),
    ],
)
def test_unsupported_tensors_fall_back_after_good_ones(make):
    fast = torch.compile(lambda x: x * 2, backend="frit")
    fast(torch.ones(4))
    x = make()
    torch.testing.assert_close(fast(x), x * 2)


def test_another_default_dtype():
    x = torch.arange(1, 5)
    torch.set_default_dtype(torch.float64)
    try:
        assert_same(compiled(lambda x: x / 3 + torch.ones(4))(x), x / 3 + torch.ones(4))
        assert compiled(lambda x: x > 2**24 + 0.5)(x + 2**24).all()
    finally:
        torch.set_default_dtype(torch.float32)


@torch.no_grad()
def test_autocast():
    def function(x):
        return torch.einsum("ij,kj->ik", x, x)

    x = torch.randn(4, 4)
    with torch.autocast("cpu"), on_frit():
        assert_same(compiled(function)(x), function(x))


@torch.no_grad()
def test_composite_ops_arrive_whole(monkeypatch):
    def function(x, weight):
        y = F.layer_norm(F.linear(x, weight), [8])
        return torch.einsum("bhij,bhkj->bik", F.scaled_dot_product_attention(y, y, y), y)

    graphs = []
    monkeypatch.setattr(
        "frit._launch.get_or_compile",
        lambda *args, **named: graphs.append(str(args[0])) or frit.get_or_compile(*args, **named),
    )
    x, weight = torch.randn(2, 2, 4, 8), torch.randn(8, 8)
    assert_same(compiled(function)(x, weight), function(x, weight))
    for op in ("linear", "layer_norm", "scaled_dot_product_attention", "einsum"):
        assert f"aten::{op}(" in graphs[0]


@torch.no_grad()
@pytest.mark.parametrize("freeze", [False, True])
def test_weights_are_constants_only_when_frozen(freeze):
    first, second = (nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval() for _ in range(2))
    x = torch.randn(6, 4)
    run = compiled(lambda module: module(x), options={"freeze": freeze})
    with on_frit():
        assert_same(run(first), first(x))
        assert_same(run(second), second(x))
        second[0].weight = nn.Parameter(torch.randn(4, 4))
        assert_same(run(second), second(x))
    first[1].running_var.data.add_(1)
    assert_same(run(first), first(x))
    first.load_state_dict({name: value + 1 for name, value in first.state_dict().items()})
    assert_same(run(first), first(x))


@torch.no_grad()
@pytest.mark.parametrize("route", [compiled, frit.compile])
def test_pytorchs_own_transformer_layers(route):
    first = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
    second = nn.TransformerEncoderLayer(8, 2, 8, 0, "gelu", batch_first=True, norm_first=True).eval()

    def function(x, padding, future):
        y = second(first(x), src_key_padding_mask=padding)
        return first.self_attn(y, y, y, attn_mask=future)

    args = torch.randn(2, 3, 8), torch.arange(6).view(2, 3) == 5, torch.ones(3, 3).triu(1).bool()
    with on_frit():
        actual = route(function)(*args)
    torch.testing.assert_close(actual, function(*args))
    # PyTorch 2.10's Dynamo loses the strides of attention's fast path, before any back end sees the graph.
    reference = torch.compile(function, backend="eager") if route is compiled else function
    assert_same(actual, reference(*args))


def test_an_optimisers_step():
    eager, fused = ([nn.Parameter(torch.ones(size)) for size in (3, 5)] for _ in range(2))
    steps = [torch.optim.AdamW(weights, lr=0.1, foreach=True).step for weights in (eager, fused)]
    fast = torch.compile(steps[1], backend="frit")
    with on_frit():
        for _ in range(2):
            for pair in zip(eager, fused):
                pair[0].grad = pair[1].grad = torch.randn_like(pair[0])
            steps[0]()
            fast()
    assert_same(fused, eager)


@torch.no_grad()
def test_new_weights_reach_every_frozen_size():
    model, other = nn.Linear(64, 64), nn.Linear(64, 64)
    fast, inputs = compiled(model, options={"freeze": True}), [torch.randn(512, 64), torch.randn(300, 64)]
    for _ in range(2):
        for x in inputs:
            assert_same(fast(x), model(x))
        model.load_state_dict(other.state_dict())


def fused_step(model, x):
    with torch.enable_grad():
        model(x).square().sum().backward()
    torch.optim.AdamW(model.parameters(), lr=0.1, fused=True).step()


def forward_in_training_mode(model, x):
    F.batch_norm(x, model[1].running_mean, model[1].running_var, training=True)


@torch.no_grad()
@pytest.mark.parametrize("write", [fused_step, forward_in_training_mode])
def test_writes_that_pytorch_does_not_count_are_noticed(write):
    model, x = nn.Sequential(nn.Linear(40, 40), nn.BatchNorm1d(40)).eval(), torch.randn(6, 40)
    fast, direct = compiled(model, options={"freeze": True}), frit.compile(model, freeze=True)
    assert_same(fast(x), direct(x))
    write(model, x)
    assert_same(fast(x), model(x))
    with pytest.raises(frit.Error, match="changed in place"):
        direct(x)


@torch.no_grad()
def test_freezing_beside_an_op_with_an_effect():
    model = nn.Linear(4, 4)
    fast = compiled(lambda x: x.exp() @ torch.linalg.inv(model.weight), options={"freeze": True})
    x = torch.randn(3, 4)
    for _ in range(2):
        assert_same(fast(x), x.exp() @ torch.linalg.inv(model.weight))
        x.data.add_(1)


def test_scattering_into_a_view_keeps_its_storage():
    def scatter(x):
        return torch.slice_scatter((x * 2)[2:], torch.ones(2), 0, 0, 2)

    def function(x):
        return scatter(x).as_strided((2,), (1,), 3)

    x = torch.arange(8.0)
    assert compiled(function)(x).tolist() == [1, 8]
    assert compiled(scatter)(x).as_strided((2,), (1,), 3).tolist() == [1, 8]
    with pytest.raises(frit.Error, match="scattering into a view"):
        frit.compile(function)(x)


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="not 'frieze'"):
        compiled(lambda x: x + 1, options={"frieze": True})(torch.ones(2))
