"""The ProcessGroup. It is a subclass in Python, so that no build of PyTorch is compiled in."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

import rankwise
from rankwise.torch import _direct, _job, _sparse
from rankwise.torch._callers import arguments_of
from rankwise.torch._channel import Channel
from rankwise.torch._compiler import never_traced
from rankwise.torch._options import gpu_options
from rankwise.torch._plan import Plan
from rankwise.torch._work import Work

T = TypeVar("T")
Tensors = list[Tensor]

_A_CENTURY = timedelta(days=36525)  # For "no timeout", which a timedelta cannot hold.


def create(options: Any, pg_options: object) -> "ProcessGroup":
    """PyTorch calls this on the members of each new group."""
    ranks = list(options.global_ranks_in_group)
    is_default = not dist.is_initialized()
    rank = options.group_rank if is_default else dist.get_rank()
    size = options.group_size if is_default else dist.get_world_size()
    if _job.current() is None and options.group_size < size:
        raise rankwise.RuntimeError(
            "rankwise: all ranks must join the job before some make a group; make a rankwise.Job "
            "on every rank first"
        )
    # The options hold a copy of the timeout, which no longer tells whether the user gave it.
    helper = arguments_of("_new_process_group_helper", within=1) or {}
    timeout = helper.get("timeout", options.timeout)
    job = _job.current() if not is_default else None
    job = job or _job.join(timeout, rank, size, options.store)
    _job.require_place(job, rank, size)
    channel = Channel(job, ranks or list(range(size)), timeout, _gpu_options(job, pg_options))
    group = ProcessGroup(channel, options.store)
    _job.note_default_group(job, group if is_default else dist.group.WORLD)
    return group


def _gpu_options(job: rankwise.Job, pg_options: object) -> rankwise.GpuOptions | None:
    return gpu_options(pg_options) if _job.uses_cuda(job) else None


def _batches_transfers(device: torch.device) -> bool:
    """On the CPU each transfer of a batch is on its own and has its own Work, as on Gloo."""
    return device.type != "cpu"


def _only(items: list[T]) -> T:
    if len(items) != 1:
        raise rankwise.ValueError(f"rankwise: a rank passes one tensor here, not {len(items)}")
    return items[0]


def _collective(
    options_type: Any, direct: _direct.Way | None = None
) -> Callable[[Callable[..., None]], Any]:
    """Makes a method of PyTorch's out of a function that adds the call to a plan."""

    def decorate(add: Callable[..., None]) -> Any:
        def method(self: "ProcessGroup", *arguments: Any, **named: Any) -> Work | None:
            if named and named.keys() == {"opts"}:
                arguments += (named.pop("opts"),)
            if not arguments or type(arguments[-1]) is not options_type:
                if name in ("_allgather_base", "_reduce_scatter_base"):  # Their only short form.
                    return method(self, *arguments, options_type(), **named)
                # One of the short forms, which PyTorch completes and then passes back to here.
                short_form = getattr(dist.ProcessGroup, name)
                return short_form(self, *arguments, **named)  # type: ignore[no-any-return]
            options: Any = arguments[-1]
            if getattr(options, "config", None):
                raise rankwise.ValueError("rankwise: a collective takes no config")
            coalesced = self._open.coalesced
            if coalesced:
                add(self, coalesced, *arguments)
                return None
            channel = self._channel
            made, work = channel.try_direct(direct, arguments) if direct else (False, None)
            if not made:
                plan = channel.new_plan()
                add(self, plan, *arguments)
                work = (channel.start if options.asyncOp else channel.run)(plan, options.timeout)
            if work is not None and c10d._allow_inflight_collective_as_graph_input():
                work.wait()  # Compiled code would look for it in a registry of C++ objects.
            return work

        name = add.__name__
        return method

    return decorate


@dataclasses.dataclass
class _Batch:
    """The transfers of one batch_isend_irecv that run together."""

    ops: list[dist.P2POp]
    left: int
    plan: Plan


class _OpenPlans(threading.local):
    coalesced: Plan | None = None
    transfers: Plan | None = None  # Those that are coalesced too.
    batch: _Batch | None = None


@dataclasses.dataclass
class _Capabilities:
    """What PyTorch asks of a group's backend for one kind of device."""

    supports_coalescing: bool
    _group: rankwise.Communicator
    supports_splitting = True
    supports_shrinking = _supports_time_estimate = False

    @property
    def options(self) -> "_Capabilities":
        return self

    @property
    def _timeout(self) -> timedelta:
        return timedelta(seconds=min(self._group.timeout, _A_CENTURY.total_seconds()))

    def name(self) -> str:
        return _job.BACKEND

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False

    def eager_connect_single_device(self, device: torch.device) -> None:
        """A group is connected from the start."""

    def perform_nocolor_split(self, device: torch.device) -> None:
        """Only the members take part in making a group."""


