"""Workloads of other kinds and at odd sizes, to check that tuning carries over."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .workloads import positive, workload


def pixels(*shape: int) -> Tensor:
    return torch.randint(256, shape, dtype=torch.uint8)


def channels_last(*shape: int) -> Tensor:
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


@workload("other", lambda n: [(n, n + 4)], 101, 2501, 9001)
def heat_stencil(u: Tensor) -> Tensor:
    centre = u[1:-1, 1:-1]
    return centre + 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)


@workload("other", lambda n: [pixels(n, 225, 225, 3), positive(3), positive(3)], 1, 48, 384)
def image_normalize(image: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    return ((image.float() / 255 - mean) / deviation).permute(0, 3, 1, 2).contiguous()


@workload("other", lambda n: [pixels(n, 1283, 3), pixels(n, 1283, 3), pixels(n, 1283, 1)], 8, 3001, 24001)
def alpha_blend(front: Tensor, back: Tensor, alpha: Tensor) -> Tensor:
    share = alpha.float() / 255
    return (front * share + back * (1 - share)).to(torch.uint8)


@workload("other", lambda n: [channels_last(n, 96, 27, 27), (96,), (96,)], 1, 97, 777)
def group_norm_silu_channels_last(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.silu(F.group_norm(x, 8, weight, bias))


@workload("other", lambda n: [(n, 21, 65, 65)], 1, 81, 641)
def softmax_over_channels(x: Tensor) -> Tensor:
    return torch.softmax(x, 1)


@workload("other", lambda n: [(n, 197, 383)], 1, 131, 1031)
def variance_over_tokens(x: Tensor) -> tuple[Tensor, Tensor]:
    return torch.var_mean(x, 1)


@workload("other", lambda n: [(n, 3)], 5003, 3_000_017, 30_000_017)
def normalize_vectors(x: Tensor) -> Tensor:
    return x / torch.linalg.vector_norm(x, dim=-1, keepdim=True).clamp_min(1e-12)


@workload("other", lambda n: [(n, 10)], 2003, 1_000_003, 10_000_003)
def short_logsumexp(x: Tensor) -> Tensor:
    return torch.logsumexp(x, -1)


@workload("other", lambda n: [(n, 1001)], 31, 10_007, 100_003)
def row_argmax(x: Tensor) -> Tensor:
    return x.argmax(-1)


@workload("other", lambda n: [torch.randn(n, 2 * 1365).half()], 15, 6001, 48_001)
def geglu_float16(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return F.gelu(gate, approximate="tanh") * up


@workload("other", lambda n: [(n,), (n,)], 30_011, 9_000_011, 90_000_011)
def huber_loss(x: Tensor, y: Tensor) -> Tensor:
    error = (x - y).abs()
    return torch.where(error < 1, 0.5 * error * error, error - 0.5).mean()


@workload("other", lambda n: [(n, 64, 57, 57)], 1, 41, 321)
def relu_max_pool(x: Tensor) -> Tensor:
    return F.max_pool2d(torch.relu(x), 3, 2, 1)


@workload("other", lambda n: [(n, 515), torch.randn(515, 1001) / 23, (1001,)], 7, 777, 7777)
def ragged_matmul_tanh(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.tanh(x @ weight + bias)


@workload("other", lambda n: [(n, 48, 57, 57), torch.randn(96, 48, 3, 3) / 21, (96,)], 1, 15, 121)
def strided_conv_silu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.silu(F.conv2d(x, weight, bias, stride=2, padding=1))


@workload("other", lambda n: [(1, 4, n, 64)] * 3, 129, 1031, 8009)
def causal_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(query, key, value, is_causal=True)


@workload("other", lambda n: [(n, 96, 28, 28), torch.randn(96, 48, 3, 3) / 15], 1, 15, 121)
def transposed_conv_relu(x: Tensor, weight: Tensor) -> Tensor:
    return F.conv_transpose2d(x, weight, stride=2, padding=1, output_padding=1).relu()


@workload("other", lambda n: [(n, 80, 28, 28), torch.randn(80, 1, 7, 7) / 7], 1, 31, 251)
def depthwise_layer_norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.layer_norm(F.conv2d(x, weight, padding=3, groups=80).permute(0, 2, 3, 1), [80])


@workload("other", lambda n: [(n, 7), (n, 7)], 3001, 1_400_003, 14_000_003)
def short_dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(-1)


@workload("other", lambda n: [(n, 19), (n + 2, 19)], 61, 1001, 7001)
def pairwise_distance(a: Tensor, b: Tensor) -> Tensor:
    return ((a[:, None] - b[None]) ** 2).sum(-1).sqrt()


@workload("other", lambda n: [(n, 1), (64,)], 301, 60_001, 600_001)
def sine_features(position: Tensor, frequency: Tensor) -> Tensor:
    return torch.cat([torch.sin(position * frequency), torch.cos(position * frequency)], -1)


@workload("other", lambda n: [(n, 32, 126, 126)], 1, 8, 64)
def reflection_pad(x: Tensor) -> Tensor:
    return F.pad(x, (2, 2, 2, 2), mode="reflect")


@workload("other", lambda n: [(n, 1001)], 31, 4001, 40001)
def row_cumsum(x: Tensor) -> Tensor:
    return x.cumsum(-1)


@workload("other", lambda n: [(n, 96, 28, 28), (n, 96, 28, 28), (96, 1, 3, 3)], 1, 16, 128)
def depthwise_weight_gradient(gradient: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    geometry = [1, 1], [1, 1], [1, 1], False, [0, 0], 96
    return torch.ops.aten.convolution_backward(gradient, x, weight, None, *geometry, [False, True, False])[1]


@workload("other", lambda n: [(4, 4), (4, 4), (4,)], 1, 1, 1)
def tiny_tensors(state: Tensor, matrix: Tensor, bias: Tensor) -> Tensor:
    for _ in range(6):
        state = torch.tanh(state @ matrix + bias)
        state = state - state.mean(0)
    return state
