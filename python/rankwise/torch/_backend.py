"""The Backend that PyTorch calls. It is a subclass in Python, so that no build of PyTorch is
compiled in."""

import functools
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

import rankwise
from _rankwise_autoload import BACKEND
from rankwise.torch import _direct, _private, _sparse
from rankwise.torch._buffers import flattened
from rankwise.torch._channel import Channel
from rankwise.torch._options import gpu_options, seconds_of, timedelta_of
from rankwise.torch._plan import Plan
from rankwise.torch._private import never_traced, profiler_is_on
from rankwise.torch._profiler import ProfiledRange
from rankwise.torch._work import Work, buckets

T = TypeVar("T")
Tensors = list[Tensor]


def _only(items: list[T]) -> T:
    if len(items) != 1:
        raise rankwise.ValueError(f"rankwise: a rank passes one tensor here, not {len(items)}")
    return items[0]


def _collective(
    title: str, inputs_at: int = 0, direct: _direct.Way | None = None
) -> Callable[[Callable[..., None]], Any]:
    """Makes a method of PyTorch's out of a function that adds the call to a plan. The profiler shows
    it under `title`, with the shapes of the argument whose index is `inputs_at`."""

    def decorate(add: Callable[..., None]) -> Any:
        def call(self: "Backend", *arguments: Any, is_profiled: bool = False) -> Work | None:
            if profiler_is_on() and not is_profiled:
                again = functools.partial(call, self, *arguments, is_profiled=True)
                return self._profiled(title, arguments[inputs_at], again)
            options = arguments[-1]
            if getattr(options, "config", None) is not None:
                raise rankwise.ValueError("rankwise: a collective takes no config")
            self._collectives += 1
            if coalesced := self._open.coalesced:
                add(self, coalesced, *arguments)
                return None
            channel = self._channel
            made, work = channel.try_direct(direct, arguments) if direct else (False, None)
            if made:
                return work
            plan = channel.new_plan()
            add(self, plan, *arguments)
            return (channel.start if options.asyncOp else channel.run)(plan, options.timeout)

        return call

    return decorate


class _OpenPlans(threading.local):
    """Those between start_coalescing() and end_coalescing()."""

    coalesced: Plan | None = None
    transfers: Plan | None = None


