"""PyTorch's CUDA tensors. All but the first test need a GPU."""

import frit
import pytest
import torch
import torch.nn.functional as F
import torchvision
from frit import _split
from support import assert_same
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")


@pytest.mark.parametrize("has_cuda", [False, True])
def test_what_has_no_cuda_kernel_is_left_to_pytorch(monkeypatch, has_cuda):
    def function(x):
        return torch.ops.aten._fft_r2c(x.relu().sort()[0], [0], 0, True)

    monkeypatch.setattr(_split, "_has_cuda", lambda: has_cuda)
    module = make_fx(function, tracing_mode="fake")(torch.ones(8))
    with FakeTensorMode():
        for node in module.graph.nodes:
            node.meta["val"] = torch.utils._pytree.tree_map_only(
                torch.Tensor,
                lambda each: torch.empty(each.shape, dtype=each.dtype, device="cuda"),
                node.meta.get("val"),
            )
    left = {str(node.target) for node in _split.split(module, (), False, "exact").graph.nodes}
    assert "aten._fft_r2c.default" in left
    assert ("aten.relu.default" in left) == ("aten.sort.default" in left) == (not has_cuda)


@needs_gpu
def test_a_bad_index_is_an_error_of_its_own_call():
    embed = torch.compile(lambda rows, table: F.embedding(rows, table) * 2, backend="frit")
    table = torch.randn(3, 4, device="cuda")
    with pytest.raises(frit.Error, match="embedding"):
        embed(torch.tensor([0, 3], device="cuda"), table)
    assert_same(embed(torch.tensor([0, 1], device="cuda"), table), table[:2] * 2)


@needs_gpu
def test_temporaries_come_from_pytorchs_allocator():
    centre = frit.compile(lambda x: x - x.cumsum(0).flip(0))
    x = torch.randn(256, 1024, device="cuda")
    centre(x)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    centre(x)
    assert torch.cuda.max_memory_allocated() - before >= 2 * x.nbytes


@needs_gpu
def test_a_cpu_scalar_goes_with_cuda_tensors():
    x = torch.randn(5, device="cuda")
    assert_same(frit.compile(torch.mul)(torch.tensor(3.0), x), x * 3)


def bert():
    transformers = pytest.importorskip("transformers")
    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=2, return_dict=False))
    return model, lambda: torch.randint(1000, (2, 32), device="cuda")


def resnet():
    return torchvision.models.resnet18(), lambda: torch.randn(2, 3, 64, 64, device="cuda")


@needs_gpu
@pytest.mark.parametrize("make", [resnet, bert])
def test_a_model_gives_eagers_results_with_and_without_capture(monkeypatch, make):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model, draw = make()
    compiled = torch.compile(model.eval().cuda(), backend="frit")
    x, graph = draw(), torch.cuda.CUDAGraph()
    with torch.no_grad():
        before = frit.counters().get("kernels_launched", 0)
        torch.testing.assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)
        assert frit.counters()["kernels_launched"] > before
        with torch.cuda.graph(graph):
            result = compiled(x)
        x.copy_(draw())
        graph.replay()
        torch.testing.assert_close(result, model(x), rtol=1e-4, atol=1e-4)
