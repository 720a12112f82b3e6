"""Whole programs: sizes from data, control flow, recurrences, complex values and random numbers."""

import copy
import signal

import frit
import pytest
import torch
import torch.nn.functional as F
from support import on_frit, run_exported
from torch import nn
from torch.testing import assert_close
from torch.utils import _pytree as pytree


@pytest.fixture(params=["torch.compile", "frit.compile", "frit.export"])
def check(request, tmp_path):
    """Compiles a function from its first call by each route, and compares all its calls with eager's."""

    def run(function, *calls, **tolerances):
        if request.param == "frit.export":
            frit.export(function, calls[0], tmp_path)
            fast = lambda *args: run_exported(tmp_path, *args)  # noqa: E731
        elif request.param == "frit.compile":
            fast = frit.compile(function)
        else:
            fast = torch.compile(function, backend="frit", fullgraph=True)
        for args in calls:
            with on_frit():
                actual = fast(*args)
            assert_close(pytree.tree_leaves(actual), pytree.tree_leaves(function(*args)), **tolerances)

    with torch.no_grad(), torch._dynamo.config.patch(allow_rnn=True):
        yield run


def vectors(*sizes):
    return [(torch.randn(size),) for size in sizes]


def test_sizes_from_data(check):
    def function(x):
        kept = (x * 2)[x > 0]
        return kept + torch.arange(kept.size(0)), (x.view(-1, 2) < 0).nonzero() * 2

    check(function, *vectors(8, 8, 12), (-torch.ones(8),))


def test_numbers_from_data(check):
    def function(x):
        number = (x > 0).sum().item()
        return x * number + x.max().item(), x.new_ones(number + 1).cumsum(0)

    check(function, *vectors(8, 8, 12))


def test_data_chooses_the_parts_of_a_tensor(check):
    def function(x):
        number = (x > 0).sum()
        first, second = x.split([number.item(), x.size(0) - number.item()])
        y = x.clone()
        y[x > 0] = x[x > 0].sqrt()
        return first.sum() - second.sum(), y[:number] * 2

    check(function, *vectors(8, 12))


def test_cond(check):
    weight = torch.randn(4)

    def function(x):
        y = x + 1
        first, second = torch.cond(
            x.sum() > 0, lambda y: (y.sin(), y * weight.sum()), lambda y: (y / y.size(0), -x), (y,)
        )
        return first + second

    check(function, (torch.ones(3),), (-torch.ones(3),), (-torch.ones(5),), (torch.ones(7),))


def test_while_loop(check):
    def function(x):
        steps, y = torch.while_loop(
            lambda steps, y: y.sum() < 100, lambda steps, y: (steps + 1, y * 2 + x), (torch.tensor(0), x * 1)
        )
        return y + steps

    check(function, (torch.ones(3),), (torch.full((3,), 50.0),), (torch.full((5,), 0.01),))


def test_a_loop_of_no_steps_keeps_its_results_while_later_ones_take_memory(check):
    def function(x):
        (first,) = torch.while_loop(lambda y: y.sum() < 0, lambda y: (y + 1,), (x * 2,))
        (second,) = torch.while_loop(lambda y: y.sum() < 0, lambda y: (y + 1,), (first * 3,))
        return first + second

    check(function, (torch.ones(1 << 15),))


def test_a_loop_that_runs_away_can_be_interrupted():
    fast = frit.compile(lambda x: torch.while_loop(lambda y: y.sum() > 0, lambda y: (y * 1,), (x,)))
    fast(-torch.ones(2))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    with pytest.raises(KeyboardInterrupt):
        fast(torch.ones(2))
    signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrences(check, kind):
    module = kind(4, 8, 2, batch_first=kind is nn.GRU, bidirectional=kind is nn.LSTM)
    check(module, *vectors((1, 5, 4), (7, 3, 4)))


def test_a_recurrence_is_not_unrolled(tmp_path):
    frit.export(nn.LSTM(4, 4, 2), [torch.ones(2000, 1, 4)], tmp_path)
    assert (tmp_path / "graph.ir").read_text().count("aten::lstm") == 1


def spectrogram(x):
    window = torch.arange(12.0).sin()
    return torch.stft(x, 16, 4, 12, window=window, return_complex=True)[..., :-1].abs() ** 2


def convolve(x):
    size = 2 * x.size(-1)
    spectrum = torch.fft.rfft(x, size)
    return torch.fft.irfft(spectrum * spectrum.conj() / (spectrum.abs() + 1), size)