@never_traced
class Backend(_private.Backend):  # type: ignore[misc]
    supports_splitting = True

    def __init__(self, channel: Channel, asked: str) -> None:
        """`asked` is the name by which the program knows this backend."""
        super().__init__(channel.group.rank, channel.group.size)
        self._channel = channel
        self._asked = asked
        self._open = _OpenPlans()
        self._collectives = 0
        self._stayed_out_of: str | None = None  # The group's name, if a split has just left us out.
        self.after_registration: list[Callable[[], None]] = []  # See _set_group_uid().

    def _profiled(
        self, title: str, inputs: Any, call: Callable[..., Work | None], *arguments: Any
    ) -> Work | None:
        if not profiler_is_on():
            return call(*arguments)
        profiled, work = ProfiledRange(f"{self._asked}:{title}", flattened(inputs)), None
        try:
            work = call(*arguments)
        finally:
            work.end_with_call(profiled) if work else profiled.end()
        return work

    @_collective("all_reduce", direct=_direct.all_reduce)
    def allreduce(self, plan: Plan, tensors: Tensors, options: Any) -> None:
        tensor = _only(tensors)
        if tensor.is_sparse:
            self._channel.catch_up(wait=True)
            total = _sparse.total(self._channel.group_for(tensors), tensor, options.reduceOp)
            plan.after.append(functools.partial(_sparse.assign, tensor, total))
            plan.results.append(tensor)
        else:
            plan.all_reduce(tensor, options.reduceOp)

    @_collective("all_reduce")
    def allreduce_coalesced(self, plan: Plan, tensors: Tensors, options: Any) -> None:
        for tensor in tensors:
            plan.all_reduce(tensor, options.reduceOp)

    @_collective("reduce", direct=_direct.reduce)
    def reduce(self, plan: Plan, tensors: Tensors, options: Any) -> None:
        plan.reduce(_only(tensors), options.rootRank, options.reduceOp)

    @_collective("broadcast", direct=_direct.broadcast)
    def broadcast(self, plan: Plan, tensors: Tensors, options: Any) -> None:
        plan.broadcast(_only(tensors), options.rootRank)

    @_collective("all_gather", 1)
    def allgather(self, plan: Plan, outputs: list[Tensors], inputs: Tensors, _: Any) -> None:
        plan.all_gather_list(_only(outputs), _only(inputs))

    @_collective("all_gather", 1)
    def allgather_coalesced(
        self, plan: Plan, outputs: list[Tensors], inputs: Tensors, _: Any
    ) -> None:
        for parts, tensor in zip(zip(*outputs, strict=True), inputs, strict=True):
            plan.all_gather_list(parts, tensor)

    @_collective("all_gather", 1, _direct.all_gather)
    def all_gather_single(self, plan: Plan, output: Tensor, tensor: Tensor, _: Any) -> None:
        plan.all_gather(output, tensor)

    @_collective("all_gather", 1)
    def all_gather_single_coalesced(
        self, plan: Plan, outputs: Tensors, inputs: Tensors, _: Any
    ) -> None:
        for output, tensor in zip(outputs, inputs, strict=True):
            plan.all_gather(output, tensor)

    @_collective("gather", 1)
    def gather(self, plan: Plan, outputs: list[Tensors], inputs: Tensors, options: Any) -> None:
        plan.gather_list(_only(outputs) if outputs else [], _only(inputs), options.rootRank)

    @_collective("gather", 1)
    def gather_single(self, plan: Plan, output: Tensor, tensor: Tensor, options: Any) -> None:
        plan.gather(output, tensor, options.rootRank)

    @_collective("scatter", 1)
    def scatter(self, plan: Plan, outputs: Tensors, inputs: list[Tensors], options: Any) -> None:
        plan.scatter_list(_only(outputs), _only(inputs) if inputs else [], options.rootRank)

    @_collective("reduce_scatter", 1)
    def reduce_scatter(
        self, plan: Plan, outputs: Tensors, inputs: list[Tensors], options: Any
    ) -> None:
        plan.reduce_scatter_list(_only(outputs), _only(inputs), options.reduceOp)

    @_collective("reduce_scatter", 1, _direct.reduce_scatter)
    def reduce_scatter_single(
        self, plan: Plan, output: Tensor, tensor: Tensor, options: Any
    ) -> None:
        plan.reduce_scatter(output, tensor, options.reduceOp)

    @_collective("reduce_scatter", 1)
    def reduce_scatter_single_coalesced(
        self, plan: Plan, outputs: Tensors, inputs: Tensors, options: Any
    ) -> None:
        for output, tensor in zip(outputs, inputs, strict=True):
            plan.reduce_scatter(output, tensor, options.reduceOp)

    @_collective("all_to_all", 1)
    def alltoall(self, plan: Plan, outputs: Tensors, inputs: Tensors, _: Any) -> None:
        plan.all_to_all_list(outputs, inputs)

    @_collective("all_to_all", 1, _direct.all_to_all)
    def all_to_all_single(
        self, plan: Plan, output: Tensor, tensor: Tensor, got: list[int], sent: list[int], _: Any
    ) -> None:
        plan.all_to_all(output, tensor, got, sent)

    allreduce_sparse = allreduce

    def barrier(self, options: Any) -> Work | None:
        self._collectives += 1
        return self._profiled(
            "barrier", [], self._channel.barrier, options.asyncOp, options.timeout
        )

    def monitored_barrier(self, options: Any, wait_all_ranks: bool) -> None:
        """Every timeout names all the ranks that are missing."""
        self._profiled("barrier", [], self._channel.barrier, False, options.timeout)

    def send(self, tensors: Tensors, peer: int, tag: int) -> Work | None:
        return self._profiled("send", tensors, self._transfer, Plan.send, _only(tensors), peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work | None:
        work = self._profiled("recv", tensors, self._transfer, Plan.recv, _only(tensors), peer, tag)
        if work:
            work.source = lambda: peer
        return work

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work | None:
        if self.size() == 2 and _only(tensors).is_cuda:  # NCCL needs a name, and there is but one.
            return self.recv(tensors, 1 - self.rank(), tag)
        receive = self._channel.receive_from_any
        return self._profiled("recvAnySource", tensors, receive, _only(tensors), tag)

    def _transfer(
        self, add: Callable[[Plan, Tensor, int, int], None], tensor: Tensor, peer: int, tag: int
    ) -> Work | None:
        coalesced = self._open.coalesced
        if coalesced and tensor.is_cuda:
            self._open.transfers = self._open.transfers or self._channel.new_plan()
            add(self._open.transfers, tensor, peer, tag)
            return None
        plan = self._channel.new_plan()
        add(plan, tensor, peer, tag)
        work = self._channel.start_transfers(plan)
        if coalesced:
            coalesced.after.append(work.wait)
        return work

    @property
    def supports_coalescing(self) -> bool:
        """NCCL needs the transfers of a batch together. On the CPU each has its own Work, as on Gloo."""
        return self._channel.device.type != "cpu"

    def start_coalescing(self) -> None:
        self._open.coalesced, self._open.transfers = self._channel.new_plan(), None

    def end_coalescing(self) -> Work | None:
        plan, transfers = self._open.coalesced or self._channel.new_plan(), self._open.transfers
        self._open.coalesced = self._open.transfers = None
        work = self._channel.start_transfers(transfers) if transfers else None
        if not (plan.calls or plan.after):
            return work
        if transfers and work:
            plan.after.append(work.wait)
            plan.results += transfers.results
        return self._channel.start(plan)

    def supports_tensor_alloc(self, device: torch.device | int) -> bool:
        """C++ passes a device's index, which is -1 for the CPU."""
        return device == -1 if isinstance(device, int) else device.type == "cpu"

    def allocate_tensor(self, size: int, *, dtype: torch.dtype, device: torch.device) -> Tensor:
        """In the host's shared memory, where the other ranks reduce it with no copy."""
        memory = self._channel.group.new_tensor(size * dtype.itemsize, "uint8", location="cpu")
        if dtype.is_complex:  # DDP takes such a bucket for one that is viewed as real already.
            dtype = dtype.to_real()
        storage = from_dlpack(memory).untyped_storage()
        buckets.add(storage)
        return torch.empty(0, dtype=dtype, device=device).set_(storage)

    def split(self, store: object, ranks: list[int], options: Any) -> "Backend | None":
        parent = self._channel
        gpu = gpu_options(options) if parent.device.type != "cpu" else None
        if self.rank() not in ranks:
            # A rank that gets no backend is asked again for the group's other device.
            if self._stayed_out_of == options.group_name:
                self._stayed_out_of = None
            else:
                self._stayed_out_of = options.group_name
                parent.stay_out_of_split()
            return None
        if not all(0 <= rank < self.size() for rank in ranks):
            raise rankwise.ValueError(f"rankwise: a group of {self.size()} has no ranks {ranks}")
        seconds = seconds_of(_private.timeout_of(options), self._asked)
        members = [parent.ranks[rank] for rank in ranks]
        return Backend(Channel(parent.job, members, seconds, gpu, parent), self._asked)

    def eager_connect_single_device(self, device: torch.device) -> None:
        """A group is connected from the start."""

    def perform_nocolor_split(self, device: torch.device) -> None:
        """Only the members take part in making a group."""

    @property
    def options(self) -> Any:
        options = _private.Backend.Options(BACKEND, timedelta_of(self._channel.group.timeout))
        options.global_ranks_in_group = self._channel.ranks
        return options

    def set_timeout(self, timeout: timedelta) -> None:
        self._channel.set_timeout(timeout)

    def shutdown(self) -> None:
        self._channel.close()

    def abort(self) -> None:
        self._channel.abort()

    def getBackendName(self) -> str:
        return BACKEND

    def _set_group_uid(self, name: str) -> None:
        """PyTorch calls this once it has registered the backend for each of the group's devices."""
        super()._set_group_uid(name)
        while self.after_registration:
            self.after_registration.pop()()

    def _get_sequence_number_for_group(self) -> int:
        return self._collectives

    def _set_sequence_number_for_group(self) -> None:
        """All ranks count from 0."""
