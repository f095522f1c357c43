"""PyTorch's timeouts and pg_options, as Rankwise's."""

from datetime import timedelta
from typing import Any

import rankwise
from rankwise import _core, context
from rankwise.torch import _private

_A_YEAR = timedelta(days=365)  # PyTorch cannot take a timeout that is infinite.
_UNSET = -(2**31)  # A number of NCCL's config that nobody has given.
_HONOURED = ("min_ctas", "max_ctas")
# These say how PyTorch's own backend is to drive NCCL, and change nothing that a program sees.
_IGNORED = ("blocking", "comm_name", "split_share")


def seconds_of(timeout: timedelta, backend: str) -> float:
    """A group's timeout. PyTorch passes its default if the program gave none, and frameworks give
    that very value, so a timeout that is set in the context takes its place."""
    own: float = context.get_context("timeout")
    is_default = timeout == _private.default_timeout_of(backend)
    return own if is_default and own != _core.DEFAULT_TIMEOUT else timeout.total_seconds()


def timedelta_of(seconds: float) -> timedelta:
    return timedelta(seconds=min(seconds, _A_YEAR.total_seconds()))


def gpu_options(options: Any) -> rankwise.GpuOptions:
    """Takes a ProcessGroupNCCL.Options, and refuses what it could not honour."""
    if options is None or type(options) is _private.Backend.Options:
        return rankwise.GpuOptions()
    if not hasattr(options, "is_high_priority_stream"):
        raise rankwise.TypeError(
            "rankwise: pg_options must be a ProcessGroupNCCL.Options, not a "
            f"{type(options).__name__}"
        )
    config = options.config
    settings = {name: getattr(config, name) for name in dir(config) if not name.startswith("_")}
    given = {
        name: value
        for name, value in settings.items()
        if not callable(value) and value not in (_UNSET, None) and name not in _IGNORED
    }
    refused = sorted(given.keys() - _HONOURED)
    if getattr(options, "encryption_psk", None) is not None:
        refused.append("encryption_psk")
    if refused:
        raise rankwise.ValueError(
            f"rankwise: pg_options sets {', '.join(refused)}, but only is_high_priority_stream, "
            "config.min_ctas and config.max_ctas are supported; use NCCL's variables for the rest"
        )
    return rankwise.GpuOptions(high_priority=options.is_high_priority_stream, **given)