def rotate(x):
    turns = torch.polar(torch.ones(4), torch.arange(4.0))
    pairs = torch.view_as_complex((x * 1).unflatten(-1, (-1, 4, 2)))
    mixed = torch.cat([pairs * turns + 1j, (pairs / (turns + 2)).exp().flip(-1)], -1).transpose(0, 1)
    return torch.view_as_real(mixed).flatten(1), mixed.sum(-1).imag, torch.fft.fft2(x).real


@pytest.mark.parametrize("function", [spectrogram, convolve, rotate])
def test_complex_values_are_pairs_of_floats(check, function):
    check(function, *vectors((2, 32), (3, 40)), rtol=1e-4, atol=1e-4)


def test_a_decision_by_data_is_refused_with_its_line():
    with pytest.raises(frit.Error, match=r"test_programs.py:\d+: .*x.sum\(\) > 0.*torch.cond"):
        frit.compile(lambda x: x if x.sum() > 0 else -x)(torch.ones(2))


def test_tracing_a_size_from_data_writes_no_argument():
    x = torch.tensor([1.0, -1.5, -3])
    assert frit.compile(lambda x: x.add_(2)[x > 0].sum().item())(x) == 3.5
    assert x.tolist() == [3, 0.5, -1]


def noisy(x):
    y = F.dropout((x * 2).t(), 0.3).t() + torch.randn_like(x.exp())
    y = F.dropout1d(y[None], 0.5)[0] + torch.empty_like(y).uniform_(1, 2) + torch.rand(x.size(1))
    return torch.normal(y, y.abs()), torch.multinomial(y.softmax(1), 1)


def test_torch_compile_draws_eagers_numbers_before_one_graph(monkeypatch):
    from frit._part import Part

    launches, launch = [], Part.__call__
    monkeypatch.setattr(Part, "__call__", lambda *args: launches.append(1) or launch(*args))
    fast = torch.compile(noisy, backend="frit", fullgraph=True)
    for x in (torch.randn(5, 7), torch.randn(6, 9)):
        torch.manual_seed(1)
        with on_frit():
            actual = fast(x), torch.rand(1)
        torch.manual_seed(1)
        assert_close(actual, (noisy(x), torch.rand(1)))
    assert len(launches) == 2


@pytest.mark.parametrize("route", ["torch.compile", "frit.compile", "frit.export"])
def test_fused_random_numbers_follow_frits_seed(route, tmp_path):
    def function(x):
        return F.dropout(x, 0.25) * (1 + torch.rand_like(x))

    x = torch.ones(10_000)
    frit.export(function, [x[:4]], tmp_path)
    fast = {
        "torch.compile": torch.compile(function, backend="frit", options={"fused_random": True}),
        "frit.compile": frit.compile(function),
        "frit.export": lambda x: run_exported(tmp_path, x)[0],
    }[route]
    fast(x)
    state, results = torch.get_rng_state(), []
    for _ in range(2):
        frit.set_seed(7)
        with on_frit():
            results += [fast(x), fast(x)]
    assert torch.equal(results[0], results[2]) and not torch.equal(results[0], results[1])
    assert abs((results[0] == 0).float().mean() - 0.25) < 0.02 and abs(results[0].mean() - 1.5) < 0.05
    assert torch.equal(torch.get_rng_state(), state)


class Attends(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Dropout2d(0.2), nn.AvgPool2d(2)
        )
        self.mix, self.head = nn.Linear(4, 12), nn.Sequential(nn.Dropout(0.1), nn.Linear(4, 3))

    def forward(self, x):
        query, key, value = self.mix(self.image(x).flatten(2).mT)[:, None].chunk(3, -1)
        return self.head(F.scaled_dot_product_attention(query, key, value, dropout_p=0.1).mean((1, 2)))


def test_training_with_dropout_is_one_graph_each_way(monkeypatch):
    from frit._part import Part

    def train(model):
        torch.manual_seed(1)
        optimiser, losses = torch.optim.SGD(model.parameters(), 0.1), []
        for _ in range(20):
            losses.append(F.cross_entropy(model(torch.randn(6, 2, 4, 4)), torch.arange(6) % 3))
            optimiser.zero_grad()
            losses[-1].backward()
            optimiser.step()
        return losses

    launches, launch = [], Part.__call__
    monkeypatch.setattr(Part, "__call__", lambda *args: launches.append(1) or launch(*args))
    model = Attends()
    expected = train(copy.deepcopy(model))
    with on_frit():
        assert_close(train(torch.compile(model, backend="frit", fullgraph=True)), expected)
    assert len(launches) == 2 * 20
