"""SessionOptions and RunOptions. They only record, for Backplane or the real package to read."""

from dataclasses import dataclass, field, fields
from enum import IntEnum
from types import ModuleType
from typing import Any


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False)
class _Recorded:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _calls: list[tuple[str, tuple[Any, ...]]] = field(default_factory=list, repr=False)

    def _record(self, method: str, *arguments: Any) -> None:
        self._calls.append((method, arguments))

    def _entry(self, method: str, key: str) -> str:
        entries: dict[str, str] = dict(recorded(self, method))
        if key not in entries:
            raise RuntimeError(f"{type(self).__name__} does not have configuration with key: {key}")
        return entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions(_Recorded):
    """Backplane takes `intra_op_num_threads`. The other fields tune what it does not have."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._record("add_session_config_entry", key, value)

    def get_session_config_entry(self, key: str) -> str:
        return self._entry("add_session_config_entry", key)

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        self._record("add_free_dimension_override_by_name", name, extent)

    def add_free_dimension_override_by_denotation(self, denotation: str, extent: int) -> None:
        self._record("add_free_dimension_override_by_denotation", denotation, extent)

    def register_custom_ops_library(self, path: str) -> None:
        self._record("register_custom_ops_library", path)

    def add_initializer(self, name: str, value: Any) -> None:
        self._record("add_initializer", name, value)

    def add_external_initializers(self, names: list[str], values: list[Any]) -> None:
        self._record("add_external_initializers", names, values)

    def add_external_initializers_from_files_in_memory(
        self, names: list[str], contents: list[Any], lengths: list[int]
    ) -> None:
        self._record("add_external_initializers_from_files_in_memory", names, contents, lengths)


@dataclass(slots=True, eq=False)
class RunOptions(_Recorded):
    """Backplane takes `terminate`, as it is when a run starts."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._record("add_run_config_entry", key, value)

    def get_run_config_entry(self, key: str) -> str:
        return self._entry("add_run_config_entry", key)

    def add_active_adapter(self, adapter: Any) -> None:
        self._record("add_active_adapter", adapter)


def recorded(options: object, method: str) -> list[Any]:
    """The arguments of each call of that method. The real package's options tell of none."""
    return [arguments for name, arguments in getattr(options, "_calls", ()) if name == method]


def replaces_weights(options: object) -> bool:
    return any("initializer" in name for name, _ in getattr(options, "_calls", ()))


def as_real(options: Any, real: ModuleType) -> Any:
    if not isinstance(options, _Recorded):
        return options
    result = real.SessionOptions() if isinstance(options, SessionOptions) else real.RunOptions()
    for name in (one.name for one in fields(options) if hasattr(result, one.name)):
        value, default = getattr(options, name), getattr(result, name)
        if hasattr(default, "__members__"):
            value = type(default)(int(value))
        if value != default:
            setattr(result, name, value)

    def converted(argument: Any) -> Any:
        if isinstance(argument, list):
            return [converted(item) for item in argument]
        return argument._as_real(real) if hasattr(argument, "_as_real") else argument

    for method, arguments in options._calls:
        getattr(result, method)(*map(converted, arguments))
    return result
