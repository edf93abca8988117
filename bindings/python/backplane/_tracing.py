"""Calls a network's Python functions while a trainer builds its graph."""

import inspect
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from . import _native
from ._arguments import choice, extents, number, refuse, text
from ._operators import Value

Layer: TypeAlias = Callable[..., Value]
Initializer: TypeAlias = Literal["constant", "uniform", "normal"]


class Scope:
    """A place in the network. It names the weights, as in "blocks.0.qkv.weight"."""

    def __init__(self, native: _native.Scope, builder: int) -> None:
        self._native, self._builder = native, builder

    def __truediv__(self, part: str | int) -> "Scope":
        """A scope within this one."""
        return Scope(self._native.within(text("a scope's name", str(part))), self._builder)

    def weight(
        self, name: str, shape: Sequence[int], initializer: Initializer, scale: float
    ) -> Value:
        """A float32 weight. It starts as `scale`, within ±`scale`, or with that deviation."""
        index = self._native.weight(
            text("name", name),
            extents("shape", shape),
            choice("initializer", initializer, Initializer),
            number("scale", scale),
        )
        return Value(self._builder, index, in_layer=True)


def apply(layer: Layer, at: Scope, inputs: Sequence[Value]) -> Value:
    """A function gets the scope first, if it needs one more argument than there are inputs."""
    needed = [
        parameter
        for parameter in inspect.signature(layer).parameters.values()
        if parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL
    ]
    output = layer(at, *inputs) if len(needed) > len(inputs) else layer(*inputs)
    if not isinstance(output, Value) or output._builder != at._builder:
        refuse("a layer's result", output, "a Value that it has made from its input")
    return output


def traced(network: Layer) -> Callable[[_native.Scope, int, list[int]], int]:
    def forward(at: _native.Scope, builder: int, inputs: list[int]) -> int:
        values = [Value(builder, index, in_layer=True) for index in inputs]
        return apply(network, Scope(at, builder), values)._index

    return forward
