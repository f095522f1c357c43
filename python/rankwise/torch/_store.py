"""The key-value store that PyTorch requires. Rankwise never uses it, but Gloo's groups do."""

import contextlib
import functools
import itertools
import json
import os
import secrets
import threading
from collections.abc import Callable
from typing import Any, ClassVar

import torch.distributed as dist

import rankwise

_generations = itertools.count()


def share(job: rankwise.Job) -> dist.Store:
    """An empty store that all ranks share. Every rank calls this."""
    return dist.PrefixStore(str(next(_generations)), _store_of(job))


@functools.cache  # This also keeps the store until the process ends, for ranks that are slower.
def _store_of(job: rankwise.Job) -> dist.Store:
    if job.size == 1:
        return dist.HashStore()
    group = job.new_group("torch store", list(range(job.size)), host_only=True)
    try:
        return _in_memory_file(group) or _at_master_address(group) or LateStore(_refuse)
    finally:
        job.destroy_group(group)


def _from_first(group: rankwise.Communicator, value: object) -> Any:
    return json.loads(group.broadcast_bytes(json.dumps(value).encode(), root=0))


def _in_memory_file(group: rankwise.Communicator) -> dist.Store | None:
    """On one host: a nameless file, which only this user can open and no crash leaves behind."""
    path = name = ""
    if group.rank == 0:
        name = f"rankwise-store-{secrets.token_hex(8)}"
        path = f"/proc/{os.getpid()}/fd/{os.memfd_create(name)}"
    path, name = _from_first(group, [path, name])
    own = None
    with contextlib.suppress(OSError):
        if name in os.readlink(path):  # On another host, the path is some other file's or none.
            own = os.open(path, os.O_RDWR)  # Never closed: FileStore opens it for every operation.
    if not group.all_reduce_value(int(own is not None), op="min"):
        return None
    return dist.FileStore(f"/proc/self/fd/{own}", -1)


def _at_master_address(group: rankwise.Communicator) -> dist.Store | None:
    """Anyone who reaches a TCPStore can write to it, so none is opened unless the user asks."""
    settings = [os.environ.get(name, "").strip() for name in ("MASTER_ADDR", "MASTER_PORT")]
    if settings[1] == os.environ.get("RW_CHOSEN_MASTER_PORT"):  # `rankwise run` has, on its own.
        settings[1] = ""
    host, port = _from_first(group, settings)
    if not (host and port):
        return None
    if not (port.isdecimal() and 0 < int(port) < 1 << 16):
        raise rankwise.ValueError(f'rankwise: MASTER_PORT must be from 1 to 65535, not "{port}"')
    return dist.TCPStore(host, int(port), group.size, is_master=group.rank == 0)


def _refuse() -> dist.Store:
    raise rankwise.RuntimeError(
        "rankwise: this needs torch.distributed's store, and the ranks share no host. Set "
        "MASTER_ADDR to rank 0's host and MASTER_PORT to a free port, for rank 0 to serve one. "
        "Under `rankwise run`, give it --master-port"
    )


def _forwarded(name: str) -> Any:
    def method(self: "LateStore", *arguments: Any) -> Any:
        store = self.settle(self._make_at_first_use)
        store.set_timeout(self.timeout)  # type: ignore[attr-defined]
        return getattr(store, name)(*arguments)

    return method


class LateStore(dist.Store):
    """Stands for a store that is chosen later: by settle(), or else at its first use.

    PyTorch asks for a store before it says which backend and which GPU the program wants. Those
    decide whether a job starts, and on which device.
    """

    _all: ClassVar[list["LateStore"]] = []  # PyTorch holds only the C++ half of each.

    def __init__(self, make_at_first_use: Callable[[], dist.Store]) -> None:
        super().__init__()
        self._make_at_first_use = make_at_first_use
        self._store: dist.Store | None = None
        self._settling = threading.Lock()
        self._all.append(self)

    @staticmethod
    def behind(store: dist.Store) -> "LateStore | None":
        while isinstance(store, dist.PrefixStore):
            store = store.underlying_store
        return store if isinstance(store, LateStore) else None

    def settle(self, make: Callable[[], dist.Store]) -> dist.Store:
        with self._settling:
            if self._store is None:
                self._store = make()
            return self._store

    add, append, check, clone = map(_forwarded, ["add", "append", "check", "clone"])
    get, set, wait, compare_set = map(_forwarded, ["get", "set", "wait", "compare_set"])
    multi_get, multi_set = map(_forwarded, ["multi_get", "multi_set"])
    queue_len, queue_pop, queue_push = map(_forwarded, ["queue_len", "queue_pop", "queue_push"])
    # The second names are those by which C++ looks for a method.
    delete_key = deleteKey = _forwarded("delete_key")
    list_keys = listKeys = _forwarded("list_keys")
    num_keys = getNumKeys = _forwarded("num_keys")
