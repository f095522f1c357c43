"""init_method="rankwise://": the job supplies the rank, the size and the store."""

import importlib
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, urlparse

from torch._C import _distributed_c10d as c10d

from rankwise.torch import _job, _store
from rankwise.torch._callers import arguments_of

Meeting = Iterator[tuple[c10d.Store, int, int]]


def _meet(url: str, **_: Any) -> Meeting:
    job = _job.join()
    given = dict(parse_qsl(urlparse(url).query))
    _job.require_place(job, int(given.get("rank", -1)), int(given.get("world_size", -1)))
    yield _store.share(job), job.rank, job.size


def register() -> None:
    rendezvous = importlib.import_module("torch.distributed.rendezvous")  # A function hides it.
    rendezvous.register_rendezvous_handler(_job.BACKEND, _meet)

    # With no init_method PyTorch uses env://, which wants an address. Other backends keep that.
    handlers = rendezvous._rendezvous_handlers
    from_environment = handlers["env"]

    def meet_by_backend(url: str, **options: Any) -> Meeting:
        backend = (arguments_of("init_process_group", within=4) or {}).get("backend", "")
        names = {pair.rpartition(":")[2] for pair in backend.split(",")}
        return (_meet if _job.BACKEND in names else from_environment)(url, **options)

    handlers["env"] = meet_by_backend
