"""The Job behind the process groups, and its device."""

import multiprocessing
from typing import NamedTuple

import torch
import torch.distributed as dist

import rankwise
from rankwise import _core, context


class Place(NamedTuple):
    """What PyTorch has settled on, for ranks that meet in its store."""

    rank: int
    size: int
    store: dist.Store


class _OwnJob(rankwise.Job):
    """One that the program has not made itself."""

    # If it met through a store, it serves only the default group that it was made for or under.
    # Another store may join this process to other peers, even with the same rank and size.
    has_store = False
    default_group: object = None


def current() -> rankwise.Job | None:
    """The open job, unless its ranks are those of an earlier init_process_group()."""
    found = rankwise.Job.current()
    if not (isinstance(found, _OwnJob) and found.has_store):
        return found
    return found if dist.is_initialized() and dist.group.WORLD is found.default_group else None


def note_default_group(job: rankwise.Job, group: object) -> None:
    if isinstance(job, _OwnJob):
        job.default_group = group


def launcher_connects(size: int) -> bool:
    """Whether this process is a rank that needs no store. A negative size was not given."""
    launched = _core.launched_place()
    if not launched.self_connected or size in (-1, launched.size):
        return launched.self_connected
    # A lone rank may make a larger job with others, and any rank may start one with mp.spawn. An MPI
    # that a process has started for itself, as Lightning does to look for one, gives no size.
    return launched.size not in (1, None) and multiprocessing.parent_process() is None


def join(
    timeout: float,
    place: Place | None = None,
    device_id: torch.device | None = None,
    only_cpu: bool = False,
) -> rankwise.Job:
    """The program's Job, or else a new one, and makes its GPU PyTorch's current one.

    A job that is made here outlives destroy_process_group(), for the next init_process_group(),
    unless that gives a store to meet in.
    """
    if place and launcher_connects(place.size):
        place = None
    joined = rankwise.Job.current()
    if (
        place
        and isinstance(joined, _OwnJob)
        and (joined.has_store or (joined.rank, joined.size) != (place.rank, place.size))
    ):
        joined.close()
        joined = None
    wanted = _wanted_gpu(device_id)
    if joined is None:
        if (only_cpu or torch.version.cuda is None) and context.get_context(
            "device_target"
        ) == "auto":
            context.set_context(device_target="CPU")
        elif wanted is not None:
            context.set_context(device_id=wanted)
        joined = _OwnJob(host_only=True, timeout=timeout, **(place._asdict() if place else {}))
        joined.has_store = place is not None
    if uses_cuda(joined):
        own = device()
        if wanted not in (None, own.index):
            raise rankwise.ValueError(
                f"rankwise: PyTorch was told to use cuda:{wanted}, but rank {joined.rank}'s Job has "
                f"{own}; set the context's device_id before making the Job"
            )
        # Or DeviceMesh would choose a GPU of its own.
        torch.cuda.init()  # type: ignore[no-untyped-call]
        torch.cuda.set_device(own)
    return joined


def uses_cuda(job: rankwise.Job) -> bool:
    return job.location == "gpu" and torch.cuda.is_available()


def job() -> rankwise.Job:
    """The Job behind the process groups. Call it after init_process_group()."""
    current = rankwise.Job.current()
    if current is None:
        raise rankwise.RuntimeError("rankwise: there is no job; call init_process_group() first")
    return current


def device() -> torch.device:
    """This rank's GPU, or the CPU if that is the job's target. Call it after init_process_group()."""
    if job().location == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise rankwise.RuntimeError(
            "rankwise: the job's target is the GPU, which this PyTorch cannot use. Install one for "
            "this driver, or set RANKWISE_DEVICE_TARGET=CPU"
        )
    return torch.device("cuda", context.get_context("device_id"))


def _wanted_gpu(given: torch.device | None) -> int | None:
    if given is not None and given.type == "cuda":
        return given.index
    if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return None
    return torch.cuda.current_device() or None  # GPU 0 is the default, and so no sign of a choice.


def require_place(job: rankwise.Job, rank: int, size: int) -> None:
    """Refuses a rank or a world size that is not the job's."""
    if (rank, size) == (job.rank, job.size):
        return
    remedy = (
        "Leave rank and world_size out, or give an init_method for ranks that you start yourself"
    )
    if not isinstance(job, _OwnJob):
        remedy = "Its own Job is open: close that first, or give it the same rank and size"
    raise rankwise.ValueError(
        f"rankwise: torch.distributed was given rank={rank}, world_size={size}, but this process "
        f"is rank {job.rank} of {job.size}. {remedy}"
    )
