"""frit.compile"""

import copy
import gc
import os
import pickle
import pty
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import frit
import pytest
import torch
from support import assert_same, count, eager_only, on_frit
from torch import nn


def axpy(x, y):
    return x * 2 + y


def test_new_shapes_dtypes_and_strides_are_traced_once_each():
    traces = []
    fast = frit.compile(lambda x, y: traces.append(1) or axpy(x, y) * torch.tensor(1))
    inputs = [torch.randn(16), torch.randn(5, 3), torch.randn(3, 5).t(), torch.arange(6), torch.empty(0, 2)]
    with on_frit():
        for x in inputs * 2:
            assert_same(fast(x, x + 1), axpy(x, x + 1))
    assert len(traces) == len(inputs)


@pytest.mark.parametrize("freeze", [False, True])
def test_a_second_size_is_the_last_to_be_traced(freeze):
    traces, weight = [], torch.randn(3, 3)

    def function(x):
        traces.append(1)
        rows = x.size(0)
        y = (x @ weight).t() / rows
        return y.exp() if rows > 6 else y + torch.arange(rows), rows * 2

    fast = frit.compile(function, freeze=freeze)
    inputs = [torch.randn(rows, 3) for rows in (2, 3, 4, 1, 6, 7, 9, 5, 20)]
    results = list(map(fast, inputs))
    assert len(traces) == 3  # the first size, and each branch
    assert_same(results, list(map(function, inputs)))


def test_a_function_that_needs_plain_sizes_is_traced_for_each():
    fast = frit.compile(lambda x: x * {2: 5, 3: 6, 4: 7}[x.size(0)])
    assert [fast(torch.ones(size))[0] for size in (2, 3, 4)] == [5, 6, 7]


def test_a_write_through_the_view_that_einsum_returns():
    x = torch.zeros(2, 3)
    frit.compile(lambda x: torch.einsum("ij->ji", x).add_(1))(x)
    assert_same(x, torch.ones(2, 3))


def test_pytorchs_thread_count_holds_on_other_threads():
    script = """if True:
        import frit, os, threading, torch
        torch.set_num_threads(1)
        fast, x, counts = frit.compile(torch.exp), torch.ones(1 << 20), []
        fast(x)
        def call():
            counts.append(len(os.listdir("/proc/self/task")))
            fast(x)
            assert len(os.listdir("/proc/self/task")) == counts[0], "it started threads"
            print("done")
        threading.Thread(target=call).start()"""
    environment = {**os.environ, "OMP_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"done\n"


def test_a_warm_call_runs_no_python():
    fast, x = frit.compile(axpy), torch.randn(16)
    fast(x, x)
    events = []
    sys.setprofile(lambda frame, event, arg: events.append(event))
    fast(x, x)
    sys.setprofile(None)
    assert "call" not in events


def test_arguments_and_results_keep_their_structure():
    def function(pair, scale, *, extra, mode="a"):
        total = pair[0] * scale + pair[1] + extra["bias"]
        return {"total": total if mode == "a" else -total, "rest": [None, 3, (pair[0], total)]}

    fast = frit.compile(function)
    x, y, z = torch.randn(3, 4)
    for scale, mode in [(2, "a"), (2.0, "a"), (0.5, "b"), (True, "a"), (-0.0, "a")]:
        result = fast([x, y], scale, mode=mode, extra={"bias": z})
        assert_same(result, function([x, y], scale, mode=mode, extra={"bias": z}))
        assert result["rest"][2][0] is x


def test_a_new_float_compiles_nothing():
    fast, x = frit.compile(lambda x, scale: x * scale), torch.randn(8)
    fast(x, 0.3)
    before = count("compiler_runs") + count("disk_cache_hits")
    assert_same(fast(x, 0.7), x * 0.7)
    assert count("compiler_runs") + count("disk_cache_hits") == before


def test_inputs_are_updated_in_place():
    def step(cache, row, position):
        cache[position] = row
        cache[0].unsqueeze_(0).add_(torch.tensor([1.0, 2.0, 3.0]).mul_(2))
        return cache.sum(0)

    fast = frit.compile(step)
    cache, expected, row = torch.zeros(4, 3), torch.zeros(4, 3), torch.randn(3)
    for position in (1, 1, 2):
        version = cache._version
        assert_same(fast(cache, row, position), step(expected, row, position))
        assert_same(cache, expected)
        assert cache._version > version


@torch.no_grad()
@pytest.mark.parametrize("wrap", [lambda module: module, lambda module: lambda x: module(x)])
def test_changes_to_a_module_are_seen(wrap):
    module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.LeakyReLU(0.1)).eval()
    fast, x = frit.compile(wrap(module)), torch.randn(6, 4)
    changes = [
        lambda: None,
        lambda: module[0].weight.data.add_(1),
        lambda: setattr(module[0], "bias", nn.Parameter(torch.randn(4))),
        lambda: setattr(module[0].weight, "data", torch.randn(4, 4)),
        lambda: setattr(module[2], "negative_slope", 0.5),
        lambda: module.__setitem__(2, nn.Identity()),
        lambda: module.append(nn.Unflatten(1, (1, 4))),
        lambda: setattr(module[3], "unflattened_size", (2, 2)),
        module.train,
    ]
    for change in changes:
        change()
        assert_same(fast(x), module(x))
    assert module[1].num_batches_tracked == 2