@never_traced
class ProcessGroup(dist.ProcessGroup):
    def __init__(self, channel: Channel, store: c10d.Store) -> None:
        self._rank, self._size = channel.group.rank, channel.group.size
        super().__init__(self._rank, self._size)
        self._channel = channel
        self._store = store
        self._name = self._description = ""
        self._open = _OpenPlans()

    @_collective(c10d.AllreduceOptions, _direct.all_reduce)
    def allreduce(self, plan: Plan, tensors: Tensors, options: Any) -> None:
        tensor = _only(tensors)
        if tensor.is_sparse:
            self._channel.catch_up(wait=True)
            total = _sparse.total(self._channel.group_for(tensors), tensor, options.reduceOp)
            plan.after.append(functools.partial(_sparse.assign, tensor, total))
            plan.results.append(tensor)
        else:
            plan.all_reduce(tensor, options.reduceOp)

    @_collective(c10d.AllreduceCoalescedOptions)
    def allreduce_coalesced(self, plan: Plan, tensors: Tensors, options: Any) -> None:
        for tensor in tensors:
            plan.all_reduce(tensor, options.reduceOp)

    @_collective(c10d.ReduceOptions, _direct.reduce)
    def reduce(self, plan: Plan, tensors: Tensors, options: Any) -> None:
        plan.reduce(_only(tensors), options.rootRank, options.reduceOp)

    @_collective(c10d.BroadcastOptions, _direct.broadcast)
    def broadcast(self, plan: Plan, tensors: Tensors, options: Any) -> None:
        plan.broadcast(_only(tensors), options.rootRank)

    @_collective(c10d.AllgatherOptions)
    def allgather(self, plan: Plan, outputs: list[Tensors], inputs: Tensors, _: Any) -> None:
        plan.all_gather_list(_only(outputs), _only(inputs))

    @_collective(c10d.AllgatherOptions)
    def allgather_coalesced(
        self, plan: Plan, outputs: list[Tensors], inputs: Tensors, _: Any
    ) -> None:
        for parts, tensor in zip(zip(*outputs, strict=True), inputs, strict=True):
            plan.all_gather_list(parts, tensor)

    @_collective(c10d.AllgatherOptions, _direct.all_gather)
    def _allgather_base(self, plan: Plan, output: Tensor, tensor: Tensor, _: Any) -> None:
        plan.all_gather(output, tensor)

    @_collective(c10d.AllgatherOptions)
    def allgather_into_tensor_coalesced(
        self, plan: Plan, outputs: Tensors, inputs: Tensors, _: Any
    ) -> None:
        for output, tensor in zip(outputs, inputs, strict=True):
            plan.all_gather(output, tensor)

    @_collective(c10d.GatherOptions)
    def gather(self, plan: Plan, outputs: list[Tensors], inputs: Tensors, options: Any) -> None:
        plan.gather_list(_only(outputs) if outputs else [], _only(inputs), options.rootRank)

    @_collective(c10d.GatherOptions)
    def gather_single(self, plan: Plan, output: Tensor, tensor: Tensor, options: Any) -> None:
        plan.gather(output, tensor, options.rootRank)

    @_collective(c10d.ScatterOptions)
    def scatter(self, plan: Plan, outputs: Tensors, inputs: list[Tensors], options: Any) -> None:
        plan.scatter_list(_only(outputs), _only(inputs) if inputs else [], options.rootRank)

    @_collective(c10d.ReduceScatterOptions)
    def reduce_scatter(
        self, plan: Plan, outputs: Tensors, inputs: list[Tensors], options: Any
    ) -> None:
        plan.reduce_scatter_list(_only(outputs), _only(inputs), options.reduceOp)

    @_collective(c10d.ReduceScatterOptions, _direct.reduce_scatter)
    def _reduce_scatter_base(
        self, plan: Plan, output: Tensor, tensor: Tensor, options: Any
    ) -> None:
        plan.reduce_scatter(output, tensor, options.reduceOp)

    @_collective(c10d.ReduceScatterOptions)
    def reduce_scatter_tensor_coalesced(
        self, plan: Plan, outputs: Tensors, inputs: Tensors, options: Any
    ) -> None:
        for output, tensor in zip(outputs, inputs, strict=True):
            plan.reduce_scatter(output, tensor, options.reduceOp)

    @_collective(c10d.AllToAllOptions)
    def alltoall(self, plan: Plan, outputs: Tensors, inputs: Tensors, _: Any) -> None:
        plan.all_to_all_list(outputs, inputs)

    @_collective(c10d.AllToAllOptions, _direct.all_to_all)
    def alltoall_base(
        self, plan: Plan, output: Tensor, tensor: Tensor, got: list[int], sent: list[int], _: Any
    ) -> None:
        plan.all_to_all(output, tensor, got, sent)

    # The names that later versions of PyTorch use.
    all_gather_single = _allgather_base
    all_gather_single_coalesced = allgather_into_tensor_coalesced
    all_to_all_single = alltoall_base
    gather_into_tensor = gather_single
    reduce_scatter_single = _reduce_scatter_base
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced

    def barrier(  # type: ignore[override]
        self, opts: Any = None, timeout: timedelta | None = None
    ) -> Work | None:
        if isinstance(opts, c10d.BarrierOptions):
            return self._channel.barrier(opts.asyncOp, opts.timeout)
        return self._channel.barrier(True, opts or timeout)

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        """Every timeout names all the ranks that are missing."""
        self._channel.barrier(False, timeout)

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> Any:
        return self._transfer(Plan.send, _only(tensors), dstRank, tag)

    def recv(self, tensors: Tensors, srcRank: int, tag: int) -> Any:
        work = self._transfer(Plan.recv, _only(tensors), srcRank, tag)
        if work:
            work.source = srcRank
        return work

    def recv_anysource(self, tensors: Tensors, tag: int) -> Any:
        if self._size != 2:
            raise rankwise.ValueError(
                f"rankwise: a group of {self._size} ranks cannot receive from any source; give src"
            )
        return self.recv(tensors, 1 - self._rank, tag)

    recvAnysource = recv_anysource

    def _transfer(
        self, add: Callable[[Plan, Tensor, int, int], None], tensor: Tensor, peer: int, tag: int
    ) -> Work | None:
        # A batch stays open only if this transfer is accepted.
        coalesced, batch, self._open.batch = self._open.coalesced, self._open.batch, None
        if not self._is_batched(tensor, peer):
            plan = self._channel.new_plan()
            add(plan, tensor, peer, tag)
            work = self._channel.start_transfers(plan)
            if coalesced:
                coalesced.after.append(work.wait)
            self._open.batch = batch
            return work
        if coalesced:
            self._open.transfers = self._open.transfers or self._channel.new_plan()
            add(self._open.transfers, tensor, peer, tag)
            return None
        # PyTorch does not always tell a subclass where a batch begins and ends.
        ops = (arguments_of("batch_isend_irecv", within=3) or {}).get("p2p_op_list", [])
        if batch is None or batch.ops is not ops:
            count = sum(self._is_batched(op.tensor, op.group_peer) for op in ops) or 1
            batch = _Batch(ops, count, self._channel.new_plan())
        add(batch.plan, tensor, peer, tag)
        batch.left -= 1
        if batch.left == 0:
            return self._channel.start_transfers(batch.plan)
        self._open.batch = batch
        return None

    def _is_batched(self, tensor: Tensor, peer: int) -> bool:
        return peer == self._rank or _batches_transfers(tensor.device)

    def start_coalescing(self, device: torch.device) -> None:
        self._open.coalesced, self._open.transfers = self._channel.new_plan(), None

    def end_coalescing(self, device: torch.device) -> Work:
        plan, transfers = self._open.coalesced or self._channel.new_plan(), self._open.transfers
        self._open.coalesced = self._open.transfers = None
        if transfers:
            work = self._channel.start_transfers(transfers)
            if not (plan.calls or plan.after):
                return work
            plan.after.append(work.wait)
            plan.results += transfers.results
        return self._channel.start(plan)

    _start_coalescing = start_coalescing
    _end_coalescing = end_coalescing

    def split_group(
        self,
        ranks: list[int],
        timeout: timedelta | None = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: object = None,
    ) -> "ProcessGroup | None":
        parent = self._channel
        gpu = _gpu_options(parent.job, opts)
        if self._rank not in ranks:
            parent.stay_out_of_split()
            return None
        if not all(0 <= rank < self._size for rank in ranks):
            raise rankwise.ValueError(f"rankwise: a group of {self._size} has no ranks {ranks}")
        channel = Channel(parent.job, [parent.ranks[r] for r in ranks], timeout, gpu, parent)
        name = group_name or channel.group.name
        group = ProcessGroup(channel, c10d.PrefixStore(f"{channel.group.name}/", self._store))
        group.setGroupName(name)
        group.setGroupDesc(group_desc or f"{self._description}:split")
        return group

    def set_timeout(self, timeout: timedelta) -> None:
        self._channel.set_timeout(timeout)

    def shutdown(self) -> None:
        self._channel.close()

    def abort(self) -> None:
        """Calls cannot be taken back from one group alone, so this ends the rank's part."""
        if not self._channel.job.closed:
            self._channel.job.abandon("torch.distributed aborted a process group")

    # PyTorch keeps the following in a group's backends, which are C++ objects.

    def getBackendName(self) -> str:
        return _job.BACKEND

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> c10d.Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        # A group that lists devices while it is being made gets a recorder, which needs a backend.
        if self not in dist.distributed_c10d._world.pg_names:
            return []
        return [torch.device(kind) for kind in sorted({"cpu", self._channel.device.type})]

    def _get_backend(self, device: torch.device) -> Any:
        return _Capabilities(_batches_transfers(device), self._channel.group)

    get_backend = _get_backend
