"""The key-value store that PyTorch requires. Rankwise never uses it, but Gloo's groups do."""

import contextlib
import functools
import itertools
import json
import os
import secrets
from typing import Any, NoReturn

from torch._C import _distributed_c10d as c10d

import rankwise

_generations = itertools.count()


def share(job: rankwise.Job) -> c10d.Store:
    """An empty store that all ranks share. Every rank calls this."""
    return c10d.PrefixStore(str(next(_generations)), _store_of(job))


@functools.cache  # This also keeps the store until the process ends, for ranks that are slower.
def _store_of(job: rankwise.Job) -> c10d.Store:
    if job.size == 1:
        return c10d.HashStore()
    group = job.new_group("torch store", list(range(job.size)), host_only=True)
    try:
        return _in_memory_file(group) or _at_master_address(group) or _NoStore()
    finally:
        job.destroy_group(group)


def _from_first(group: rankwise.Communicator, value: object) -> Any:
    return json.loads(group.broadcast_bytes(json.dumps(value).encode(), root=0))


def _in_memory_file(group: rankwise.Communicator) -> c10d.Store | None:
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
    return c10d.FileStore(f"/proc/self/fd/{own}", -1)


def _at_master_address(group: rankwise.Communicator) -> c10d.Store | None:
    """Anyone who reaches a TCPStore can write to it, so none is opened unless the user asks."""
    settings = [os.environ.get(name, "").strip() for name in ("MASTER_ADDR", "MASTER_PORT")]
    if settings[1] == os.environ.get("RW_CHOSEN_MASTER_PORT"):  # `rankwise run` has, on its own.
        settings[1] = ""
    host, port = _from_first(group, settings)
    if not (host and port):
        return None
    if not (port.isdecimal() and 0 < int(port) < 1 << 16):
        raise rankwise.ValueError(f'rankwise: MASTER_PORT must be from 1 to 65535, not "{port}"')
    return c10d.TCPStore(host, int(port), group.size, is_master=group.rank == 0)


class _NoStore(c10d.Store):
    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise rankwise.RuntimeError(
            "rankwise: this needs torch.distributed's store, and the ranks share no host. Set "
            "MASTER_ADDR to rank 0's host and MASTER_PORT to a free port, for rank 0 to serve one. "
            "Under `rankwise run`, give it --master-port"
        )

    # The second names are those by which C++ looks for a method.
    add = append = check = clone = compare_set = get = multi_get = multi_set = _refuse
    delete_key = deleteKey = list_keys = listKeys = num_keys = getNumKeys = _refuse
    queue_len = queue_pop = queue_push = set = wait = _refuse
