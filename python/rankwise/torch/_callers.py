"""The arguments of a torch.distributed function, for what it does not pass on to a backend."""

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