class Runs(nn.Module):
    def __init__(self, body, **attributes):
        super().__init__()
        vars(self).update(attributes, body=body)

    def forward(self, x):
        return self.body(self, x)


def test_a_module_may_note_its_input_and_make_modules_as_it_runs():
    traces = []
    module = Runs(lambda self, x: traces.append(1) or setattr(self, "rank", x.dim()) or nn.ReLU()(x))
    fast, inputs = frit.compile(module), [torch.randn(3), torch.randn(5)]
    for x in inputs * 3:
        assert_same(fast(x), x.relu())
    assert len(traces) == 3
    module.body = lambda self, x: x * 2
    assert_same(fast(x), x * 2)


def test_a_refused_store_leaves_the_module_as_it_was():
    module = Runs(lambda self, x: self.past.append(x * 2) or torch.cat(self.past), past=[])
    with pytest.raises(frit.Error, match="its attribute past"):
        frit.compile(lambda x: module(x))(torch.ones(4))
    assert module.past == []
    weight = torch.ones(4)
    with pytest.raises(frit.Error, match=r"\.data"):
        frit.compile(lambda x: setattr(weight, "data", weight * x))(torch.zeros(4))
    assert_same(weight, torch.ones(4))


def test_an_argument_that_is_added_to_must_be_returned():
    x = torch.ones(4)
    with pytest.raises(frit.Error, match="return it instead"):
        frit.compile(lambda past: past.append(past[0] * 2))([x])
    assert_same(frit.compile(lambda past: past.append(past[0] * 2) or past)([x]), [x, x * 2])


@torch.no_grad()
def test_freezing_binds_weights_without_keeping_them_for_ever():
    module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval()
    x = torch.randn(6, 4)
    for _ in range(2):
        module.fast = frit.compile(module, freeze=True)
        assert_same(module.fast(x), module(x))
        module[1].running_var.add_(1)
        with pytest.raises(frit.Error, match="changed in place"):
            module.fast(x)
    storage = weakref.ref(module[1].running_var.untyped_storage())
    del module
    gc.collect()
    assert storage() is None


def test_the_decorator_takes_options():
    weight = torch.ones(4)

    @frit.compile(freeze=True)
    def scale(x):
        return x * weight

    assert_same(scale(torch.arange(4.0)), torch.arange(4.0))
    weight.add_(1)
    with pytest.raises(frit.Error, match="frozen weight"):
        scale(torch.arange(4.0))


@frit.compile
def double(x):
    return x * 2


class Decorated(nn.Linear):
    @frit.compile
    def forward(self, x):
        return double(super().forward(x))


