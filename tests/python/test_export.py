"""frit.export"""

import math
import subprocess
from pathlib import Path

import frit
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from support import eager_only, run_exported
from torch import nn
from torch.export import Dim

COMMAND = Path(frit._core.__file__).parents[2] / "bin/frit"


def refusal(folder, *inputs):
    with pytest.raises(frit.Error) as caught:
        run_exported(folder, *inputs)
    assert "\n" not in str(caught.value)
    return str(caught.value).partition(";")[0]


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(5, 4), nn.Linear(4, 5)
        self.head.weight = self.table.weight
        self.register_buffer("scale", torch.randn(8)[::2], persistent=False)

    def forward(self, tokens):
        hidden = self.table(tokens) * self.scale
        return {"logits": self.head(hidden), "nothing": None, "hidden": hidden}


@torch.no_grad()
def test_the_files_compute_what_the_module_does(tmp_path):
    module = Tied()
    frit.export(module, [torch.tensor([0, 0, 0])], tmp_path)
    assert set(load_file(tmp_path / "weights.safetensors")) == {"table.weight", "head.bias", "scale"}
    tokens = torch.tensor([4, 1, 2])
    expected = module(tokens)
    torch.testing.assert_close(run_exported(tmp_path, tokens), [expected["logits"], expected["hidden"]])


def test_constants_are_exact(tmp_path):
    def function(x):
        literal = torch.tensor([1 / 3, 5e-324, -torch.inf], dtype=torch.float64)
        return (x * (0.1 + 0.2) + literal).clamp(max=torch.inf)

    x = torch.tensor([1.0, 0, 1], dtype=torch.float64)
    frit.export(function, [x], tmp_path)
    assert run_exported(tmp_path, x)[0].tolist() == function(x).tolist()


def test_a_failure_keeps_the_earlier_export(tmp_path):
    frit.export(torch.neg, [torch.ones(2)], tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(frit.Error, match="tests::eager_only"):
        frit.export(eager_only, [torch.ones(2)], tmp_path)
    with pytest.raises(TypeError, match="tuple or a list"):
        frit.export(torch.neg, torch.ones(2), tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_both_files_are_as_readable_as_any_other(tmp_path):
    frit.export(frit.compile(nn.Linear(2, 2)), [torch.ones(2)], tmp_path)
    assert set(load_file(tmp_path / "weights.safetensors")) == {"weight", "bias"}
    (tmp_path / "other").touch()
    assert len({file.stat().st_mode for file in tmp_path.iterdir()}) == 1


def test_a_module_left_in_training_mode_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="call eval"):
        frit.export(nn.BatchNorm1d(2), [torch.ones(3, 2)], tmp_path)


def test_one_example_may_stand_for_two_inputs(tmp_path):
    x, y = torch.randn(2, 8)
    frit.export(torch.sub, [x, x], tmp_path)
    torch.testing.assert_close(run_exported(tmp_path, x, y), [x - y])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(0) / x.size(0) * x.shape[1] ** -0.5,
        lambda x: x.t().contiguous().view(-1)[: x.numel() // 2 + 1],
        lambda x: x + torch.arange(len(x))[:, None] + x.new_ones(max(x.size(1), 3))[: x.size(1)],
        lambda x: F.pad(x, (0, -x.size(1) % 4)).unflatten(1, (-1, 4)).amax(2),
        lambda x: torch.zeros(x.size(0), 2).index_fill(1, torch.tensor([1]), 3) + x[:, -1:],
        lambda x: F.interpolate(x[None], scale_factor=1.5).squeeze(0),
        lambda x: x[:, :1].squeeze(),
        lambda x: x / math.sqrt(x.size(1)) + torch.tensor([[x.size(0) / 2, 1], x.shape]).sum(),
        lambda x: F.one_hot(x.argmax(1), 9) * x.take_along_dim(x.argmin(1, True), 1),
        lambda x: (x.cumsum(1) if x.size(1) > 1 else x + 3) * torch.tensor(2 if x.size(0) == 1 else 5),
    ],
)
def test_every_size_may_vary_even_a_size_of_one(function, tmp_path):
    frit.export(function, [torch.randn(1, 6)], tmp_path)
    for shape in ((1, 6), (3, 9), (4, 1)):
        x = torch.randn(shape)
        torch.testing.assert_close(run_exported(tmp_path, x), [function(x)])


