import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any, Final, Literal, Protocol, SupportsIndex, TypeAlias, TypeVar, final, overload

from numpy.typing import NDArray
from typing_extensions import Buffer

class _SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...

Array: TypeAlias = _SupportsDLPack | Buffer
Stream: TypeAlias = object  # A stream of PyTorch, CuPy or cuda.core, a handle, or None.
_Counts: TypeAlias = Sequence[int] | NDArray[Any] | None
_DType: TypeAlias = object  # A name, or a dtype of NumPy or PyTorch.
_Integers: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
_Timeout: TypeAlias = float | timedelta | None
_Number = TypeVar("_Number", bool, int, float)

__version__: Final[str]
GRAPH_MODE: Final[int]
PYNATIVE_MODE: Final[int]

def set_context(**options: bool | float | str | os.PathLike[str] | timedelta) -> None:
    """Sets all of these options or, if it raises, none."""

def get_context(name: str) -> Any: ...
def reset_context() -> None:
    """Forgets what code has set, and reads the environment again."""

def skip_frames_in(path: str | os.PathLike[str]) -> None:
    """Has reports name the caller of the code in a folder or file, rather than that code."""

def python_is_ending() -> bool:
    """Whether Rankwise's threads have stopped running callbacks, because the interpreter ends."""

def synchronize(stream: Stream = None) -> None:
    """Blocks until the stream is idle and its collectives are verified. None is CUDA's default."""

def range(
    start: float | Array,
    limit: float | Array,
    delta: float | Array,
    *,
    maxlen: int | None = None,
    dtype: _DType = None,
    location: str | None = None,
    stream: Stream = None,
) -> Tensor:
    """start, start + delta, ... up to but not including `limit`."""

def randperm(
    n: int | Array,
    *,
    max_length: int | None = None,
    pad: int | Array = -1,
    dtype: _DType = "int32",
    seed: int | None = None,
    location: str | None = None,
    stream: Stream = None,
) -> Tensor:
    """0 to n - 1 in a random order, then `pad` up to `max_length`."""

def reverse_v2(
    x: Array, axis: _Integers, *, location: str | None = None, stream: Stream = None
) -> Tensor:
    """`x` with the order along each given axis reversed."""

@final
class Tensor:
    """Memory of Rankwise's own. torch.from_dlpack() and its likes share it."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def location(self) -> Literal["cpu", "gpu"]: ...
    @property
    def size(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    def numpy(self) -> NDArray[Any]:
        """The same memory on the CPU, and a copy from the GPU."""
    def __array__(self, dtype: object = None, copy: bool | None = None) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[Any, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

def new_lasting_stream() -> int: ...
def capture_of(stream: Stream) -> int: ...

class Work:
    """An asynchronous call. Its waits raise its error. Dropping it neither waits nor cancels."""

    def wait(self, stream: Stream = None) -> None:
        """On the CPU, blocks. On the GPU, orders `stream`, by default the current one, after it."""
    def synchronize(self) -> None:
        """Blocks until the call is complete and verified."""
    def wait_for(self, limit: float | timedelta) -> bool:
        """The same for at most `limit`. If it returns False, the call goes on."""

    def is_complete(self) -> bool: ...
    def sender(self) -> int:
        """For recv_from_any_async(): waits for the call, and returns the rank that has sent."""

    def on_end(self, callback: Callable[[], object]) -> None:
        """Has a thread of Rankwise's run `callback` once the call has completed or failed."""

class Call:
    """One call of a batch. Each function mirrors Communicator's of the same name."""

    @staticmethod
    def all_reduce(input: Array, output: Array | None = None, *, op: str = "sum") -> Call: ...
    @staticmethod
    def reduce(
        input: Array, output: Array | None = None, *, root: int, op: str = "sum"
    ) -> Call: ...
    @staticmethod
    def broadcast(input: Array | None, output: Array | None = None, *, root: int) -> Call: ...
    @staticmethod
    def all_gather(
        input: Array, output: Array | None = None, *, counts: _Counts = None
    ) -> Call: ...
    @staticmethod
    def gather(
        input: Array, output: Array | None = None, *, root: int, counts: _Counts = None
    ) -> Call: ...
    @staticmethod
    def scatter(
        input: Array | None, output: Array, *, root: int, counts: _Counts = None
    ) -> Call: ...
    @staticmethod
    def reduce_scatter(
        input: Array, output: Array, *, op: str = "sum", counts: _Counts = None
    ) -> Call: ...
    @staticmethod
    def all_to_all(
        input: Array,
        output: Array | None = None,
        *,
        send_counts: _Counts = None,
        recv_counts: _Counts = None,
    ) -> Call: ...
    @staticmethod
    def send(input: Array, *, peer: int, tag: int = 0) -> Call: ...
    @staticmethod
    def recv(output: Array, *, peer: int, tag: int = 0) -> Call: ...