@torch.no_grad()
def test_a_decorated_method_follows_its_own_instance():
    first, x = Decorated(4, 4), torch.randn(3, 4)
    first(x)
    assert first.forward is first.forward and first.forward.__name__ == "forward"
    for module in (Decorated(4, 4), copy.deepcopy(first), pickle.loads(pickle.dumps(first)), first):
        module.bias = nn.Parameter(torch.randn(4))
        with on_frit():
            assert_same(module(x), nn.Linear.forward(module, x) * 2)
    reference = weakref.ref(first)
    del first, module
    gc.collect()
    assert reference() is None


@torch.no_grad()
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_has_its_own_weights(duplicate):
    module, x = nn.Linear(4, 4), torch.randn(3, 4)
    module.forward = frit.compile(module.forward)
    module(x)
    other = duplicate(module)
    other.weight.add_(1)
    assert_same(other(x), nn.Linear.forward(other, x))
    assert duplicate(double) is double


@pytest.mark.parametrize("route", [frit.compile, torch.compile(backend="frit")])
def test_a_compiled_function_inside_another(route):
    module, x = Decorated(4, 4), torch.randn(3, 4)
    with torch.no_grad(), on_frit():
        actual = route(lambda x: double(module(x) + 1))(x)
        assert_same(actual, (nn.Linear.forward(module, x) * 2 + 1) * 2)


def test_a_captured_tensor_is_followed_to_new_memory():
    weight, x = torch.ones(4), torch.randn(4)
    fast = frit.compile(lambda x: x + weight.sum())
    for change in (
        lambda: None,
        weight.share_memory_,
        lambda: weight.set_(torch.ones(9)),
        lambda: weight.resize_(2),
    ):
        change()
        weight.add_(1)
        assert_same(fast(x), x + weight.sum())


def test_views_of_weights():
    weight = nn.Parameter(torch.randn(4, 6))

    def function(x):
        return x + weight[:, :3].t() * weight.chunk(2, 1)[1].mT

    x = torch.randn(3, 4)
    assert_same(frit.compile(function)(x), function(x))


def test_weights_at_odd_addresses_as_in_a_mapped_file():
    def function(x, weight, rows):
        return (x @ weight).softmax(1) + weight[rows], weight.mul_(2).t() + 1

    x, weight, rows = torch.randn(9, 40), torch.randn(40, 40), torch.arange(9)
    odd = torch.frombuffer(bytearray(1 + weight.nbytes), dtype=torch.float32, offset=1).view(40, 40)
    odd.copy_(weight)
    with on_frit():
        assert_same((frit.compile(function)(x, odd, rows), odd), (function(x, weight, rows), weight))


@torch.no_grad()
def test_an_lstm_is_unrolled():
    module, x = nn.LSTM(8, 8), torch.randn(2, 5, 8)
    with on_frit():
        assert_same(frit.compile(module)(x), module(x))


@torch.no_grad()
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_torchscript_module():
    module, x = torch.jit._script.script(nn.Sequential(nn.Linear(4, 4))), torch.randn(3, 4)
    assert_same(frit.compile(module)(x), module(x))


def test_calls_from_several_threads():
    fast = frit.compile(axpy)
    inputs = [torch.randn(size) for size in (5, 50, 50_000)] * 20
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(fast, inputs, inputs)), [axpy(x, x) for x in inputs])


def test_traces_on_several_threads_take_turns():
    running = []

    def function(x):
        running.append(x)
        time.sleep(0.02)
        alone = len(running) == 1
        running.pop()
        return x + 1, alone

    with ThreadPoolExecutor(3) as pool:
        assert all(alone for _, alone in pool.map(frit.compile(function), map(torch.ones, (2, 3, 4))))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(4, dtype=torch.complex64), "complex64"),
        (lambda: torch.ones(4, dtype=torch.uint16), "uint16"),
        (lambda: torch.ones(4, device="meta"), "dense CPU and CUDA"),
        (lambda: torch.ones(4).to_sparse(), "dense CPU and CUDA"),
        (lambda: torch.ones(4)._neg_view(), "negated view"),
        (lambda: torch._efficientzerotensor(4), "without memory"),
        (lambda: torch.ones(4).as_subclass(type("Mine", (torch.Tensor,), {})), "subclass Mine"),
        (lambda: torch.ones(4).numpy(), "not ndarray"),
    ],
)
def test_bad_arguments_are_refused_after_good_ones(make, message):
    fast, good = frit.compile(axpy), torch.ones(4)
    fast(good, good)
    with pytest.raises(frit.Error, match=message):
        fast(make(), good)


