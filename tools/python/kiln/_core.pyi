from os import PathLike
from typing import Any, Literal, Protocol, final, type_check_only

from .graph import Graph

__version__: str

@type_check_only
class Tensor(Protocol):
    """Anything with DLPack: a tensor of PyTorch, NumPy, CuPy or JAX."""

    def __dlpack__(self) -> Any: ...

class Error(RuntimeError): ...

class UserError(Error):
    """A kernel, schedule, argument or file was refused. Nothing ran."""

class DeviceError(Error):
    """The driver, the device or NVRTC is missing, exhausted or failed."""

class HazardError(DeviceError):
    """The simulator found a race, a deadlock or another fault."""

class InternalError(Error):
    """A fault in Kiln."""

@final
class Parameter:
    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> Literal["In", "Out", "InOut", "Scalar"]: ...
    @property
    def dtype(self) -> str | None: ...
    @property
    def sizes(self) -> list[str] | None: ...
    @property
    def default(self) -> float | None: ...

@final
class Comparison:
    def __bool__(self) -> bool: ...

@final
class Kernel:
    """Arguments go by position or by name, with the outputs among them."""

    def __call__(self, *args: Tensor | float, **kwargs: Tensor | float) -> None:
        """Launches. On a GPU it returns before the kernel has run."""

    def schedule(self, *args: Tensor | float, **kwargs: Tensor | float) -> str:
        """The schedule that a launch uses. Compiles and loads it."""

    def check(self, *args: Tensor | float, **kwargs: Tensor | float) -> Comparison:
        """Launches, waits, and compares with the declaration's reference."""

    def tune(self, *args: Tensor | float, **kwargs: Tensor | float) -> str:
        """Times schedules on copies of the arguments, records the best, and returns the table."""

    def source(self, target: str, /, *args: Tensor | float, **kwargs: Tensor | float) -> str:
        """The CUDA for a target such as "sm_90a"."""

    def with_schedule(self, schedule: str, /) -> Kernel: ...
    def with_records(self, path: str | PathLike[str], /) -> Kernel: ...
    def on(self, stream: object, /) -> Kernel:
        """A copy that launches on this stream, and not on the tensors' current one."""

    def derive_sizes(self, sizes: dict[str, int], /) -> dict[str, int]:
        """Adds the named sizes that follow from these, such as those of a convolution's output."""

    @property
    def name(self) -> str: ...
    @property
    def parameters(self) -> list[Parameter]: ...
    @property
    def compilations(self) -> int:
        """How often NVRTC has run for this kernel and its copies."""

def find_kernel(name: str, options: str, /) -> Kernel: ...

@final
class Port:
    """An input or an output of a model."""

    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> list[int]:
        """-1 where a size is symbolic."""

@final
class Options:
    def __init__(
        self,
        dtype: str,
        fuse: bool,
        records: str | None,
        ranges: dict[str, str],
        in_place: bool,
        tf32_convolutions: bool = False,
    ) -> None: ...

def read_onnx(path: str, /) -> Graph: ...

@type_check_only
class Runner:
    @property
    def inputs(self) -> list[Port]: ...
    @property
    def outputs(self) -> list[Port]: ...
    def outputs_for(self, inputs: list[Tensor], /) -> list[Port]: ...
    def run(self, inputs: list[Tensor], outputs: list[Tensor], stream: object) -> None: ...

@final
class Models(Runner):
    def __init__(self, name: str, graph: Graph, options: Options, /) -> None: ...
    @property
    def optional_inputs(self) -> list[Port]: ...
    def with_inputs(self, names: list[str], /) -> Models: ...
    def with_graph(self, graph: Graph, /) -> Models: ...
    def explain(self, inputs: list[Tensor], outputs: list[Tensor] = ...) -> str: ...
    def tune(self, inputs: list[Tensor], /) -> str: ...
    def save(self, path: str, target: str | None) -> None: ...

@final
class Engines(Runner):
    def __init__(self, path: str, /) -> None: ...
