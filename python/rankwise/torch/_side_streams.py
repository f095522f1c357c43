"""What must follow an asynchronous call on the GPU, without holding up the caller's stream."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

import torch
from torch import Tensor

import rankwise
from rankwise.torch import _private

_spare_handles: list[int] = []  # PyTorch's allocator may remember a stream, so none is destroyed.

# The copies that may not have run, as a set that keeps its order. It is the process's, since a call
# of any group may use a tensor that they write.
pending: dict["Copies", None] = {}


class Waitable(Protocol):
    def wait(self, stream: int | None = None) -> None: ...


class SideStream:
    """It follows calls that run one after another anyway, so it makes none wait for another.

    The stream is Rankwise's own, since PyTorch hands each of its own out again and again.
    """

    def __init__(self, device: torch.device) -> None:
        self.devices = [device]
        self.last_copies: Copies | None = None

    @functools.cached_property
    def handle(self) -> int:
        return _spare_handles.pop() if _spare_handles else rankwise._core.new_lasting_stream()

    @functools.cached_property
    def stream(self) -> torch.cuda.Stream:
        return torch.cuda.ExternalStream(self.handle, self.devices[0])  # type: ignore[no-untyped-call]

    @functools.cached_property
    def _identity(self) -> tuple[int, int, int]:
        return self.stream.stream_id, self.stream.device_index, self.stream.device_type

    def run(self, function: Callable[..., object], *arguments: object) -> None:
        """Calls it with this stream current, in a fraction of the time of torch.cuda.stream()."""
        earlier = _private.current_stream_identity(self._identity[1])
        _private.set_stream_identity(*self._identity)
        try:
            function(*arguments)
        finally:
            _private.set_stream_identity(*earlier)

    def close(self) -> None:
        if "handle" in vars(self):
            self.stream.synchronize()
            for copies in list(pending):
                if copies.side is self:
                    copies.forget()
            _spare_handles.append(self.handle)


class Copies:
    """The steps after a call. They hold staging buffers that belong to the caller's stream."""

    def __init__(
        self,
        work: Waitable,
        steps: Sequence[Callable[[], object]],
        written: list[Tensor],
        side: SideStream,
    ) -> None:
        self.written = written
        self._steps = steps
        self.side = side
        self._home = torch.cuda.current_stream(side.devices[0])
        work.wait(side.handle)
        for step in steps:
            side.run(step)
        self._capture = rankwise._core.capture_of(side.handle)
        self._done = side.stream.record_event()
        pending[self] = None
        side.last_copies = self

    def have_ended(self) -> bool:
        """Not for use during a capture."""
        return self._capture != 0 or self._done.query()

    def wait(self) -> None:
        """Orders the current stream after them, and so after the earlier ones of their stream."""
        stream = torch.cuda.current_stream(self._home.device)
        # CUDA lets no event cross a capture's edge, and none needs to. PyTorch waits for the GPU
        # before it captures, and launching the graph orders what comes after.
        if rankwise._core.capture_of(stream) == self._capture:
            stream.wait_event(self._done)
        if stream == self._home:
            self.forget()

    def forget(self) -> None:
        self._steps, self.written = (), []
        pending.pop(self, None)
        if self.side.last_copies is self:
            self.side.last_copies = None


class SideStreams:
    """Those of one process group: one for its collectives, and one for each route of transfers."""

    def __init__(self, device: torch.device) -> None:
        self.of_collectives = SideStream(device)
        self._by_route: dict[Hashable, SideStream] = {}

    def of_transfers(self, route: Hashable) -> SideStream:
        if route not in self._by_route:
            self._by_route[route] = SideStream(self.of_collectives.devices[0])
        return self._by_route[route]

    def close(self) -> None:
        for side in (self.of_collectives, *self._by_route.values()):
            side.close()


def forget_ended_copies() -> None:
    """For those that nobody waits for. Two at a time keep up with one new call."""
    if torch.cuda.is_current_stream_capturing():
        return
    for _ in range(min(2, len(pending))):
        copies = next(iter(pending), None)
        if copies is not None and copies.have_ended():
            copies.forget()
        elif copies is not None and pending.pop(copies, False) is None:
            pending[copies] = None  # To the back, so that an open receive keeps no others.
