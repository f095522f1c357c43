"""Runs plans on the Rankwise groups that stand behind one process group."""

import collections
import functools
import zlib
from datetime import timedelta

import torch
import torch.distributed as dist

import rankwise
from rankwise.torch import _job
from rankwise.torch._futures import OrderedFutures
from rankwise.torch._plan import Plan
from rankwise.torch._running import RunningCalls
from rankwise.torch._work import CpuWork, CudaWork, Work

_ZERO = timedelta(0)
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


def _own(timeout: timedelta | None) -> timedelta | None:
    """PyTorch gives a call that has no timeout of its own a negative one."""
    return timeout if timeout is not None and timeout > _ZERO else None


class Channel:
    def __init__(
        self,
        job: rankwise.Job,
        ranks: list[int],
        timeout: timedelta | None,
        gpu: rankwise.GpuOptions | None,
        parent: "Channel | None" = None,  # If all of its ranks take part.
    ) -> None:
        self.job = job
        self.ranks = ranks
        self.device = _job.device() if _job.uses_cuda(job) else torch.device("cpu")
        on_cpu = self.device.type == "cpu"
        # PyTorch passes this very object when the user gave none, and then the context's applies.
        seconds = None if timeout is dist.default_pg_timeout else timeout
        name = _new_name(ranks, job.size)
        group = None
        if parent is not None and not on_cpu:
            key = ranks.index(job.rank)
            group = job.split(
                parent.group, name, color=min(ranks), key=key, timeout=seconds, gpu=gpu
            )
        self.group = group or job.new_group(name, ranks, host_only=on_cpu, timeout=seconds, gpu=gpu)
        # As beside NCCL, one thread may make calls on the CPU while another makes those on the GPU.
        self._on_host = self.group
        if not on_cpu:
            self._on_host = job.new_group(f"{name} cpu", ranks, host_only=True, timeout=seconds)
        # Transfers wait neither for other peers' nor for the collectives.
        self._transfers = job.new_group(
            f"{name} p2p", ranks, host_only=on_cpu, overlap_transfers=True, timeout=seconds, gpu=gpu
        )
        self._side_streams: dict[object, torch.cuda.Stream] = {}
        self._futures = OrderedFutures()
        self._running = RunningCalls()
        self._closed = False
        self.new_plan = functools.partial(
            Plan, self.group.rank, self.group.size, self._running.await_writers
        )

    def group_for(self, tensors: list[torch.Tensor]) -> rankwise.Communicator:
        return self._on_host if tensors and tensors[0].is_cpu else self.group

    def stay_out_of_split(self) -> None:
        if self.device.type != "cpu":
            self.job.split(self.group, "", color=None)

    def _on_gpu(self, started: rankwise.Work, plan: Plan) -> Work:
        side = self._side_streams.get(plan.route)
        if side is None:
            # PyTorch's streams of the usual priority are shared with the program's own.
            side = torch.cuda.Stream(self.device, priority=-1)  # type: ignore[no-untyped-call]
            self._side_streams[plan.route] = side
        if not plan.calls:  # There is nothing to overlap with.
            for step in plan.after:
                step()
            plan.after.clear()
        return CudaWork(started, plan, side, self._running.on_gpu)

    def set_timeout(self, timeout: timedelta) -> None:
        for group in (self.group, self._on_host, self._transfers):
            group.timeout = timeout.total_seconds()

    def run(self, plan: Plan, timeout: timedelta | None = None) -> None:
        """Completes the plan on the CPU, or enqueues it on the current CUDA stream."""
        group = self.group_for(plan.results)
        timeout = _own(timeout)
        self.catch_up(wait=group is self._on_host)
        for vote in plan.votes:
            group.batch([vote], timeout=timeout)
        group.batch(plan.calls, timeout=timeout)
        for step in plan.after:
            step()

    def start(self, plan: Plan, timeout: timedelta | None = None) -> Work:
        group = self.group_for(plan.results)
        timeout = _own(timeout)
        self.catch_up(wait=False)
        for vote in plan.votes:
            group.batch_async([vote], timeout=timeout)
        started = group.batch_async(plan.calls, timeout=timeout)
        if plan.results and plan.results[0].is_cuda:
            return self._on_gpu(started, plan)
        work = CpuWork(started, plan.results, plan.after, self._futures)
        self._running.add_on_cpu(started, plan.written, work if plan.after else None)
        return work

    def start_transfers(self, plan: Plan) -> Work:
        started = self._transfers.batch_async(plan.calls)
        if not plan.results[0].is_cuda:
            return CpuWork(started, plan.results, plan.after, None)
        if self._running.on_gpu:
            self._running.retire_on_gpu()
        return self._on_gpu(started, plan)

    def barrier(self, asynchronous: bool, timeout: timedelta | None) -> Work | None:
        if self.device.type == "cuda":  # As on NCCL, it waits for the GPU too.
            self.group.synchronize()
            rankwise.synchronize(torch.cuda.current_stream(self.device))
        self.catch_up(wait=False)
        if asynchronous:
            copies = [work.wait for work in self._running.copying.copy()]
            return CpuWork(
                self.group.barrier_async(timeout=_own(timeout)), [], copies, self._futures
            )
        self.group.barrier(timeout=_own(timeout))
        self.catch_up(wait=True)
        return None

    def catch_up(self, wait: bool) -> None:
        if self._futures.unfinished:
            self._futures.let_callbacks_go_first()
        if self._running.on_gpu:
            self._running.retire_on_gpu()
        self._running.retire(wait)

    def close(self) -> None:
        if self._closed or self.job.closed:
            return
        self._closed = True
        self._futures.await_all()
        try:
            self.catch_up(wait=True)
        finally:
            self.job.destroy_group(self._transfers)
            if self._on_host is not self.group:
                self.job.destroy_group(self._on_host)
            self.job.destroy_group(self.group)
            self._running.on_gpu.clear()
