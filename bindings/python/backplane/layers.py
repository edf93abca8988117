"""The common layers, which are those of C++.

A layer is any function of a `Scope` and a `Value`, or of a `Value` alone. It holds no weights, and
takes the size of its input from the input itself. The names, shapes and starting distributions of
the weights are PyTorch's.
"""

import math

from . import _native
from ._arguments import extent, number, refuse
from ._operators import Value, node
from ._tracing import Layer, Scope, apply

__all__ = [
    "Layer",
    "Scope",
    "average_pool",
    "batch_norm",
    "convolution",
    "dropout",
    "embedding",
    "flatten",
    "gelu",
    "global_average_pool",
    "layer_norm",
    "linear",
    "log_probabilities",
    "max_pool",
    "relu",
    "self_attention",
    "sequential",
]


def _layer(native: _native.Layer) -> Layer:
    def forward(at: Scope, x: Value) -> Value:
        if not isinstance(at, Scope) or not isinstance(x, Value):
            refuse("a layer's arguments", (at, x), "a Scope and a Value")
        return Value(x._builder, native.apply(at._native, x._builder, x._index), in_layer=True)

    return forward


def sequential(*parts: Layer) -> Layer:
    """Each layer's scope is its position."""
    for part in parts:
        if not callable(part):
            refuse("a part of sequential", part, "a layer, given as an argument of its own")

    def forward(at: Scope, x: Value) -> Value:
        for position, part in enumerate(parts):
            x = apply(part, at / position, [x])
        return x

    return forward


def linear(features: int, *, bias: bool = True) -> Layer:
    """Along the last axis."""
    return _layer(_native.Layer.linear(extent("features", features, 1), bool(bias)))


def convolution(
    channels: int,
    window: int,
    *,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
    bias: bool = True,
) -> Layer:
    """Over as many spatial axes as the input has, after the batch and the channels."""
    native = _native.Layer.convolution(
        extent("channels", channels, 1),
        *_window(window, stride, padding),
        extent("dilation", dilation, 1),
        extent("groups", groups, 1),
        bool(bias),
    )
    return _layer(native)


def _window(window: int, stride: int | None, padding: int) -> tuple[int, int, int]:
    size = extent("window", window, 1)
    return size, size if stride is None else extent("stride", stride, 1), extent("padding", padding)


def max_pool(window: int, *, stride: int | None = None, padding: int = 0) -> Layer:
    """By default the stride is the window's size."""
    return _layer(_native.Layer.max_pool(*_window(window, stride, padding)))


def average_pool(window: int, *, stride: int | None = None, padding: int = 0) -> Layer:
    """It counts the padding as zeros."""
    return _layer(_native.Layer.average_pool(*_window(window, stride, padding)))


def dropout(ratio: float) -> Layer:
    return _layer(_native.Layer.dropout(number("ratio", ratio)))


def batch_norm(*, momentum: float = 0.1, epsilon: float = 1e-5) -> Layer:
    return _layer(
        _native.Layer.batch_norm(number("momentum", momentum), number("epsilon", epsilon))
    )


def layer_norm(*, epsilon: float = 1e-5) -> Layer:
    """Over the last axis."""
    return _layer(_native.Layer.layer_norm(number("epsilon", epsilon)))


def embedding(count: int, width: int) -> Layer:
    """Turns each int32 or int64 index into a vector."""
    return _layer(_native.Layer.embedding(extent("count", count, 1), extent("width", width, 1)))


def self_attention(heads: int, *, causal: bool = False) -> Layer:
    """On [batch, tokens, width], with the linear layers "qkv" and "out"."""
    return _layer(_native.Layer.self_attention(extent("heads", heads, 1), bool(causal)))


def flatten(x: Value) -> Value:
    """Joins all axes after the batch."""
    return x.reshape([x.shape[0], math.prod(x.shape[1:])])


def global_average_pool(x: Value) -> Value:
    """The mean over all axes after the batch and the channels, which leaves [batch, channels]."""
    pooled: Value = node("reduce_mean", x, axes=range(2, len(x.shape)))
    return pooled.reshape(x.shape[:2])


def relu(x: Value) -> Value:
    result: Value = node("relu", x)
    return result


def gelu(x: Value) -> Value:
    result: Value = node("gelu", x)
    return result


def log_probabilities(x: Value) -> Value:
    """Over the last axis."""
    result: Value = node("log_softmax", x, axis=-1)
    return result