def branches(x):
    return x * 2 if x.size(0) > 4 else x


@pytest.mark.parametrize(
    ("function", "example", "call", "message"),
    [
        (branches, [(6, 2)], [(3, 2)], "input0 has 3 rows, but the export needs more than 4"),
        (branches, [(1, 2)], [(9, 5)], "input0 has 9 rows, but the export needs at most 4"),
        (
            branches,
            [(6, 2)],
            [(6,)],
            "input0 has shape [6], of rank 1, but the export needs rank 2, as in [6, 2]",
        ),
        (nn.Linear(4, 3), [(4, 4)], [(5, 5)], "input0 has 5 columns, but the export needs 4"),
        (lambda x: x * int(x.size(0)), [(3,)], [(5,)], "input0 has 5 elements, but the export needs 3"),
        (
            lambda x: sum(x.unbind(2)),
            [(1, 1, 2)],
            [(2, 1, 3)],
            "input0 has size 3 in dimension 2, but the export needs 2",
        ),
        (
            lambda x: x.view(-1, 4),
            [(8,)],
            [(9,)],
            "input0 has 9 elements, but the export needs a size such as 8",
        ),
        (
            lambda x: x * x.squeeze().dim(),
            [(2, 2, 2, 2)],
            [(2, 2, 1, 2)],
            "input0 has size 1 in dimension 2, but the export needs more than 1",
        ),
        (
            torch.add,
            [(1, 8)] * 2,
            [(3, 7), (3, 5)],
            "input1 has 5 columns, but the export needs 7, as input0 has 7 columns",
        ),
    ],
)
def test_a_size_that_breaks_a_guard_is_named(function, example, call, message, tmp_path):
    frit.export(function, [torch.ones(shape) for shape in example], tmp_path)
    assert refusal(tmp_path, *map(torch.ones, call)) == message


def test_a_dtype_is_guarded_only_if_python_looked_at_it(tmp_path):
    frit.export(lambda x, y: (~x if x.dtype == torch.bool else x) * y, [torch.ones(2)] * 2, tmp_path)
    assert run_exported(tmp_path, torch.ones(1), torch.tensor([3])) == [3]
    assert (
        refusal(tmp_path, torch.ones(1) > 0, torch.ones(1)) == "input0 is bool, but the export needs float32"
    )


def test_dynamic_shapes_narrows_what_may_vary(tmp_path):
    def function(x, *, y):
        return x.sum() + y.sum()

    rows, x, y = Dim("rows", min=2, max=8), torch.ones(3, 4), torch.ones(7)
    for shapes in ({"x": {0: rows}, "y": [2 * rows + 1]}, ((rows, Dim.STATIC), {0: 2 * rows + 1})):
        frit.export(function, [x], tmp_path, kwargs={"y": y}, dynamic_shapes=shapes)
        assert run_exported(tmp_path, torch.ones(5, 4), torch.ones(11)) == [31]
        assert "input0 has 5 columns, but the export needs 4" in refusal(tmp_path, torch.ones(3, 5), y)
        assert "y has 9 elements" in refusal(tmp_path, x, torch.ones(9)) + refusal(
            tmp_path, torch.ones(9, 4), torch.ones(9)
        )
        assert "input0 has 9 rows" in refusal(tmp_path, torch.ones(9, 4), torch.ones(19))
    frit.export(function, [x], tmp_path, kwargs={"y": y}, dynamic_shapes=False)
    assert refusal(tmp_path, x, torch.ones(9)) == "y has 9 elements, but the export needs 7"
    for shapes, message in (
        ({"z": None}, "keys"),
        ([{2: rows}, None], "rank 2"),
        ([None, [Dim("n", max=5)]], "lacks"),
    ):
        with pytest.raises(frit.Error, match=message):
            frit.export(function, [x], tmp_path, kwargs={"y": y}, dynamic_shapes=shapes)


def test_what_cannot_be_traced_symbolically_is_guarded(tmp_path):
    with pytest.warns(UserWarning, match=r"only the example's sizes.*test_export.py.*hashable"):
        frit.export(lambda x: x * {3: 5}[x.size(0)], [torch.ones(3)], tmp_path)
    assert run_exported(tmp_path, torch.ones(3))[0].tolist() == [5, 5, 5]
    assert refusal(tmp_path, torch.ones(4)) == "input0 has 4 elements, but the export needs 3"


