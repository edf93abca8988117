"""Inference."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import _native
from ._arguments import Path, Precision, choice, extents, list_of, text
from ._arrays import dense, is_bfloat16_array, with_bfloat16_arrays
from ._errors import CancelledError, InvalidArgumentError
from ._model import Model, Port, native_model, properties_of
from ._operators import Operator
from ._runtime import Device, DeviceInfo, native_device
from ._training import Trainer


@dataclass(frozen=True)
class Step:
    """Where a piece of a node runs. `reason` says why other devices declined it, if any did."""

    node: str
    node_type: str
    operator: str
    device: str
    reason: str


class Session:
    """Runs an ONNX model, given as a path, as its bytes, or as a trainer's present weights.

    Nodes that the device declines run on the CPU, unless `fallback` is false. With `recover`, the
    run after a DeviceLostError opens the device again. `threads` is the size of the CPU's pool, by
    default one for each usable core. Threads may share a session.
    """

    def __init__(
        self,
        model: Path | bytes | Model | Trainer,
        device: Device | DeviceInfo | str | None = None,
        *,
        precision: Precision = "f32",
        threads: int = 0,
        fallback: bool = True,
        recover: bool = False,
        operators: Iterable[Operator] = (),
    ) -> None:
        arithmetic = choice("precision", precision, Precision)
        parsed = (
            model._native.model() if isinstance(model, Trainer) else native_model(model, operators)
        )
        self._inputs = [Port(*port) for port in parsed.inputs()]
        self._outputs = [Port(*port) for port in parsed.outputs()]
        self._defaults = [Port(*port) for port in parsed.defaults()]
        self._ports = {port.name: port for port in self._inputs + self._defaults}
        self._tensor_names = {name for name, port in self._ports.items() if not port.is_sequence}
        self._output_names = {port.name for port in self._outputs}
        self._takes_bfloat16 = any(port.dtype == "bfloat16" for port in self._ports.values())
        self._metadata = parsed.metadata()
        self._properties = properties_of(parsed)
        self._native = _native.Session(
            native_device(device, threads), parsed, arithmetic, bool(fallback), bool(recover)
        )
        del parsed  # So that each weight is freed as it is packed.
        self._native.preload()

    @property
    def metadata(self) -> dict[str, str]:
        """See `Model.metadata`."""
        return dict(self._metadata)

    @property
    def properties(self) -> dict[str, str]:
        """See `Model.properties`."""
        return dict(self._properties)

    @property
    def device(self) -> Device:
        return Device(self._native.device())

    def get_inputs(self) -> list[Port]:
        return list(self._inputs)

    def get_overridable_initializers(self) -> list[Port]:
        """The inputs that have a default, and so may be left out of a run."""
        return list(self._defaults)

    def get_outputs(self) -> list[Port]:
        return list(self._outputs)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        """Computes the named outputs, or all for None, with ONNX Runtime's arguments.

        A sequence is a list, and an optional without a value is None. Other results are NumPy
        arrays. If an input is on the GPU they stay there, as Tensors. One of bfloat16 is a Tensor
        too, unless an input is an array of ml_dtypes. Of `run_options` only `terminate` counts, as
        it is when the run starts.
        """
        if run_options is not None and getattr(run_options, "terminate", False):
            raise CancelledError("run_options.terminate is set")
        results = self._run(output_names, input_feed, None)
        if self._takes_bfloat16 and any(map(is_bfloat16_array, input_feed.values())):
            return [with_bfloat16_arrays(result) for result in results]
        return results

    def prepare(self, inputs: Mapping[str, Any], output_names: Sequence[str] | None = None) -> None:
        """Makes the plan for inputs like these now, so that their first run need not.

        Each is a shape, as a tuple, or an example. One whose values decide a shape or a branch
        needs an example, and what follows a shape that the model computes is left to the run.
        """
        self._require_dict(inputs)
        shapes = {name: value for name, value in inputs.items() if isinstance(value, tuple)}
        pairs = self._pairs({name: value for name, value in inputs.items() if name not in shapes})
        for name, shape in shapes.items():
            pairs.append((name, [self._port(name).dtype, extents(f"the shape of {name!r}", shape)]))
        self._native.plan(self._wanted(output_names), pairs)

    def explain(self, input_feed: Mapping[str, Any]) -> list[Step]:
        """Where each node would run for inputs like these, and why."""
        return [Step(*step) for step in self._native.explain(self._pairs(input_feed))]

    def cancel(self) -> None:
        """Asks the runs in progress to end early with CancelledError, and returns at once."""
        self._native.cancel()

    def trim(self) -> None:
        """Gives back the plans and scratch memory that no run is using."""
        self._native.trim()

    def _run(
        self, output_names: Sequence[str] | None, feed: Mapping[str, Any], on_gpu: bool | None
    ) -> list[Any]:
        on_main_thread = threading.get_ident() == threading.main_thread().ident
        return self._native.run(
            self._wanted(output_names), self._pairs(feed), on_main_thread, on_gpu
        )

    def _wanted(self, names: Sequence[str] | None) -> list[str]:
        if names is None:
            return []
        if isinstance(names, str):
            raise InvalidArgumentError(f"output_names must be a list, as in [{names!r}]")
        if isinstance(names, Mapping):
            raise InvalidArgumentError(
                "output_names comes before the inputs, as in run(None, inputs)"
            )
        wanted = list_of("output_names", names, str)
        if not self._output_names.issuperset(wanted):
            for name in wanted:
                text("an output's name", name)
        return wanted

    def _require_dict(self, feed: Mapping[str, Any]) -> None:
        if not hasattr(feed, "items"):
            raise InvalidArgumentError(f"input_feed must be a dict with keys {self._names()}")

    def _port(self, name: str) -> Port:
        if name not in self._ports:
            raise InvalidArgumentError(f"the model has no input {name!r}; it takes {self._names()}")
        return self._ports[name]

    def _pairs(self, feed: Mapping[str, Any]) -> list[tuple[str, Any]]:
        self._require_dict(feed)
        pairs: list[tuple[str, Any]] = []
        for name, value in feed.items():
            # A decoder is given scores of its own results for each token.
            if type(value) is _native.Tensor and name in self._tensor_names:
                pairs.append((name, value))
                continue
            port = self._port(name)
            if value is None and port.is_optional:
                continue
            if not port.is_sequence:
                pairs.append((name, dense(value, port.dtype)))
            elif isinstance(value, list | tuple):
                pairs += [(name, dense(item, port.dtype)) for item in value] or [(name, None)]
            else:
                raise InvalidArgumentError(f"the input {name!r} is a sequence, and needs a list")
        return pairs

    def _names(self) -> list[str]:
        return [port.name for port in self._inputs]
