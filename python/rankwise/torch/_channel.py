"""Runs plans on the Rankwise groups that stand behind one process group."""

import collections
import contextlib
import functools
import zlib
from collections.abc import Iterator
from datetime import timedelta

import torch
import torch.distributed as dist

import rankwise
from rankwise.torch import _job
from rankwise.torch._plan import Plan
from rankwise.torch._work import NO_TIMEOUT, Completer, CpuWork, CudaWork, Work

_groups_made: collections.Counter[tuple[int, ...]] = collections.Counter()


def _new_name(ranks: list[int], world_size: int) -> str:
    """Such as "torch(0,2)#2". PyTorch's own names count groups that not all members have seen."""
    if ranks == list(range(world_size)):
        members = ""
    elif len(ranks) <= 8:
        members = f"({','.join(map(str, ranks))})"
    else:
        members = f"({ranks[0]},{ranks[1]},...,{ranks[-1]}:{zlib.crc32(str(ranks).encode()):08x})"
    _groups_made[tuple(ranks)] += 1
    number = _groups_made[tuple(ranks)]
    return f"torch{members}#{number}" if number > 1 else f"torch{members}"


class Channel:
    def __init__(self, job: rankwise.Job, ranks: list[int], timeout: timedelta | None) -> None:
        self.job = job
        self.ranks = ranks
        self.device = _job.device() if _job.uses_cuda(job) else torch.device("cpu")
        # PyTorch passes this very object when the user gave none, and then the context's applies.
        seconds = None if timeout is dist.default_pg_timeout else timeout
        name = _new_name(ranks, job.size)
        self.group = job.new_group(
            name, ranks, host_only=self.device.type == "cpu", timeout=seconds
        )
        # As on Gloo, transfers on the CPU wait neither for each other nor for the collectives.
        self._transfers = job.new_group(
            f"{name} p2p", ranks, host_only=True, overlap_transfers=True, timeout=seconds
        )
        self._completer = Completer()
        self._uncopied: collections.deque[CpuWork] = collections.deque()
        self._closed = False

    @functools.cached_property
    def _future_stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.device)  # type: ignore[no-untyped-call]

    def set_timeout(self, timeout: timedelta) -> None:
        self.group.timeout = self._transfers.timeout = timeout.total_seconds()

    def run(self, plan: Plan, timeout: timedelta = NO_TIMEOUT) -> None:
        """Completes the plan on the CPU, or enqueues it on the current CUDA stream."""
        if timeout > NO_TIMEOUT:
            with self._limit(timeout):
                return self.run(plan)
        self._catch_up(wait=True)
        for vote in plan.votes:
            self.group.batch([vote])
        self.group.batch(plan.calls)
        for step in plan.after:
            step()

    def start(self, plan: Plan, timeout: timedelta = NO_TIMEOUT) -> Work:
        self._catch_up(wait=False)
        for vote in plan.votes:
            self.group.batch_async([vote])
        started = self.group.batch_async(plan.calls)
        if plan.results and plan.results[0].is_cuda:
            return CudaWork(started, plan.results, timeout, plan.after, self._future_stream)
        work = CpuWork(started, plan.results, timeout, plan.after, self._completer)
        if plan.after:
            self._uncopied.append(work)
        return work

    def start_cpu_transfer(self, plan: Plan) -> Work:
        started = self._transfers.batch_async(plan.calls)
        return CpuWork(started, plan.results, NO_TIMEOUT, plan.after, None)

    def barrier(self, asynchronous: bool, timeout: timedelta) -> Work | None:
        if self.device.type == "cuda":  # As on NCCL, it waits for the GPU too.
            self.group.synchronize()
            rankwise.synchronize(torch.cuda.current_stream(self.device))
        self._catch_up(wait=not asynchronous)
        if asynchronous:
            copies = [work.wait for work in self._uncopied]
            return CpuWork(self.group.barrier_async(), [], timeout, copies, self._completer)
        with self._limit(timeout):
            self.group.barrier()
        return None

    @contextlib.contextmanager
    def _limit(self, timeout: timedelta) -> Iterator[None]:
        usual = self.group.timeout
        if timeout > NO_TIMEOUT:
            self.group.timeout = timeout.total_seconds()
        try:
            yield
        finally:
            self.group.timeout = usual

    def _catch_up(self, wait: bool) -> None:
        """Copies out the results of earlier calls, which nobody may be going to wait for."""
        if self._completer.latest:
            self._completer.let_callbacks_go_first()
        while self._uncopied:
            try:
                oldest = self._uncopied.popleft()
            except IndexError:  # Another thread took it.
                return
            if wait:
                oldest.wait()
            elif not oldest.is_completed():
                self._uncopied.appendleft(oldest)
                return

    def close(self) -> None:
        if self._closed or self.job.closed:
            return
        self._closed = True
        self._completer.close()
        try:
            self._catch_up(wait=True)
        finally:
            self.job.destroy_group(self._transfers)
            self.job.destroy_group(self.group)
