"""How init_process_group() gets its store, its rank and its size."""

import importlib
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, urlparse

import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from rankwise import context
from rankwise.torch import _job, _store
from rankwise.torch._callers import arguments_of

Meeting = Iterator[tuple[c10d.Store, int, int]]

_A_WEEK = 7 * 24 * 3600  # For a timeout that is infinite, which PyTorch cannot take.


def _variables_suffice(rank: int, size: int) -> bool:
    """Whether PyTorch's own env:// would work, as under torchrun or mp.spawn."""
    names = ["MASTER_ADDR", "MASTER_PORT"] + ["RANK"] * (rank < 0) + ["WORLD_SIZE"] * (size < 0)
    return all(os.environ.get(name, "").strip() for name in names)


def register() -> None:
    rendezvous = importlib.import_module("torch.distributed.rendezvous")  # A function hides it.
    handlers = rendezvous._rendezvous_handlers
    from_environment = handlers["env"]

    def meet(url: str, timeout: timedelta | None = None, **options: Any) -> Meeting:
        """rankwise:// takes the job's place and a store that opens no port, where it can."""
        given = dict(parse_qsl(urlparse(url).query))
        rank, size = int(given.get("rank", -1)), int(given.get("world_size", -1))
        if not _job.launcher_connects(size) and _variables_suffice(rank, size):
            if timeout is None or timeout is dist.default_pg_timeout:
                timeout = timedelta(seconds=min(context.get_context("timeout"), _A_WEEK))
            yield from from_environment(url, timeout=timeout, **options)
            return
        job = _job.join(timeout)
        _job.require_place(job, rank, size)
        yield _store.share(job), job.rank, job.size

    # With no init_method PyTorch uses env://, which wants an address. Other backends keep that.
    def meet_by_backend(url: str, **options: Any) -> Meeting:
        backend = (arguments_of("init_process_group", within=4) or {}).get("backend", "")
        names = {pair.rpartition(":")[2] for pair in backend.split(",")}
        return (meet if _job.BACKEND in names else from_environment)(url, **options)

    rendezvous.register_rendezvous_handler(_job.BACKEND, meet)
    handlers["env"] = meet_by_backend
