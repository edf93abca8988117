"""IOBinding: a run's inputs and outputs, in memory of the caller's choice."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ._exceptions import invalid
from ._values import HOST, OrtValue, element_name, place_of

if TYPE_CHECKING:
    from ._session import InferenceSession


class IOBinding:
    """Inputs are read in place. An output that is bound to memory is copied there."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        # Each output's memory, or only its place.
        self._outputs: dict[str, OrtValue | int] = {}
        self._results: list[OrtValue] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self.bind_ortvalue_input(name, OrtValue(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        place = place_of(device_type, device_id)
        self.bind_ortvalue_input(
            name, OrtValue._at(buffer_ptr, place, element_name(element_type), shape)
        )

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        session = self._session
        _require_among(name, "input", session.get_inputs() + session.get_overridable_initializers())
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run makes a new tensor on that device."""
        place = place_of(device_type, device_id)
        if buffer_ptr is None:
            self._bind_output(name, place)
        elif element_type is None or shape is None:
            raise invalid("with buffer_ptr, an output needs its element_type and shape")
        else:
            self._bind_output(
                name, OrtValue._at(buffer_ptr, place, element_name(element_type), shape)
            )

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue)

    def synchronize_inputs(self) -> None:
        """A run waits for the work that makes its inputs, so nothing is left to wait for here."""

    def synchronize_outputs(self) -> None:
        """A run is complete when it returns."""

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        if self._results is not None:
            return list(self._results)
        return [
            one if isinstance(one, OrtValue) else OrtValue(None) for one in self._outputs.values()
        ]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [
            value.numpy().copy() if value.has_value() and value._place() == HOST else value.numpy()
            for value in self.get_outputs()
        ]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = None

    def _bind_output(self, name: str, target: OrtValue | int) -> None:
        _require_among(name, "output", self._session.get_outputs())
        self._outputs[name] = target
        self._results = None

    def _run(self, run_options: Any) -> None:
        if not self._outputs:
            raise invalid("no output is bound; call bind_output")
        targets = self._outputs.values()
        on_gpu = any((one if isinstance(one, int) else one._place()) != HOST for one in targets)
        made = self._session._run(list(self._outputs), self._inputs, run_options, on_gpu)
        results = []
        for (name, target), value in zip(self._outputs.items(), map(OrtValue, made), strict=True):
            if isinstance(target, int):
                results.append(value._moved_to(target))
                continue
            if (value.data_type(), value.shape()) != (target.data_type(), target.shape()):
                raise invalid(
                    f"the output {name!r} is {value.data_type()} of shape {value.shape()}, "
                    f"but is bound to {target.data_type()} of shape {target.shape()}"
                )
            target.update_inplace(value)
            results.append(target)
        self._results = results


def _require_among(name: str, role: str, ports: Sequence[Any]) -> None:
    names = [port.name for port in ports]
    if name not in names:
        raise invalid(f"the model has no {role} {name!r}; it has {names}")
