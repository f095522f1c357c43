"""Makes the backend of each process group that asks for Rankwise, or whose backend it replaces."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

import rankwise
from _rankwise_autoload import BACKEND, REPLACEABLE
from rankwise import context
from rankwise.torch import _job, _private, _store
from rankwise.torch._backend import Backend
from rankwise.torch._buffers import flattened
from rankwise.torch._channel import Channel
from rankwise.torch._options import gpu_options, seconds_of

_RECORDER_VARIABLES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_left_out: set[str] = set()


def register() -> None:
    create = functools.partial(_create, BACKEND)
    dist.Backend.register_backend(BACKEND, create, extended_api=True, devices=["cpu", "cuda"])
    for name in REPLACEABLE:
        _private.wrap_creator(name, functools.partial(_create_or_leave, name))
    _private.pass_on_negated_views(_is_for_rankwise)


def _backends_of(group: dist.ProcessGroup) -> dict[torch.device, Backend]:
    """Rankwise's, by the devices for which they are registered."""
    found = {}
    for device in map(torch.device, ("cpu", "cuda")):
        with contextlib.suppress(RuntimeError):  # It has no backend for that device.
            if isinstance(backend := group.get_backend(device), Backend):
                found[device] = backend
    return found


def _is_for_rankwise(arguments: Sequence[Any]) -> bool:
    """For those of one of PyTorch's operators, whose first object is the group."""
    boxed = next((value for value in arguments if isinstance(value, torch.ScriptObject)), None)
    if boxed is None:
        return False
    group, tensor = dist.ProcessGroup.unbox(boxed), next(t for a in arguments for t in flattened(a))
    return isinstance(group.get_backend(tensor.device), Backend)


def _replaces() -> bool:
    return bool(context.get_context("torch") == "replace")


def _create_or_leave(name: str, own: Callable[..., Any], options: Any, pg_options: object) -> Any:
    if not _replaces():
        _leave_out_flight_recorder(name, False)
        return own(options, pg_options)
    backend = _create(name, options, pg_options if name == "nccl" else None)
    group = options.process_group
    _private.mark_as_custom(group, torch.device("cuda" if name == "nccl" else "cpu"), backend)

    def mark_every_device() -> None:  # PyTorch registers them anew, and a split goes by that.
        for device in _backends_of(group):
            _private.mark_as_custom(group, device, backend)

    backend.after_registration.append(mark_every_device)
    if _job.job().rank == 0:
        _say_once("rankwise: PyTorch's gloo and nccl groups run on Rankwise (torch = replace)\n")
    return backend


def _leave_out_flight_recorder(name: str, leave_out: bool) -> None:
    """It takes a traceback at every call, which nearly doubles a small one's time. Rankwise keeps a
    record of its own, so it runs only for a program that asks for it."""
    if leave_out and name not in _private.unrecorded_backends:
        _private.unrecorded_backends.add(name)
        _left_out.add(name)
    elif not leave_out and name in _left_out:
        _private.unrecorded_backends.discard(name)
        _left_out.remove(name)


@functools.cache
def _say_once(line: str) -> None:
    sys.stderr.write(line)


def _create(asked: str, options: Any, pg_options: object) -> Backend:
    """PyTorch calls this on the members of each new group, with the name that it was `asked` for."""
    group = options.process_group
    # A group with two names, as "cpu:gloo,cuda:nccl", comes here twice.
    if made := next(iter(_backends_of(group).values()), None):
        return made

    # A group is named after its GPU's backend, if it has one. A script that wants only Gloo has no
    # use for a GPU, and may well have more ranks than the host has GPUs.
    only_gloo = group.name() == "gloo" and context.get_context("device_target") != "GPU"
    beside_nccl = group.name() == "nccl" and not _replaces()
    timeout = seconds_of(options.timeout, asked)
    job = _job_for(options, timeout, only_gloo)
    on_gpu = _job.uses_cuda(job) and not (only_gloo or beside_nccl)
    if not _job.uses_cuda(job):
        # DDP then asks the backend for its buckets' memory. Beside a GPU, NCCL would be asked too.
        os.environ.setdefault("DDP_DISABLE_COMM_MEM", "0")
    _leave_out_flight_recorder(asked, not any(map(os.environ.get, _RECORDER_VARIABLES)))
    ranks = list(options.global_ranks_in_group) or list(range(job.size))
    channel = Channel(job, ranks, timeout, gpu_options(pg_options) if on_gpu else None)
    return Backend(channel, asked)


def _job_for(options: Any, timeout: float, only_cpu: bool) -> rankwise.Job:
    is_default = not dist.is_initialized()
    rank = options.group_rank if is_default else dist.get_rank()
    size = options.group_size if is_default else dist.get_world_size()
    if _job.current() is None and options.group_size < size:
        raise rankwise.RuntimeError(
            "rankwise: all ranks must join the job before some make a group; make a rankwise.Job "
            "on every rank first"
        )
    late = _store.LateStore.behind(options.store)
    job = (None if is_default else _job.current()) or _job.join(
        timeout,
        place=None if late else _job.Place(rank, size, options.store),
        device_id=options.process_group.bound_device_id,
        only_cpu=only_cpu,
    )
    _job.require_place(job, rank, size)
    if late:
        late.settle(lambda: _store.share(job))
    _job.note_default_group(job, options.process_group if is_default else dist.group.WORLD)
    return job
