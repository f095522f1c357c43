"""Runs plans on the Rankwise groups that stand behind one process group."""

import collections
import contextlib
import functools
import zlib
from datetime import timedelta
from typing import Any

import torch

import rankwise
from rankwise.torch import _direct, _job
from rankwise.torch._cuda_work import CudaWork
from rankwise.torch._futures import OrderedFutures
from rankwise.torch._gpu_transfers import GpuTransfers
from rankwise.torch._plan import Plan
from rankwise.torch._running import RunningCalls
from rankwise.torch._side_streams import (
    Copies,
    SideStream,
    SideStreams,
    forget_ended_copies,
    pending,
)
from rankwise.torch._work import CpuWork, Work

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
    """PyTorch gives a call that has no timeout of its own a negative one. Rankwise takes no 0."""
    return None if timeout is None or timeout < _ZERO else max(timeout, timedelta.resolution)


class Channel:
    group: rankwise.Communicator

    def __init__(
        self,
        job: rankwise.Job,
        ranks: list[int],
        seconds: float,
        gpu: rankwise.GpuOptions | None,  # None for a group that takes only CPU tensors.
        parent: "Channel | None" = None,  # If all of its ranks take part.
    ) -> None:
        self.job = job
        self.ranks = ranks
        self.device = _job.device() if gpu is not None else torch.device("cpu")
        on_cpu = self.device.type == "cpu"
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
        self._groups = [self._transfers, self.group]  # In the order in which they are destroyed.
        if not on_cpu:
            first = job.new_group(
                f"{name} first CUDA transfers",
                ranks,
                host_only=True,
                overlap_transfers=True,
                timeout=seconds,
            )
            self._gpu_transfers = GpuTransfers(self.group, self._transfers, first)
            self._groups[1:1] = [first, self._on_host]
        self._futures = OrderedFutures()
        self._running = RunningCalls(self.group)
        self._sides = SideStreams(self.device)
        self._side = self._sides.of_collectives
        self._closed = False
        self.new_plan = functools.partial(
            Plan, self.group.rank, self.group.size, self._running.await_writers
        )

    def group_for(self, tensors: list[torch.Tensor]) -> rankwise.Communicator:
        return self._on_host if tensors and tensors[0].is_cpu else self.group

    def stay_out_of_split(self) -> None:
        if self.device.type != "cpu":
            self.job.split(self.group, "", color=None)

    def _on_gpu(self, started: rankwise.Work, plan: Plan, side: SideStream) -> Work:
        if plan.calls and plan.after:
            Copies(started, plan.after, plan.written, side)
        else:  # There is nothing to overlap with.
            for step in plan.after:
                step()
        return CudaWork(started, plan.results, side)

    def set_timeout(self, timeout: timedelta) -> None:
        for group in self._groups:
            group.timeout = timeout.total_seconds()

    def try_direct(self, way: _direct.Way, arguments: tuple[Any, ...]) -> tuple[bool, Work | None]:
        """Returns whether it could make the call with no Plan, and then its Work if it has one."""
        results, options = arguments[0], arguments[-1]
        if type(results) is not list:
            results = [results]
        running = self._running
        if len(results) != 1 or options.timeout >= _ZERO or running.last_copying or pending:
            return False, None
        on_gpu = results[0].is_cuda
        asynchronous = options.asyncOp
        if running.on_cpu or self._futures.unfinished:
            self.catch_up(wait=not (on_gpu or asynchronous))
        try:
            started = way(self.group if on_gpu else self._on_host, asynchronous, *arguments)
        except _direct.INDIRECT:
            return False, None
        if started is None:
            return True, None
        if on_gpu:
            return True, CudaWork(started, results, self._side)
        running.add_on_cpu(started, results, None)
        return True, CpuWork(started, results, (), self._futures)

    def run(self, plan: Plan, timeout: timedelta | None = None) -> None:
        """Completes the plan on the CPU, or enqueues it on the current CUDA stream."""
        group = self.group_for(plan.results)
        timeout = _own(timeout)
        self.catch_up(wait=group is self._on_host)
        for vote in plan.votes:
            group.batch([vote], timeout=timeout)
        group.batch(plan.calls, timeout=timeout)
        if self._side.last_copies and group is self.group:
            self._side.last_copies.wait()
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
            return self._on_gpu(started, plan, self._side)
        earlier = self._running.last_copying
        work = CpuWork(started, plan.results, plan.after, self._futures, earlier)
        self._running.add_on_cpu(started, plan.written, work if plan.after else None)
        return work

    def start_transfers(self, plan: Plan) -> Work:
        if not plan.results[0].is_cuda or self.device.type == "cpu":
            return CpuWork(self._transfers.batch_async(plan.calls), plan.results, plan.after, None)
        if pending:
            forget_ended_copies()
        started = self._gpu_transfers.start(plan)
        return self._on_gpu(started, plan, self._sides.of_transfers(frozenset(plan.route)))

    def receive_from_any(self, tensor: torch.Tensor, tag: int) -> Work:
        plan = self.new_plan()
        started = self._transfers.recv_from_any_async(plan.recv_from_any(tensor), tag=tag)
        work = CpuWork(started, plan.results, plan.after, None)
        work.source = started.sender
        return work

    def barrier(self, asynchronous: bool, timeout: timedelta | None) -> Work | None:
        if self.device.type == "cuda":  # As on NCCL, it waits for the GPU too.
            self.group.synchronize()
            if self._side.last_copies:
                self._side.last_copies.wait()
            rankwise.synchronize(torch.cuda.current_stream(self.device))
        self.catch_up(wait=False)
        if asynchronous:
            started = self.group.barrier_async(timeout=_own(timeout))
            return CpuWork(started, [], (), self._futures, self._running.last_copying)
        self.group.barrier(timeout=_own(timeout))
        self.catch_up(wait=True)
        return None

    def catch_up(self, wait: bool) -> None:
        if self._futures.unfinished:
            self._futures.let_callbacks_go_first()
        self._running.retire(wait)

    def abort(self) -> None:
        if self._closed or self.job.closed:
            return
        self._closed = True
        for group in self._groups:
            self.job.abort_group(group)

    def close(self) -> None:
        if self._closed or self.job.closed:
            return
        self._closed = True
        self._futures.await_all()
        # An ExitStack runs its callbacks from the last to the first, and all of them if one raises.
        with contextlib.ExitStack() as steps:
            steps.callback(self._sides.close)
            for group in reversed(self._groups):
                steps.callback(self.job.destroy_group, group)
            self.catch_up(wait=True)
