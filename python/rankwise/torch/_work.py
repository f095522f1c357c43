"""Asynchronous calls and their futures: what all share, and those on the CPU."""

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


@never_traced
class Work(dist.Work):
    """What calls on both kinds of device share. Each method raises the call's error, if any."""

    _future: Future[list[Tensor]] | None = None
    source: int | None = None

    def __init__(self, work: rankwise.Work, results: list[Tensor]) -> None:
        dist.Work.__init__(self)
        self._work = work
        self._results = results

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