class Communicator:
    """A group's collectives. Every member makes the same calls in the same order.

    Roots and peers are ranks within the group. `op` is sum, product, min, max or average. `counts`
    gives the elements of each rank's part. `timeout` takes the place of the group's for one call.
    """

    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def ranks(self) -> list[int]:
        """The members' ranks in the world."""
    @property
    def timeout(self) -> float:
        """How many seconds this rank's calls may wait."""
    @timeout.setter
    def timeout(self, value: float | timedelta) -> None: ...
    def all_reduce(
        self,
        input: Array,
        output: Array | None = None,
        *,
        op: str = "sum",
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> None:
        """Every rank gets the reduction of all inputs. With no output it runs in place."""
    def all_reduce_async(
        self,
        input: Array,
        output: Array | None = None,
        *,
        op: str = "sum",
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> Work: ...
    def reduce(
        self,
        input: Array,
        output: Array | None = None,
        *,
        root: int,
        op: str = "sum",
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> None:
        """The root gets the reduction, in place if there is no output."""
    def reduce_async(
        self,
        input: Array,
        output: Array | None = None,
        *,
        root: int,
        op: str = "sum",
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> Work: ...
    def broadcast(
        self,
        input: Array | None,
        output: Array | None = None,
        *,
        root: int,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> None:
        """Every rank gets the root's input, in place if there is no output."""
    def broadcast_async(
        self,
        input: Array | None,
        output: Array | None = None,
        *,
        root: int,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> Work: ...
    def all_gather(
        self,
        input: Array,
        output: Array | None = None,
        *,
        counts: _Counts = None,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> None:
        """Every rank gets all inputs. With no output, `input` has a part for each rank."""
    def all_gather_async(
        self,
        input: Array,
        output: Array | None = None,
        *,
        counts: _Counts = None,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> Work: ...
    def gather(
        self,
        input: Array,
        output: Array | None = None,
        *,
        root: int,
        counts: _Counts = None,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> None:
        """The root gets all inputs, in rank order."""
    def gather_async(
        self,
        input: Array,
        output: Array | None = None,
        *,
        root: int,
        counts: _Counts = None,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> Work: ...
    def scatter(
        self,
        input: Array | None,
        output: Array,
        *,
        root: int,
        counts: _Counts = None,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> None:
        """Each rank gets its part of the root's input."""
    def scatter_async(
        self,
        input: Array | None,
        output: Array,
        *,
        root: int,
        counts: _Counts = None,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> Work: ...
    def reduce_scatter(
        self,
        input: Array,
        output: Array,
        *,
        op: str = "sum",
        counts: _Counts = None,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> None:
        """Each rank gets its part of the reduction."""
    def reduce_scatter_async(
        self,
        input: Array,
        output: Array,
        *,
        op: str = "sum",
        counts: _Counts = None,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> Work: ...
    def all_to_all(
        self,
        input: Array,
        output: Array | None = None,
        *,
        send_counts: _Counts = None,
        recv_counts: _Counts = None,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> None:
        """Part j of rank i's input becomes part i of rank j's output."""
    def all_to_all_async(
        self,
        input: Array,
        output: Array | None = None,
        *,
        send_counts: _Counts = None,
        recv_counts: _Counts = None,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> Work: ...
    def send(
        self,
        input: Array,
        *,
        peer: int,
        tag: int = 0,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> None:
        """Sends to the peer's matching recv."""
    def send_async(
        self,
        input: Array,
        *,
        peer: int,
        tag: int = 0,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> Work: ...
    def recv(
        self,
        output: Array,
        *,
        peer: int,
        tag: int = 0,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> None:
        """Receives from the peer's matching send."""
    def recv_async(
        self,
        output: Array,
        *,
        peer: int,
        tag: int = 0,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> Work: ...
    def send_recv(
        self,
        input: Array,
        output: Array | None = None,
        *,
        to: int,
        source: int,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> None:
        """Sends and receives at once, in place if there is no output."""
    def send_recv_async(
        self,
        input: Array,
        output: Array | None = None,
        *,
        to: int,
        source: int,
        stream: Stream = None,
        timeout: _Timeout = None,
    ) -> Work: ...
    def batch(
        self, calls: Iterable[Call], *, stream: Stream = None, timeout: _Timeout = None
    ) -> None:
        """Makes all the sends and receives at once, then the collectives."""
    def batch_async(
        self, calls: Iterable[Call], *, stream: Stream = None, timeout: _Timeout = None
    ) -> Work: ...
    def recv_from_any(self, output: Array, *, tag: int = 0, timeout: _Timeout = None) -> int:
        """Returns the rank that has sent. The group must overlap its transfers."""
    def recv_from_any_async(
        self, output: Array, *, tag: int = 0, timeout: _Timeout = None
    ) -> Work: ...
    def barrier(self, *, timeout: _Timeout = None) -> None:
        """Returns once every member has called it. It waits for no stream."""
    def barrier_async(self, *, timeout: _Timeout = None) -> Work: ...
    def synchronize(self) -> None:
        """Blocks until this group's earlier calls are complete and verified."""
    def new_tensor(
        self,
        shape: _Integers,
        dtype: _DType = "float32",
        *,
        location: str | None = None,
        stream: Stream = None,
    ) -> Tensor:
        """Uninitialised memory that collectives reach without a copy."""
    def _follow_writers(self, address: int, size: int, stream: Stream) -> None: ...
    @property
    def _overlaps_gpu_calls(self) -> bool: ...
    def new_registered_tensor(
        self,
        shape: _Integers,
        dtype: _DType = "float32",
        *,
        location: str | None = None,
        stream: Stream = None,
    ) -> Tensor:
        """The same, registered with NCCL. All members make one, and pass it to the same calls."""
    @overload
    def all_reduce_value(self, value: _Number, *, op: str = "sum") -> _Number: ...
    @overload
    def all_reduce_value(self, value: Array, *, op: str = "sum") -> float: ...
    def broadcast_bytes(self, data: bytes | None, *, root: int) -> bytes: ...
    def all_gather_bytes(self, data: bytes) -> list[bytes]: ...

class Mesh:
    """This rank's group on each axis. Its coordinate on an axis is its rank in that group."""

    @property
    def axes(self) -> dict[str, int]: ...
    def __getitem__(self, axis: str) -> Communicator: ...
    def __iter__(self) -> Iterator[str]: ...

class GpuOptions:
    """The priority of a group's streams, and limits on the thread blocks of NCCL's kernels."""

    def __init__(
        self,
        *,
        high_priority: bool = True,
        min_ctas: int | None = None,
        max_ctas: int | None = None,
    ) -> None: ...
    @property
    def high_priority(self) -> bool: ...
    @property
    def min_ctas(self) -> int | None: ...
    @property
    def max_ctas(self) -> int | None: ...

DEFAULT_TIMEOUT: Final[float]

class LaunchedPlace:
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int | None: ...
    @property
    def self_connected(self) -> bool: ...

def launched_place() -> LaunchedPlace: ...

class Job:
    def __init__(
        self,
        *,
        host_only: bool = False,
        gpu: GpuOptions | None = None,
        timeout: float | timedelta | None = None,
        rank: int | None = None,
        size: int | None = None,
        store: object | None = None,
    ) -> None: ...
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def local_rank(self) -> int: ...
    @property
    def location(self) -> Literal["cpu", "gpu"]: ...
    @property
    def world(self) -> Communicator: ...
    @property
    def closed(self) -> bool: ...
    def new_group(
        self,
        name: str,
        ranks: Sequence[int],
        *,
        host_only: bool = False,
        overlap_transfers: bool = False,
        timeout: float | timedelta | None = None,
        gpu: GpuOptions | None = None,
    ) -> Communicator:
        """Called by the members alone, with the same world ranks in the same order."""
    def split(
        self,
        parent: Communicator,
        name: str,
        *,
        color: int | None,
        key: int = 0,
        host_only: bool = False,
        overlap_transfers: bool = False,
        timeout: float | timedelta | None = None,
        gpu: GpuOptions | None = None,
    ) -> Communicator | None:
        """Called by all of `parent`. Ranks of one colour form a group, ordered by key."""
    def new_mesh(
        self,
        axes: dict[str, int],
        *,
        host_only: bool = False,
        overlap_transfers: bool = False,
        timeout: float | timedelta | None = None,
        gpu: GpuOptions | None = None,
    ) -> Mesh:
        """Called by every rank. One axis may be -1, which takes whatever the others leave."""
    def destroy_group(self, group: Communicator) -> None: ...
    def abort_group(self, group: Communicator) -> None:
        """Frees the group without finishing its calls, which fail on all members."""
    def close(self) -> None:
        """Finishes this rank's calls and waits for the other ranks."""
    def abandon(self, reason: str) -> None:
        """Ends this rank's part. Calls that need it raise a PeerError that gives `reason`."""

class SampleBatch:
    """One rank's share of one global batch."""

    @property
    def indices(self) -> Tensor: ...
    @property
    def epoch(self) -> int: ...
    @property
    def step(self) -> int: ...
    @property
    def global_size(self) -> int:
        """The items of all ranks. Divide a summed loss by this."""
    @property
    def offset(self) -> int:
        """Where this share starts in the global batch."""

class Sampler:
    def __init__(
        self,
        group: Communicator,
        items: int,
        global_batch_size: int,
        shuffle: bool,
        seed: int | None,
        drop_last: bool,
    ) -> None: ...
    @property
    def epoch(self) -> int: ...
    @property
    def steps_per_epoch(self) -> int: ...
    def set_epoch(self, epoch: int) -> None: ...
    def copy(self) -> Sampler: ...
    def next(self, location: str | None) -> SampleBatch: ...
    def state(self) -> str: ...
    def restore(self, state: str) -> None: ...
