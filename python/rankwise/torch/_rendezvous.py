"""How init_process_group() gets its store, its rank and its size."""

import functools
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, urlparse

import torch.distributed as dist

import rankwise
from _rankwise_autoload import BACKEND
from rankwise import _core
from rankwise.torch import _job, _private, _store
from rankwise.torch._options import seconds_of, timedelta_of

Meeting = Iterator[tuple[dist.Store, int, int]]

_from_environment = _private.rendezvous_handlers["env"]


def register() -> None:
    """With no init_method PyTorch uses env://, which wants variables that mpirun does not set."""
    _private.rendezvous_handlers.update({"env": meet, BACKEND: meet})


def meet(url: str, timeout: timedelta = dist.default_pg_timeout, **options: Any) -> Meeting:
    """Takes the launcher's place and a store that opens no port, where it can."""
    given = dict(parse_qsl(urlparse(url).query))
    rank, size = int(given.get("rank", -1)), int(given.get("world_size", -1))
    seconds = seconds_of(timeout, BACKEND)
    usual = functools.partial(_from_environment, url, timeout=timedelta_of(seconds), **options)
    can_be_usual = _variables_suffice(rank, size)
    if can_be_usual and not _job.launcher_connects(size):
        yield from usual()
        return

    own_rank, own_size = _own_place(seconds)
    rank, size = own_rank if rank < 0 else rank, own_size if size < 0 else size

    def store_for_another_backend() -> dist.Store:
        if not can_be_usual:
            job = _job.join(seconds)
            _job.require_place(job, rank, size)
            return _store.share(job)
        store, *place = next(usual())
        if place != [rank, size]:
            raise rankwise.ValueError(
                f"rankwise: RANK and WORLD_SIZE say rank {place[0]} of {place[1]}, but the launcher "
                f"has started this process as rank {rank} of {size}"
            )
        return store  # type: ignore[no-any-return]

    yield _store.LateStore(store_for_another_backend), rank, size


def _variables_suffice(rank: int, size: int) -> bool:
    """Whether PyTorch's own env:// would work, as under torchrun or mp.spawn."""
    names = ["MASTER_ADDR", "MASTER_PORT"] + ["RANK"] * (rank < 0) + ["WORLD_SIZE"] * (size < 0)
    return all(os.environ.get(name, "").strip() for name in names)


def _own_place(timeout: float) -> tuple[int, int]:
    launched = _core.launched_place()
    if rankwise.Job.current() is None and launched.size is not None:
        return launched.rank, launched.size
    job = _job.join(timeout)
    return job.rank, job.size
