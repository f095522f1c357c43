"""Keeps torch.compile out of the backend, which C++ may call from within compiled code."""

import inspect
from typing import TypeVar

from torch._C._dynamo import eval_frame

T = TypeVar("T", bound=type)


def never_traced(cls: T) -> T:
    """Covers the class's own methods and all that they call.

    torch.compiler.disable would import the compiler, and add to the time of every call.
    """
    skip = eval_frame._FrameAction.SKIP
    for member in vars(cls).values():
        function = member.fget if isinstance(member, property) else member
        if inspect.isfunction(function):
            strategy = eval_frame._FrameExecStrategy(skip, skip)
            eval_frame.set_code_exec_strategy(function.__code__, strategy)
    return cls
