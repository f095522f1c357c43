"""Keeps the copies around a group's calls in order with its asynchronous calls.

Rankwise orders the calls themselves. But a tensor that is not direct is copied before its call or
after it, and must not be while an earlier call has yet to write it.
"""

import collections
import threading
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

import rankwise
from rankwise.torch._buffers import extent, is_direct
from rankwise.torch._work import CpuWork, Unwaited


class _Call(NamedTuple):
    started: rankwise.Work
    written: list[range]
    copying: CpuWork | None  # If waiting for it copies out a result.


def _overlaps(own: range, others: Iterable[range]) -> bool:
    return any(own.start < other.stop and other.start < own.stop for other in others)


class RunningCalls:
    def __init__(self) -> None:
        self._on_cpu: collections.deque[_Call] = collections.deque()
        self.copying: set[CpuWork] = set()
        self._retiring = threading.Lock()
        self.on_gpu: Unwaited = {}

    def add_on_cpu(
        self, started: rankwise.Work, written: list[Tensor], copying: CpuWork | None
    ) -> None:
        if copying:
            self.copying.add(copying)
        self._on_cpu.append(_Call(started, [extent(tensor) for tensor in written], copying))

    def await_writers(self, tensor: Tensor, reads_now: bool) -> None:
        if not (reads_now or self.copying or self.on_gpu):
            return
        is_direct(tensor)  # Refuses one that has no strides.
        if tensor.is_cuda:
            for work in list(self.on_gpu):
                if (reads_now or work.copies) and _overlaps(
                    extent(tensor), map(extent, work.written)
                ):
                    work.wait()  # This only orders the current stream.
            return
        own = extent(tensor)
        for call in self._on_cpu.copy():
            if (reads_now or call.copying) and _overlaps(own, call.written):
                (call.copying or call.started).wait()

    def retire_on_gpu(self) -> None:
        """Forgets the oldest calls that have ended though nobody has waited for them."""
        if torch.cuda.is_current_stream_capturing():
            return
        for _ in range(2):
            work = next(iter(self.on_gpu), None)
            if work is None:
                return
            # One that goes on moves to the back, so that an open receive keeps no others here.
            self.on_gpu.pop(work, None)
            if not work.has_ended():
                self.on_gpu[work] = None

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
