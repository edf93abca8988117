"""Generating tokens with a decoder."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arguments import Path, Precision, choice, number, refuse, unsigned
from ._arrays import dense
from ._errors import InvalidArgumentError
from ._model import Model, native_model
from ._operators import Operator
from ._runtime import Device, DeviceInfo, native_device


def _token_list(name: str, tokens: ArrayLike) -> list[int]:
    """A tokenizer's batch of one counts as its row."""
    array = np.asarray(tokens)
    if array.ndim == 2 and len(array) == 1:
        array = array[0]
    if array.ndim != 1 or (array.size > 0 and not np.can_cast(array.dtype, np.int64)):
        raise InvalidArgumentError(
            f"{name} must be a list of token ids, not {array.dtype.name}{list(array.shape)}"
        )
    return [int(token) for token in array.tolist()]


def _listed(name: str, values: Iterable[Any]) -> list[Any]:
    if not isinstance(values, Iterable):
        refuse(name, values, "a list")
    return list(values)


def _on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


class Generator:
    """Runs an ONNX decoder token by token, with its KV cache on the device.

    What a prompt shares with the last one and its answer is not computed again. `inputs` are
    those of the model that do not follow from the tokens, such as an encoder's states. They stay
    until others are given, or the number of prompts changes. A new call ends the one before it.
    """

    def __init__(
        self,
        model: Path | bytes | Model,
        device: Device | DeviceInfo | str | None = None,
        *,
        precision: Precision = "f32",
        fallback: bool = True,
        max_context: int = 0,
        threads: int = 0,
        operators: Iterable[Operator] = (),
    ) -> None:
        arithmetic = choice("precision", precision, Precision)
        limit = unsigned("max_context", max_context, 32)
        parsed = native_model(model, operators)
        self._dtypes = {port[0]: port[1] for port in parsed.inputs()}
        self._device = native_device(device, threads)
        self._native = _native.Generator(self._device, parsed, arithmetic, bool(fallback), limit)
        self._rows = 0
        self._latest_call = object()
        self._lock = threading.Lock()

    @property
    def device(self) -> Device:
        return Device(self._device)

    @property
    def computed_tokens(self) -> int:
        """How many tokens have gone through the model so far."""
        return self._native.info()[3] if self._rows else 0

    def generate(
        self,
        prompt_ids: ArrayLike,
        *,
        max_new_tokens: int,
        stop_tokens: Iterable[int] = (),
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        seed: int = 0,
        inputs: Mapping[str, Any] | None = None,
    ) -> Iterator[int]:
        """Yields token ids as they are made. A stop token is the last of them."""
        steps = self.generate_batch(
            [prompt_ids],
            max_new_tokens=max_new_tokens,
            stop_tokens=stop_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            inputs=inputs,
        )
        return (token for (token,) in steps if token is not None)

    def generate_batch(
        self,
        prompts: Iterable[ArrayLike],
        *,
        max_new_tokens: int,
        stop_tokens: Iterable[int] = (),
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        seed: int = 0,
        inputs: Mapping[str, Any] | None = None,
    ) -> Iterator[list[int | None]]:
        """Yields the next token of each prompt, or None for one that has stopped."""
        steps = unsigned("max_new_tokens", max_new_tokens, 63)
        stops = set(_token_list("stop_tokens", _listed("stop_tokens", stop_tokens)))
        top_k, seed = unsigned("top_k", top_k, 32), unsigned("seed", seed, 64)
        temperature, top_p = number("temperature", temperature), number("top_p", top_p)
        if top_p == 0:  # The fewest tokens, where C's 0 is the default.
            top_k = 1
        rows = [_token_list("a prompt", prompt) for prompt in _listed("prompts", prompts)]
        with self._lock:
            call = self._begin(rows, inputs)

        def stream() -> Iterator[list[int | None]]:
            wanted = [1] * len(rows)
            for _ in range(steps):
                with self._lock:
                    if call is not self._latest_call:
                        raise InvalidArgumentError("a later call has taken over this generator")
                    tokens = self._native.next(
                        wanted, temperature, top_k, top_p, seed, _on_main_thread()
                    )
                wanted = [int(token >= 0 and token not in stops) for token in tokens]
                yield [token if token >= 0 else None for token in tokens]
                if not any(wanted):
                    return

        return stream()

    def logits(
        self, tokens: ArrayLike, *, inputs: Mapping[str, Any] | None = None
    ) -> NDArray[np.float32]:
        """Those of the token that follows, for a caller that samples by itself."""
        row: NDArray[np.float32] = self.logits_batch([tokens], inputs=inputs)[0]
        return row

    def logits_batch(
        self, rows: Iterable[ArrayLike], *, inputs: Mapping[str, Any] | None = None
    ) -> NDArray[np.float32]:
        """The same for each of several lists of tokens."""
        lists = [_token_list("tokens", row) for row in _listed("rows", rows)]
        with self._lock:
            self._begin(lists, inputs)
            logits = np.empty(self._native.info()[:2], np.float32)
            self._native.read_logits(logits, _on_main_thread())
        return logits

    def cancel(self) -> None:
        """Makes the call in progress raise CancelledError, and returns at once."""
        self._native.cancel()

    def trim(self) -> None:
        """Gives back the cache and the plans."""
        self._native.trim()

    def _begin(self, rows: list[list[int]], inputs: Mapping[str, Any] | None) -> object:
        if not isinstance(inputs, Mapping | None) or not all(
            isinstance(key, str) for key in inputs or ()
        ):
            refuse("inputs", inputs, "a dict of arrays by name")
        self._latest_call = object()
        if inputs is not None or len(rows) != self._rows or not rows:
            given = (inputs or {}).items()
            feed = [(name, dense(value, self._dtypes.get(name))) for name, value in given]
            self._rows = 0
            self._native.reset(self._device, len(rows), feed)
            self._rows = len(rows)
        for row, tokens in enumerate(rows):
            self._native.set_tokens(row, tokens)
        return self._latest_call
