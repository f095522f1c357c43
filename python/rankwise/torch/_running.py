"""Keeps the copies around a group's calls in order with its asynchronous calls.

Rankwise orders the calls themselves. But a tensor that is not direct is copied before its call or
after it, and must not be while an earlier call has yet to write it.
"""

import collections
import threading
from typing import NamedTuple

from torch import Tensor

import rankwise
from rankwise.torch._buffers import extent, is_direct
from rankwise.torch._work import CpuWork


class _Call(NamedTuple):
    started: rankwise.Work
    written: list[range]
    copying: CpuWork | None  # If waiting for it copies out a result.


class RunningCalls:
    def __init__(self) -> None:
        self._on_cpu: collections.deque[_Call] = collections.deque()
        self.copying: set[CpuWork] = set()
        self._retiring = threading.Lock()
        self.last_on_gpu: rankwise.Work | None = None

    def add_on_cpu(
        self, started: rankwise.Work, written: list[Tensor], copying: CpuWork | None
    ) -> None:
        if copying:
            self.copying.add(copying)
        self._on_cpu.append(_Call(started, [extent(tensor) for tensor in written], copying))

    def await_writers(self, tensor: Tensor, reads_now: bool) -> None:
        if not (reads_now or self.copying):
            return
        is_direct(tensor)  # Refuses one that has no strides.
        if tensor.is_cuda:
            if reads_now and self.last_on_gpu:
                self.last_on_gpu.wait()  # This only orders the current stream.
            return
        own = extent(tensor)
        for call in self._on_cpu.copy():
            if (reads_now or call.copying) and any(
                own.start < other.stop and other.start < own.stop for other in call.written
            ):
                (call.copying or call.started).wait()

    def retire(self, wait: bool) -> None:
        """Forgets the calls that are complete, or waits for all, and copies out their results."""
        while self._on_cpu:
            with self._retiring:
                oldest = self._on_cpu[0] if self._on_cpu else None
            if oldest is None or not (wait or oldest.started.is_complete()):
                return
            try:
                (oldest.copying or oldest.started).wait()
            finally:
                with self._retiring:  # Another thread may have waited for it too.
                    if self._on_cpu and self._on_cpu[0] is oldest:
                        self._on_cpu.popleft()
                        self.copying.discard(oldest.copying)
