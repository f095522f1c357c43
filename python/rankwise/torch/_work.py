"""Asynchronous calls and their futures: what all share, and those on the CPU."""

import threading
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta

import torch.distributed as dist
from torch import Tensor, UntypedStorage
from torch.futures import Future

import rankwise
from rankwise.torch._futures import OrderedFutures, complete_on_end
from rankwise.torch._private import after_backward_pass, current_backward_pass, never_traced
from rankwise.torch._profiler import ProfiledRange

# The memory that the backend has allocated for PyTorch, which puts DDP's buckets there.
buckets: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()


@never_traced
class Work(dist.Work):
    """What calls on both kinds of device share. Each method raises the call's error, if any."""

    _future: Future[list[Tensor]] | None = None
    source: Callable[[], int] | None = None  # For a receive.

    def __init__(self, work: rankwise.Work, results: list[Tensor]) -> None:
        dist.Work.__init__(self)
        self._work = work
        self._results = results

    def end_with_call(self, profiled: ProfiledRange) -> None:
        profiled.end()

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

    def source_rank(self) -> int:
        if self.source is None:
            raise rankwise.ValueError("rankwise: only a receive has a source rank")
        return self.source()


@never_traced
class CpuWork(Work):
    """The steps `after` the call are taken by the first thread that finds it complete.

    A program may wait only for the last of a group's collectives. So that thread first takes the
    steps that are left of the `earlier` one, and of those before it.
    """

    _profiled: ProfiledRange | None = None

    def __init__(
        self,
        work: rankwise.Work,
        results: list[Tensor],
        after: Sequence[Callable[[], object]],
        futures: OrderedFutures | None,  # None for a transfer, which completes in no order.
        earlier: "CpuWork | None" = None,
    ) -> None:
        super().__init__(work, results)
        self._after = after
        self._lock = threading.Lock()
        self._futures = futures
        self._earlier = earlier

    def end_with_call(self, profiled: ProfiledRange) -> None:
        self._profiled = profiled
        # A callback would have a transfer that is meant to stay open reported as overdue. So a
        # transfer's range ends when the program finds it complete.
        if self._futures:
            self._work.on_end(profiled.end)

    def _finish(self) -> None:
        self._work.wait()
        if self._after or self._earlier:
            unfinished = [self]
            while earlier := unfinished[-1]._earlier:
                unfinished.append(earlier)
            for work in reversed(unfinished):
                work._take_steps()
        if self._profiled:
            self._profiled.end()

    def _take_steps(self) -> None:
        self._work.wait()
        with self._lock:
            for step in self._after:
                step()
            self._after, self._earlier = (), None

    def is_completed(self) -> bool:
        if not self._work.is_complete():
            return False
        self._finish()
        return True

    def get_future(self) -> Future[list[Tensor]]:
        # DDP's reducer waits for its futures when the backward pass ends. Waiting for the call
        # just before that answers Ctrl-C, and raises an error as its own type.
        if current_backward_pass() != -1 and self._is_of_bucket():
            after_backward_pass(self._finish)
        return super().get_future()

    def _is_of_bucket(self) -> bool:
        return any(not x.is_sparse and x.untyped_storage() in buckets for x in self._results)

    def _new_future(self) -> Future[list[Tensor]]:
        # Only what a callback raises is an error to C++ too; set_exception() would not reach DDP.
        start: Future[None] = Future()
        future = start.then(lambda _: self.result())
        submit = self._futures.complete_on_end if self._futures else complete_on_end
        submit(self._work, lambda: start.set_result(None))
        return future
