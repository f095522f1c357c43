"""Asynchronous calls on the GPU, where waiting only orders the current stream."""

import itertools
from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor
from torch.futures import Future

import rankwise
from rankwise.torch._compiler import never_traced
from rankwise.torch._work import Work


class SideStream:
    """For what must follow a call without holding up the caller's stream."""

    def __init__(self, device: torch.device) -> None:
        # PyTorch's streams of the usual priority are shared with the program's own.
        self.stream = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]
        self.handle: int = self.stream.cuda_stream
        self.devices = [device]
        self._identity = (self.stream.stream_id, device.index, self.stream.device_type)

    def run(self, function: Callable[..., object], *arguments: object) -> None:
        """Calls it with this stream current, in a fraction of the time of torch.cuda.stream()."""
        earlier = torch._C._cuda_getCurrentStream(self._identity[1])
        torch._C._cuda_setStream(*self._identity)
        try:
            function(*arguments)
        finally:
            torch._C._cuda_setStream(*earlier)


class Copies:
    """The steps after a call, on a side stream. They hold staging buffers of the caller's."""

    def __init__(
        self, work: rankwise.Work, steps: Sequence[Callable[[], object]], side: SideStream
    ) -> None:
        self._home = torch.cuda.current_stream(side.devices[0])
        self._steps = steps
        work.wait(side.handle)
        for step in steps:
            side.run(step)
        self._capture = rankwise._core.capture_of(side.handle)
        self._done = side.stream.record_event()

    def have_ended(self) -> bool:
        return self._capture != 0 or self._done.query()  # type: ignore[no-untyped-call]

    def wait(self) -> bool:
        """Orders the current stream after them. Returns whether that lets the buffers go."""
        stream = torch.cuda.current_stream(self._home.device)
        # No event may cross a capture's edge. PyTorch waits for the GPU before it captures, and
        # launching the graph orders what comes after.
        if rankwise._core.capture_of(stream) == self._capture:
            stream.wait_event(self._done)
        if stream == self._home:
            self._steps = ()
        return not self._steps


@never_traced
class CudaWork(Work):
    """Rankwise keeps the call's tensors until the GPU is done with them, so the caching allocator
    cannot hand them out early."""

    def __init__(
        self,
        work: rankwise.Work,
        results: list[Tensor],
        written: list[Tensor],
        side: SideStream,
        unwaited: "Unwaited",
        copies: Copies | None = None,
    ) -> None:
        Work.__init__(self, work, results)
        self.written = written
        self._side = side
        self._copies = copies
        self._unwaited = unwaited
        unwaited.works[self] = None
        if copies:
            unwaited.copying[self] = None

    def has_ended(self) -> bool:
        """Never raises. Not for use during a capture."""
        return self._work._has_ended() and (self._copies is None or self._copies.have_ended())

    def _finish(self) -> None:
        self._work.wait()
        if self._copies is None:
            self._unwaited.works.pop(self, None)
        elif self._copies.wait():
            self._unwaited.forget(self)

    def is_completed(self) -> bool:
        return self._work.is_complete() and self.has_ended()

    def _new_future(self) -> Future[list[Tensor]]:
        # A CUDA future is complete at once, and notes the current stream for its users to follow.
        side = self._side
        self._work.wait(side.handle)
        future = torch._C.Future(side.devices)  # type: ignore[var-annotated]
        side.run(future.set_result, self._results)
        return cast("Future[list[Tensor]]", future)


class Unwaited:
    """A group's calls that the program has not waited for, as sets that keep their order."""

    def __init__(self) -> None:
        self.works: dict[CudaWork, None] = {}
        self.copying: dict[CudaWork, None] = {}  # Those of them that have Copies.

    def forget(self, work: CudaWork) -> None:
        self.works.pop(work, None)
        self.copying.pop(work, None)

    def clear(self) -> None:
        self.works.clear()
        self.copying.clear()

    def retire(self) -> None:
        """Forgets the two oldest if they have ended, which keeps up with one new call."""
        if torch._C._cuda_isCurrentStreamCapturing():
            return
        for work in list(itertools.islice(self.works, 2)):
            if work.has_ended():
                self.forget(work)
            elif self.works.pop(work, False) is None:
                self.works[work] = None  # To the back, so that an open receive keeps no others.