class Counter(nn.Module):
    total = 0

    def forward(self, x):
        self.total = self.total + x
        return self.total


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (eager_only, "tests::eager_only"),
        (lambda x: x if x.sum() > 0 else -x, "depends on a tensor's data"),
        (lambda x: torch._nested_tensor_from_mask_left_aligned(x[None, None], x[None, :1] > 0), "traced"),
        (lambda x: x.view(torch.int32), "view.dtype"),
        (lambda x: x.as_strided([2], [1], 0), "storage_offset"),
        (lambda x: x.unsqueeze_(0), "unsqueeze_"),
        (lambda x: x[x.long() + 10], "out of"),
        (lambda x: (x * nn.Parameter(torch.ones(4))).sum().backward(), "torch.func.grad"),
        (lambda x: object(), "cannot return"),
        (Counter(), "assigns to its attribute total"),
        (
            Runs(lambda self, x: setattr(self, "step", self.step + 1) or x[self.step], step=0),
            "step from call",
        ),
        (Runs(lambda self, x: (x * self.gain, setattr(self, "gain", 1)), gain=2), "gain from call"),
    ],
)
def test_what_cannot_be_compiled_is_named(function, message):
    with pytest.raises(frit.Error, match=message):
        frit.compile(function)(torch.ones(4))


@torch.no_grad()
def test_the_remedies_that_errors_name_work():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    x, padding = torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[3], [5]])
    with pytest.raises(frit.Error, match="enable_nested_tensor=False"):
        frit.compile(nn.TransformerEncoder(layer, 1).eval())(x, None, padding)
    encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False).eval()
    assert_same(frit.compile(encoder)(x, None, padding), encoder(x, None, padding))
    assert_same(frit.compile(torch.func.grad(lambda x: x.sin().sum()))(x), x.cos())


def test_derivatives_of_each_kind():
    def function(x):
        pulled = torch.func.vjp(torch.sin, x)[1](x)
        pushed = torch.func.jvp(torch.sin, (x,), (x,))
        return pulled, pushed, torch.func.grad(lambda x: torch.func.grad(torch.sin)(x))(x.sum())

    x = torch.randn(4)
    assert_same(frit.compile(function)(x), function(x))


def test_a_profilers_label_is_passed_over():
    x = torch.ones(4)
    assert_same(frit.compile(torch.profiler.record_function("label")(axpy))(x, x), axpy(x, x))


def test_autocast_is_refused():
    fast, x = frit.compile(axpy), torch.ones(4)
    fast(x, x)
    with torch.autocast("cpu"), pytest.raises(frit.Error, match="autocast"):
        fast(x, x)


def test_a_long_wait_shows_on_a_terminal(monkeypatch):
    reader, writer = pty.openpty()
    monkeypatch.setattr("frit._launch._QUIET_SECONDS", 0)
    shown = []
    with open(reader, "rb", buffering=0) as screen, open(writer, "w") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        frit.compile(lambda x: shown.append(screen.read(100)) or x + 1)(torch.ones(4))
    assert b"frit: tracing" in shown[0]


def test_an_argument_that_is_passed_twice_is_one_object():
    def differ(a, b):
        return a + 1 if a is b else a - b

    fast = frit.compile(differ)
    x, y = torch.randn(2, 8)
    for arguments in ((x, y), (x, x), (y, x), (y, y)):
        assert_same(fast(*arguments), differ(*arguments))
