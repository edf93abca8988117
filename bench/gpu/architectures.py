"""Kinds of network that torchvision, timm and transformers do not have, at their usual widths."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import Conv1d, Conv2d, Linear, Sequential, functional


class Wired(nn.Module):  # type: ignore[misc]
    """Calls a function with its parts, and then with its inputs."""

    def __init__(self, function: Callable[..., Any], *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*self.parts, *inputs)


def residual(*layers: nn.Module, factor: float = 1) -> nn.Module:
    if factor == 1:
        return Wired(lambda branch, x: x + branch(x), Sequential(*layers))
    return Wired(lambda branch, x: x + factor * branch(x), Sequential(*layers))


def beside(*layers: nn.Module) -> nn.Module:
    return Wired(lambda branch, x: torch.cat((x, branch(x)), 1), Sequential(*layers))


def same(before: int, after: int, size: int = 3, stride: int = 1) -> nn.Module:
    return Conv2d(before, after, size, stride, size // 2)


def attention(width: int, heads: int, causal: bool = False) -> nn.Module:
    def attend(project: nn.Module, out: nn.Module, x: Tensor) -> Any:
        q, k, v = project(x).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
        return out(mixed.transpose(1, 2).flatten(2))

    return Wired(attend, Linear(width, 3 * width), Linear(width, width))


def feed_forward(width: int, activation: nn.Module) -> nn.Module:
    return Sequential(
        nn.LayerNorm(width), Linear(width, 4 * width), activation, Linear(4 * width, width)
    )


def encoder(width: int, heads: int, depth: int) -> nn.Module:
    layers = []
    for _ in range(depth):
        layers += [residual(nn.LayerNorm(width), attention(width, heads))]
        layers += [residual(feed_forward(width, nn.GELU()))]
    return Sequential(*layers)


def on_pixels(*layers: nn.Module) -> nn.Module:
    """Takes each pixel for a token."""
    return Wired(
        lambda net, x: net(x.flatten(2).transpose(1, 2)).transpose(1, 2).reshape(x.shape),
        Sequential(*layers),
    )


def normalized_block(before: int, after: int) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (before, after):
        layers += [nn.GroupNorm(32, width), nn.SiLU(), same(width, after)]
    if before == after:
        return residual(*layers)
    return Wired(lambda a, b, x: a(x) + b(x), same(before, after, 1), Sequential(*layers))


def spatial_transformer(width: int) -> nn.Module:
    def gate(x: Tensor) -> Any:
        value, gates = x.chunk(2, -1)
        return value * functional.gelu(gates)

    widen = Sequential(nn.LayerNorm(width), Linear(width, 8 * width))
    return residual(
        nn.GroupNorm(32, width),
        same(width, width, 1),
        on_pixels(
            residual(nn.LayerNorm(width), attention(width, 8)),
            residual(widen, Wired(gate), Linear(4 * width, width)),
        ),
        same(width, width, 1),
    )


def diffusion_unet(widths: list[int], attends: bool) -> nn.Module:
    def stage(before: int, after: int) -> nn.Module:
        block = normalized_block(before, after)
        return Sequential(block, spatial_transformer(after)) if attends else block

    net = stage(widths[-1], widths[-1])
    for deeper, own in pairwise(reversed(widths)):
        below = beside(same(own, deeper, 3, 2), net, nn.Upsample(scale_factor=2))
        net = Sequential(stage(own, own), below, stage(own + deeper, own))
    return Sequential(
        same(4, widths[0]), net, nn.GroupNorm(32, widths[0]), nn.SiLU(), same(widths[0], 4)
    )


def autoencoder_decoder() -> nn.Module:
    layers = [same(4, 512), normalized_block(512, 512)]
    layers += [residual(nn.GroupNorm(32, 512), on_pixels(attention(512, 1)))]
    for before, after in pairwise((512, 512, 256, 128)):
        layers += [
            nn.Upsample(scale_factor=2),
            same(before, before),
            normalized_block(before, after),
        ]
    return Sequential(*layers, nn.GroupNorm(32, 128), nn.SiLU(), same(128, 3))


def esrgan() -> nn.Module:
    def dense(convolutions: nn.ModuleList, x: Tensor) -> Any:
        parts = [x]
        for convolution in convolutions[:-1]:
            parts.append(functional.leaky_relu(convolution(torch.cat(parts, 1)), 0.2))
        return convolutions[-1](torch.cat(parts, 1)) * 0.2 + x

    def block() -> nn.Module:
        return Wired(
            dense, nn.ModuleList(same(64 + 32 * i, 64 if i == 4 else 32) for i in range(5))
        )

    layers = [same(3, 64), *(residual(block(), block(), block(), factor=0.2) for _ in range(2))]
    for _ in range(2):
        layers += [nn.Upsample(scale_factor=2), same(64, 64), nn.LeakyReLU(0.2)]
    return Sequential(*layers, same(64, 3))


def edsr() -> nn.Module:
    body = residual(*(residual(same(64, 64), nn.ReLU(), same(64, 64)) for _ in range(8)))
    doublings = (Sequential(same(64, 256), nn.PixelShuffle(2)) for _ in range(2))
    return Sequential(same(3, 64), body, *doublings, same(64, 3))


def style_transfer() -> nn.Module:
    def layer(before: int, after: int, size: int = 3, stride: int = 1) -> nn.Module:
        return Sequential(
            nn.ReflectionPad2d(size // 2),
            Conv2d(before, after, size, stride),
            nn.InstanceNorm2d(after, affine=True),
        )

    layers = [layer(3, 32, 9), nn.ReLU(), layer(32, 64, 3, 2), nn.ReLU(), layer(64, 128, 3, 2)]
    layers += [residual(layer(128, 128), nn.ReLU(), layer(128, 128)) for _ in range(4)]
    for width in (128, 64):
        layers += [nn.Upsample(scale_factor=2), layer(width, width // 2), nn.ReLU()]
    return Sequential(*layers, nn.ReflectionPad2d(4), Conv2d(32, 3, 9))


def segmentation_unet(axes: int, widths: list[int]) -> nn.Module:
    def kind(name: str) -> Any:
        return getattr(nn, f"{name}{axes}d")

    def twice(before: int, after: int) -> nn.Module:
        layers = []
        for width in (before, after):
            norm = kind("BatchNorm" if axes == 2 else "InstanceNorm")(after, affine=True)
            layers += [kind("Conv")(width, after, 3, padding=1), norm, nn.LeakyReLU()]
        return Sequential(*layers)

    net: nn.Module = nn.Identity()
    for deeper, own in pairwise(reversed(widths)):
        up = kind("ConvTranspose")(deeper, own, 2, 2)
        net = Sequential(
            beside(kind("MaxPool")(2), twice(own, deeper), net, up), twice(2 * own, own)
        )
    return Sequential(twice(1, widths[0]), net, kind("Conv")(widths[0], 3, 1))


def detector() -> nn.Module:
    """In the manner of YOLO: cross-stage blocks, pooling at several sizes, a feature pyramid."""

    def unit(before: int, after: int, size: int = 1, stride: int = 1) -> nn.Module:
        return Sequential(same(before, after, size, stride), nn.BatchNorm2d(after), nn.SiLU())

    def chained(first: nn.Module, steps: nn.ModuleList, last: nn.Module, x: Tensor) -> Any:
        parts = list(first(x).chunk(2, 1)) if len(steps) < 3 else [first(x)]
        for step in steps:
            parts.append(step(parts[-1]))
        return last(torch.cat(parts, 1))

    def stage(before: int, after: int, depth: int = 1) -> nn.Module:
        half = after // 2
        steps = (residual(unit(half, half, 3), unit(half, half, 3)) for _ in range(depth))
        return Wired(
            chained, unit(before, after), nn.ModuleList(steps), unit((2 + depth) * half, after)
        )

    def detect(down: nn.ModuleList, up: nn.ModuleList, heads: nn.ModuleList, x: Tensor) -> Any:
        levels = [x := part(x) for part in down]
        for level, merge in zip((1, 0), up, strict=True):
            larger = functional.interpolate(levels[level + 1], scale_factor=2.0)
            levels[level] = merge(torch.cat((larger, levels[level]), 1))
        found = torch.cat([head(y).flatten(2) for head, y in zip(heads, levels, strict=True)], 2)
        boxes = found[:, :64].unflatten(1, (4, 16)).softmax(2)
        bins = torch.arange(16, device=x.device, dtype=x.dtype)[:, None]
        return torch.cat(((boxes * bins).sum(2), found[:, 64:].sigmoid()), 1)

    pools = nn.ModuleList(nn.MaxPool2d(5, 1, 2) for _ in range(3))
    stem = [unit(3, 32, 3, 2), unit(32, 64, 3, 2), stage(64, 64), unit(64, 128, 3, 2)]
    pooled = Wired(chained, unit(512, 256), pools, unit(1024, 512))
    down = [
        Sequential(*stem, stage(128, 128, 2)),
        Sequential(unit(128, 256, 3, 2), stage(256, 256, 2)),
        Sequential(unit(256, 512, 3, 2), stage(512, 512), pooled),
    ]
    heads = (
        Sequential(unit(w, 128, 3), unit(128, 128, 3), same(128, 144, 1)) for w in (128, 256, 512)
    )
    up = [stage(768, 256), stage(384, 128)]
    return Wired(detect, nn.ModuleList(down), nn.ModuleList(up), nn.ModuleList(heads))


def vocoder() -> nn.Module:
    """In the manner of HiFi-GAN."""

    def stack(width: int, size: int) -> nn.Module:
        def half(dilation: int) -> nn.Module:
            convolution = Conv1d(width, width, size, 1, size // 2 * dilation, dilation)
            return Sequential(nn.LeakyReLU(0.1), convolution)

        return Sequential(*(residual(half(dilation), half(1)) for dilation in (1, 3, 5)))

    layers, width = [Conv1d(80, 512, 7, padding=3)], 512
    for rate in (8, 8, 2, 2):
        layers += [
            nn.LeakyReLU(0.1),
            nn.ConvTranspose1d(width, width // 2, 2 * rate, rate, rate // 2),
        ]
        width //= 2
        layers += [Wired(lambda a, b, x: (a(x) + b(x)) / 2, stack(width, 3), stack(width, 11))]
    return Sequential(*layers, nn.LeakyReLU(), Conv1d(width, 1, 7, padding=3), nn.Tanh())


def wavenet() -> nn.Module:
    def gate(x: Tensor) -> Any:
        value, gates = x.chunk(2, 1)
        return value.tanh() * gates.sigmoid()

    layers = (
        residual(Conv1d(128, 256, 3, 1, 2**i, 2**i), Wired(gate), Conv1d(128, 128, 1))
        for i in range(10)
    )
    return Sequential(Conv1d(1, 128, 1), *layers, nn.ReLU(), Conv1d(128, 1, 1))


def conformer() -> nn.Module:
    width, layers = 512, []
    for _ in range(4):
        convolutions = Sequential(
            Conv1d(width, 2 * width, 1),
            nn.GLU(1),
            Conv1d(width, width, 31, padding=15, groups=width),
            nn.BatchNorm1d(width),
            nn.SiLU(),
            Conv1d(width, width, 1),
        )
        over_time = Wired(lambda net, x: net(x.transpose(1, 2)).transpose(1, 2), convolutions)
        layers += [
            residual(feed_forward(width, nn.SiLU()), factor=0.5),
            residual(nn.LayerNorm(width), attention(width, 8)),
            residual(nn.LayerNorm(width), over_time),
            residual(feed_forward(width, nn.SiLU()), factor=0.5),
            nn.LayerNorm(width),
        ]
    return Sequential(Linear(320, width), *layers)


def diffusion_transformer() -> nn.Module:
    """Each block's norms and residuals are modulated by the mean token."""

    def modulated(condition: nn.Module, branch: nn.Module, x: Tensor) -> Any:
        shift, scale, gate = condition(x.mean(1, keepdim=True)).chunk(3, 2)
        return x + gate * branch(functional.layer_norm(x, (1152,)) * (1 + scale) + shift)

    layers = []
    for _ in range(4):
        widen = Sequential(Linear(1152, 4608), nn.GELU("tanh"), Linear(4608, 1152))
        for branch in (attention(1152, 16), widen):
            layers.append(Wired(modulated, Sequential(nn.SiLU(), Linear(1152, 3456)), branch))
    return Sequential(Linear(16, 1152), *layers, Linear(1152, 32))


def text_classifier() -> nn.Module:
    body = Sequential(nn.Embedding(8192, 512), encoder(512, 8, 4), nn.LayerNorm(512))
    return Wired(lambda net, head, x: head(net(x).mean(1)), body, Linear(512, 10))
