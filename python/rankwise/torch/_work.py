"""Asynchronous calls, and their futures."""

import threading
from collections.abc import Callable, Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

import rankwise
from rankwise.torch._callers import is_called_by_autograd
from rankwise.torch._compiler import never_traced
from rankwise.torch._futures import OrderedFutures, complete_on_end
from rankwise.torch._plan import Plan


@never_traced
class Work(dist.Work):
    """What calls on both kinds of device share. Each method raises the call's error, if any."""

    def __init__(self, work: rankwise.Work, results: list[Tensor]) -> None:
        super().__init__()
        self._work = work
        self._results = results
        self._future: Future[list[Tensor]] | None = None
        self.source: int | None = None

    def _finish(self) -> None:
        raise NotImplementedError

    def _new_future(self) -> Future[list[Tensor]]:
        raise NotImplementedError

    def is_completed(self) -> bool:
        raise NotImplementedError

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout and timeout > timedelta(0) and not self._work.wait_for(timeout):
            raise rankwise.TimeoutError(
                f"rankwise: the call is not complete after {timeout.total_seconds():g} s. It goes "
                "on, and still uses its tensors"
            )
        self._finish()
        return True

    def synchronize(self) -> None:
        self._finish()

    def block_current_stream(self) -> None:
        self._finish()

    def result(self) -> list[Tensor]:
        self._finish()
        return self._results

    def get_future(self) -> Future[list[Tensor]]:
        if self._future is None:
            self._future = self._new_future()
        return self._future

    def exception(self) -> Exception | None:
        try:
            self.is_completed()
        except rankwise.Error as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def source_rank(self) -> int:
        if self.source is None:
            raise rankwise.ValueError("rankwise: only a receive has a source rank")
        return self.source

    _source_rank = source_rank


@never_traced
class CpuWork(Work):
    """The steps `after` the call are taken by the first thread that finds it complete."""

    def __init__(
        self,
        work: rankwise.Work,
        results: list[Tensor],
        after: Sequence[Callable[[], object]],
        futures: OrderedFutures | None,  # None for a transfer, which completes in no order.
    ) -> None:
        super().__init__(work, results)
        self._after = after
        self._lock = threading.Lock()
        self._futures = futures

    def _finish(self) -> None:
        self._work.wait()
        if self._after:
            with self._lock:
                for step in self._after:
                    step()
                self._after = ()

    def is_completed(self) -> bool:
        if not self._work.is_complete():
            return False
        self._finish()
        return True

    def get_future(self) -> Future[list[Tensor]]:
        # DDP's reducer waits for its futures when the backward pass ends. Waiting for the call
        # just before that answers Ctrl-C, and raises an error as its own type.
        if is_called_by_autograd():
            torch.autograd.Variable._execution_engine.queue_callback(self._finish)
        return super().get_future()

    def _new_future(self) -> Future[list[Tensor]]:
        # Only what a callback raises is an error to C++ too; set_exception() would not reach DDP.
        start: Future[None] = Future()
        future = start.then(lambda _: self.result())
        submit = self._futures.complete_on_end if self._futures else complete_on_end
        submit(self._work, lambda: start.set_result(None))
        return future


@never_traced
class CudaWork(Work):
    """Waiting orders the current stream after the call. Rankwise keeps the call's tensors until
    the GPU is done with them, so the caching allocator cannot hand them out early.

    The copies after the call, and its future, are put on `side`, a stream that only follows calls
    of the same order. On the caller's stream they would hold up its work.
    """

    def __init__(
        self, work: rankwise.Work, plan: Plan, side: torch.cuda.Stream, unwaited: "Unwaited"
    ) -> None:
        super().__init__(work, plan.results)
        self.written = plan.written
        self.copies = _Copies(work, plan.after, side) if plan.after else None
        self._side = side
        self._unwaited = unwaited
        unwaited[self] = None

    def has_ended(self) -> bool:
        """Never raises. Not for use during a capture."""
        return self._work._has_ended() and (self.copies is None or self.copies.have_ended())

    def _finish(self) -> None:
        self._work.wait()
        if self.copies is None or self.copies.wait():
            self._unwaited.pop(self, None)

    def is_completed(self) -> bool:
        return self._work.is_complete() and self.has_ended()

    def _new_future(self) -> Future[list[Tensor]]:
        # A CUDA future is complete at once, and notes the current stream for its users to follow.
        self._work.wait(self._side)
        future: Future[list[Tensor]] = Future(devices=[self._side.device])
        with torch.cuda.stream(self._side):
            future.set_result(self._results)
        return future


Unwaited = dict[CudaWork, None]  # A set that keeps its order.


class _Copies:
    """The steps after a call on the GPU. They hold staging buffers of the caller's stream."""

    def __init__(
        self, work: rankwise.Work, steps: Sequence[Callable[[], object]], side: torch.cuda.Stream
    ) -> None:
        self._home = torch.cuda.current_stream(side.device)
        self._steps = steps
        work.wait(side)
        with torch.cuda.stream(side):
            for step in steps:
                step()
        self._capture = rankwise._core.capture_of(side)
        self._done = side.record_event()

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
