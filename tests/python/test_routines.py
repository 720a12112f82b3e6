"""Routines, cuts and loops against eager PyTorch, at sizes beyond the fixtures'."""

import frit
import pytest
import torch
import torchvision
from torch import nn


@pytest.fixture(autouse=True)
def seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers_match_at_any_length(kind, freeze):
    model = kind(24, 40, num_layers=2, bidirectional=True, batch_first=True).eval()
    compiled = frit.compile(model, freeze=freeze)
    for steps in (20, 300):
        x = torch.randn(3, steps, 24)
        torch.testing.assert_close(compiled(x), model(x))


def test_a_long_sequence_takes_as_many_plans_as_a_short_one(tmp_path):
    frit.export(nn.LSTM(8, 8, num_layers=2).eval(), (torch.randn(5, 2, 8),), tmp_path)
    fusion = frit.get_or_compile(frit.Graph.load(tmp_path), [torch.randn(5, 2, 8)])

    def plans_for(steps):
        before = frit.counters()["plans"]
        fusion.run([torch.randn(steps, 2, 8)])
        return frit.counters()["plans"] - before

    assert plans_for(20) == plans_for(2000) == 3


def test_a_detector_filters_suppresses_and_counts():
    def detect(corners, scores, labels):
        confident = scores > 0.4
        boxes = torch.cat([corners, corners + 0.3], 1)[confident]
        kept = torchvision.ops.nms(boxes, scores[confident], 0.3)
        classes, counts = labels[confident][kept].unique(return_counts=True)
        return boxes[kept], classes, counts

    compiled = frit.compile(detect)
    for top in (1.0, 0.5, 0.1):
        inputs = torch.rand(500, 2), torch.rand(500) * top, torch.randint(9, (500,))
        torch.testing.assert_close(compiled(*inputs), detect(*inputs))


@pytest.mark.parametrize("length", [400, 1009, 4096])
def test_transforms_are_as_accurate_as_eager(length):
    x = torch.randn(19, length)
    exact = torch.view_as_real(torch.fft.rfft(x.double()))
    error = (frit.compile(lambda x: torch.view_as_real(torch.fft.rfft(x)))(x) - exact).norm()
    assert error < 3 * (torch.view_as_real(torch.fft.rfft(x)) - exact).norm()
