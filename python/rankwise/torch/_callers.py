"""What PyTorch does not pass on to a backend, read from the frames of its functions."""

import sys
from types import FrameType
from typing import Any

from torch.distributed import distributed_c10d


def arguments_of(function: str, within: int) -> dict[str, Any] | None:
    """The variables of that function, if it is one of the caller's nearest callers."""
    frame: FrameType | None = sys._getframe(2)
    for _ in range(within):
        if frame is None:
            break
        if frame.f_code.co_name == function and frame.f_globals is vars(distributed_c10d):
            return frame.f_locals
        frame = frame.f_back
    return None


def is_called_by_autograd() -> bool:
    """Whether C++ has called the caller, in a backward pass on the thread that started it."""
    frame = sys._getframe(1).f_back
    return frame is not None and frame.f_code.co_name == "_engine_run_backward"
