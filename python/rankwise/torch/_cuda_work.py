"""Asynchronous calls on the GPU, where waiting only orders the current stream."""

from typing import cast

from torch import Tensor
from torch.futures import Future

import rankwise
from rankwise.torch._private import DeviceFuture, never_traced
from rankwise.torch._side_streams import SideStream
from rankwise.torch._work import Work


@never_traced
class CudaWork(Work):
    """Rankwise keeps the call's tensors until the GPU is done with them, so the caching allocator
    cannot hand them out early. Waiting for a call also covers the copies after earlier ones."""

    def __init__(self, work: rankwise.Work, results: list[Tensor], side: SideStream) -> None:
        Work.__init__(self, work, results)
        self._side = side
        self._copies = side.last_copies

    def _finish(self) -> None:
        self._work.wait()
        if self._copies:
            self._copies.wait()

    def is_completed(self) -> bool:
        return self._work.is_complete() and (self._copies is None or self._copies.have_ended())

    def _new_future(self) -> Future[list[Tensor]]:
        # A CUDA future is complete at once, and notes the current stream for its users to follow.
        side = self._side
        self._work.wait(side.handle)
        future = DeviceFuture(side.devices)
        side.run(future.set_result, self._results)
        return cast("Future[list[Tensor]]", future)
