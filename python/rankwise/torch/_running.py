"""Keeps the copies around a group's calls in order with its asynchronous calls.

Rankwise orders the calls themselves. But a tensor that is not direct is copied before its call or
after it, and must not be while an earlier call has yet to write it.
"""

import collections
import threading
from typing import NamedTuple

from torch import Tensor

import rankwise
from rankwise.torch import _private
from rankwise.torch._buffers import extent, is_direct, overlaps
from rankwise.torch._side_streams import forget_ended_copies, pending
from rankwise.torch._work import CpuWork


class _Call(NamedTuple):
    started: rankwise.Work
    written: list[range]
    copying: CpuWork | None  # If waiting for it copies out a result.


class RunningCalls:
    def __init__(self, group: rankwise.Communicator) -> None:
        self._group = group
        self.on_cpu: collections.deque[_Call] = collections.deque()
        self.last_copying: CpuWork | None = None  # The latest whose result may not be copied out.
        self._retiring = threading.Lock()

    def add_on_cpu(
        self, started: rankwise.Work, written: list[Tensor], copying: CpuWork | None
    ) -> None:
        if copying:
            self.last_copying = copying
        self.on_cpu.append(_Call(started, [extent(tensor) for tensor in written], copying))

    def await_writers(self, tensor: Tensor, reads_now: bool) -> None:
        if not (reads_now or self.last_copying or pending):
            return
        is_direct(tensor)  # Refuses one that has no strides.
        own = extent(tensor)
        if tensor.is_cuda:  # These waits only order the current stream.
            for copies in list(pending):
                if overlaps(own, map(extent, copies.written)):
                    copies.wait()
            if reads_now:
                stream = _private.current_raw_stream(tensor.get_device())
                self._group._follow_writers(own.start, len(own), stream)
            return
        for call in self.on_cpu.copy():
            if (reads_now or call.copying) and overlaps(own, call.written):
                (call.copying or call.started).wait()

    def retire(self, wait: bool) -> None:
        """Forgets the calls that are complete, or waits for all, and copies out their results."""
        if pending:
            forget_ended_copies()
        while self.on_cpu:
            with self._retiring:
                oldest = self.on_cpu[0] if self.on_cpu else None
            if oldest is None or not (wait or oldest.started.is_complete()):
                return
            try:
                (oldest.copying or oldest.started).wait()
            finally:
                with self._retiring:  # Another thread may have waited for it too.
                    if self.on_cpu and self.on_cpu[0] is oldest:
                        self.on_cpu.popleft()
                        if self.last_copying is oldest.copying:
                            self.last_copying = None
