"""The entry points by which PyTorch finds Rankwise.

They are outside the package because `import torch` runs prepare() in every program, and loading the
package takes time. That function must never raise, or PyTorch could not be imported at all.
"""

import importlib
import os
from typing import Any, NoReturn

BACKEND = "rankwise"
REPLACEABLE = ("gloo", "nccl")


def load() -> Any:
    """Importing the backend registers it."""
    return importlib.import_module("rankwise.torch")


def prepare() -> None:
    import torch.distributed as dist

    if not dist.is_available():
        return
    # PyTorch calls load() only after the ranks have met. To meet under mpirun, which sets none of
    # its variables, they need the backend as soon as either of these two names it.
    setattr(dist.Backend, BACKEND.upper(), _NameThatLoads())
    dist.register_rendezvous_handler(BACKEND, _meet)  # type: ignore[no-untyped-call]
    if _is_asked_for():
        try:
            load()
        except Exception as error:  # noqa: BLE001
            _refuse_replaceable_backends(error)


class _NameThatLoads:
    def __get__(self, instance: object, owner: type) -> str:
        setattr(owner, BACKEND.upper(), BACKEND)
        load()
        return BACKEND


def _meet(url: str, **options: Any) -> Any:
    return load()._rendezvous.meet(url, **options)


def _is_asked_for() -> bool:
    """The context takes its variables in any letter case, and it names a bad value."""
    return any(
        name.upper() == "RANKWISE_TORCH" and os.environ[name].strip().lower() not in ("", "off")
        for name in os.environ
    )


def _refuse_replaceable_backends(cause: Exception) -> None:
    """Or the job would run without Rankwise, and nobody would know."""
    import torch.distributed as dist

    def refuse(*_: object) -> NoReturn:
        raise RuntimeError(f"RANKWISE_TORCH is set, but Rankwise cannot load: {cause}") from cause

    for name in REPLACEABLE:
        dist.Backend.register_backend(name, refuse, devices=dist.Backend.backend_capability[name])
