"""The workloads in JAX, for XLA to compile."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import Array, lax, nn

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")


def lstm_cell(from_input: Array, from_hidden: Array, bias: Array, cell: Array) -> tuple[Array, Array]:
    i, f, g, o = jnp.split(from_input + from_hidden + bias, 4, 1)
    cell = nn.sigmoid(f) * cell + nn.sigmoid(i) * jnp.tanh(g)
    return nn.sigmoid(o) * jnp.tanh(cell), cell


def adam_step(weight: Array, grad: Array, mean: Array, var: Array) -> tuple[Array, Array, Array]:
    mean = 0.9 * mean + 0.1 * grad
    var = 0.999 * var + 0.001 * grad * grad
    return weight - 1e-3 * mean / (jnp.sqrt(var) + 1e-8), mean, var


def black_scholes(spot: Array, strike: Array, years: Array) -> Array:
    spread = 0.3 * jnp.sqrt(years)
    d1 = (jnp.log(spot / strike) + 0.065 * years) / spread
    cdf1, cdf2 = (0.5 + 0.5 * lax.erf(d * 0.7071067811865476) for d in (d1, d1 - spread))
    return spot * cdf1 - strike * jnp.exp(-0.02 * years) * cdf2


def box_iou(a: Array, b: Array) -> Array:
    side = jnp.maximum(jnp.minimum(a[:, None, 2:], b[:, 2:]) - jnp.maximum(a[:, None, :2], b[:, :2]), 0)
    overlap = side[..., 0] * side[..., 1]
    area_a, area_b = ((box[:, 2] - box[:, 0]) * (box[:, 3] - box[:, 1]) for box in (a, b))
    return overlap / (area_a[:, None] + area_b - overlap)


def nbody_forces(position: Array, mass: Array) -> Array:
    offset = position[None] - position[:, None]
    return (offset * (mass * lax.rsqrt((offset * offset).sum(-1) + 0.01) ** 3)[..., None]).sum(1)


def rms_norm(x: Array, weight: Array) -> Array:
    wide = x.astype(jnp.float32)
    return weight * (wide * lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)


def standardize(x: Array, axes: int | tuple[int, ...]) -> Array:
    return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)


def channel(values: Array) -> Array:
    return values[:, None, None]


def batch_norm(x: Array, mean: Array, var: Array) -> Array:
    return (x - channel(mean)) * channel(lax.rsqrt(var + 1e-5))


def conv(x: Array, weight: Array, stride: int = 1, groups: int = 1) -> Array:
    return lax.conv_general_dilated(x, weight, (stride, stride), [(1, 1)] * 2, feature_group_count=groups)


def halves(gate: Callable, x: Array) -> Array:
    front, back = jnp.split(x, 2, -1)
    return gate(front) * back


def heat_stencil(u: Array) -> Array:
    centre = u[1:-1, 1:-1]
    return centre + 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)


def alpha_blend(front: Array, back: Array, alpha: Array) -> Array:
    share = alpha.astype(jnp.float32) / 255
    return (front * share + back * (1 - share)).astype(jnp.uint8)


def huber_loss(x: Array, y: Array) -> Array:
    error = jnp.abs(x - y)
    return jnp.where(error < 1, 0.5 * error * error, error - 0.5).mean()


def depthwise_weight_gradient(gradient: Array, x: Array, weight: Array) -> Array:
    def forward(weight: Array) -> Array:
        return lax.conv_general_dilated(x, weight, (1, 1), "SAME", feature_group_count=len(weight))

    return jax.vjp(forward, weight)[1](gradient)[0]


def tiny_tensors(state: Array, matrix: Array, bias: Array) -> Array:
    for _ in range(6):
        state = jnp.tanh(state @ matrix + bias)
        state = state - state.mean(0)
    return state


FUNCTIONS: dict[str, Callable] = {
    "lstm_cell": lstm_cell,
    "bias_gelu": lambda x, bias: nn.gelu(x + bias, approximate=False),
    "swiglu_bf16": lambda x: halves(nn.silu, x),
    "adam_step": adam_step,
    "black_scholes_f64": black_scholes,
    "box_iou": box_iou,
    "transpose_add": lambda x, y: nn.relu(x + y.T),
    "rope_bf16": lambda x, cos, sin: x * cos + jnp.concatenate([-x[..., 64:], x[..., :64]], -1) * sin,
    "batch_norm_add_relu": lambda x, skip, mean, var, weight, bias: nn.relu(
        batch_norm(x, mean, var) * channel(weight) + channel(bias) + skip
    ),
    "masked_softmax": lambda scores, mask: nn.softmax(jnp.where(mask, -jnp.inf, scores * 0.125)),
    "add_layer_norm": lambda x, skip, weight, bias: standardize(x + skip, -1) * weight + bias,
    "rms_norm_bf16": rms_norm,
    "cross_entropy": lambda logits, target: -jnp.take_along_axis(nn.log_softmax(logits), target, 1).mean(),
    "column_sums": lambda grad, x: ((grad * x).sum(0), grad.sum(0)),
    "nbody_forces": nbody_forces,
    "linear_gelu": lambda x, weight, bias: nn.gelu(x @ weight.T + bias, approximate=False),
    "conv_batch_norm_relu": lambda x, weight, mean, var: nn.relu(batch_norm(conv(x, weight), mean, var)),
    "depthwise_hardswish": lambda x, weight, bias: nn.hard_swish(conv(x, weight, groups=96) + channel(bias)),
    "einsum_attention": lambda q, k, v: nn.softmax(jnp.einsum("bhqd,bhkd->bhqk", q, k) * 0.125) @ v,
    "heat_stencil": heat_stencil,
    "image_normalize": lambda image, mean, deviation: (
        (image.astype(jnp.float32) / 255 - mean) / deviation
    ).transpose(0, 3, 1, 2),
    "alpha_blend": alpha_blend,
    "group_norm_silu_channels_last": lambda x, weight, bias: nn.silu(
        standardize(x.reshape(len(x), 8, -1), -1).reshape(x.shape) * channel(weight) + channel(bias)
    ),
    "softmax_over_channels": lambda x: nn.softmax(x, 1),
    "variance_over_tokens": lambda x: (x.var(1, ddof=1), x.mean(1)),
    "normalize_vectors": lambda x: x / jnp.maximum(jnp.linalg.norm(x, axis=-1, keepdims=True), 1e-12),
    "short_logsumexp": lambda x: nn.logsumexp(x, -1),
    "row_argmax": lambda x: x.argmax(-1),
    "geglu_float16": lambda x: halves(nn.gelu, x),
    "huber_loss": huber_loss,
    "relu_max_pool": lambda x: lax.reduce_window(
        nn.relu(x), -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0)] * 2 + [(1, 1)] * 2
    ),
    "ragged_matmul_tanh": lambda x, weight, bias: jnp.tanh(x @ weight + bias),
    "strided_conv_silu": lambda x, weight, bias: nn.silu(conv(x, weight, stride=2) + channel(bias)),
    "causal_attention": lambda q, k, v: (
        nn.softmax(jnp.where(jnp.tri(q.shape[2], dtype=bool), q @ k.mT * 0.125, -jnp.inf)) @ v
    ),
    "transposed_conv_relu": lambda x, weight: nn.relu(
        lax.conv_general_dilated(x, jnp.flip(weight, (2, 3)).swapaxes(0, 1), (1, 1), [(1, 2)] * 2, (2, 2))
    ),
    "depthwise_layer_norm": lambda x, weight: standardize(
        lax.conv_general_dilated(x, weight, (1, 1), "SAME", feature_group_count=80).transpose(0, 2, 3, 1), -1
    ),
    "short_dot": lambda x, y: (x * y).sum(-1),
    "pairwise_distance": lambda a, b: jnp.sqrt(((a[:, None] - b[None]) ** 2).sum(-1)),
    "sine_features": lambda position, frequency: jnp.concatenate(
        [jnp.sin(position * frequency), jnp.cos(position * frequency)], -1
    ),
    "reflection_pad": lambda x: jnp.pad(x, [(0, 0)] * 2 + [(2, 2)] * 2, "reflect"),
    "row_cumsum": lambda x: x.cumsum(-1),
    "depthwise_weight_gradient": depthwise_weight_gradient,
    "tiny_tensors": tiny_tensors,
}


def contender(name: str, inputs: list[torch.Tensor]) -> Callable[[], Any]:
    arrays = [jnp.array(jnp.from_dlpack(tensor.contiguous()), copy=True) for tensor in inputs]
    compiled = jax.jit(FUNCTIONS[name])
    return lambda: jax.block_until_ready(compiled(*arrays))