def test_every_missing_op_is_listed_with_its_line(tmp_path):
    def function(x):
        y = eager_only(x)
        return torch.geqrf(y + 1)[0]

    with pytest.raises(frit.Error) as caught:
        frit.export(function, [torch.ones(2, 2)], tmp_path)
    first, second = str(caught.value).splitlines()
    assert first.startswith("test_export.py:") and "y = eager_only(x): tests::eager_only" in first
    assert "torch.geqrf(y + 1)[0]: aten::geqrf" in second


def test_a_module_may_keep_scratch_tensors_but_not_state(tmp_path):
    class Keeps(nn.Module):
        def forward(self, x):
            self.kept, self.rows = x * 2 + getattr(self, "kept", 0), x.size(0)
            return self.kept

    module = Keeps()
    frit.export(module, [torch.ones(2)], tmp_path)
    assert not hasattr(module, "kept") and type(getattr(module, "rows", 2)) is int
    module(torch.ones(2))
    with pytest.raises(frit.Error, match="attribute kept"):
        frit.export(module, [torch.ones(2)], tmp_path)


def test_an_object_among_the_results_is_left_out(tmp_path):
    with pytest.warns(UserWarning, match="leaves out a result of type object"):
        frit.export(lambda x: (object(), -x), [torch.ones(1)], tmp_path)
    assert run_exported(tmp_path, torch.ones(1)) == [-1]
    with pytest.raises(frit.Error, match="cannot return a object"):
        frit.export(lambda x: object(), [torch.ones(1)], tmp_path)


def test_a_wrong_weight_is_named(tmp_path):
    frit.export(nn.Linear(2, 3), [torch.ones(2)], tmp_path)
    graph, weight = frit.Graph.load(tmp_path / "graph.ir"), torch.ones(3, 2)
    message = r"the weight bias is float64 \[1\], but the export needs float32 \[3\]"
    wrong = torch.ones(1, dtype=torch.float64)
    with pytest.raises(frit.Error, match=message):
        graph.bind("bias", wrong)
    with pytest.raises(frit.Error, match=message):
        frit.get_or_compile(graph, [torch.ones(2), weight, wrong])
    for weights, expected in (({"bias": wrong}, message), ({}, "the weight bias is missing")):
        save_file({"weight": weight, **weights}, tmp_path / "weights.safetensors")
        with pytest.raises(frit.Error, match=expected):
            frit.Graph.load(tmp_path)


def test_the_command_runs_a_folder_on_any_kind_of_file(tmp_path):
    def run(*files):
        words = [COMMAND, "run", ".", *files, "-o", "out.npy"]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)

    layer = nn.Linear(2, 2).requires_grad_(False)
    (tmp_path / ".frit-export-killed").mkdir()
    frit.export(
        lambda x, mask: layer(x) * mask, [torch.ones(1, 2)], tmp_path, kwargs={"mask": torch.ones(1, 2)}
    )
    assert not (tmp_path / ".frit-export-killed").exists()
    x, mask = torch.randn(2, 3, 2)
    np.savez(tmp_path / "named.npz", mask=mask.numpy(), input0=x.numpy())
    np.savez_compressed(tmp_path / "ordered.npz", x.numpy(), mask.numpy())
    save_file(
        {"input0": x.clone(), "input1": mask.clone(), "unused": torch.zeros(1, dtype=torch.uint32)},
        tmp_path / "in.safetensors",
    )
    for file in ("named.npz", "ordered.npz", "in.safetensors"):
        assert run(file).returncode == 0
        torch.testing.assert_close(torch.from_numpy(np.load(tmp_path / "out.npy")), layer(x) * mask)
    np.savez(tmp_path / "wrong.npz", x.numpy(), mask[:2].numpy())
    (tmp_path / "cut.npz").write_bytes((tmp_path / "named.npz").read_bytes()[:200])
    for file, message in (
        ("wrong.npz", "mask has 2 rows, but the export needs 3"),
        ("cut.npz", "not a .npz file"),
    ):
        outcome = run(file)
        assert outcome.returncode == 1 and outcome.stderr.count("\n") == 1 and message in outcome.stderr


def test_the_command_takes_a_seed(tmp_path):
    frit.export(torch.rand_like, [torch.ones(8)], tmp_path)
    first, again, other = (
        subprocess.check_output([COMMAND, "run", tmp_path, "--seed", seed]) for seed in "112"
    )
    assert first == again != other
