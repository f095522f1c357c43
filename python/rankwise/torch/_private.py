"""Every private name of PyTorch's that the backend uses.

Each is looked up here, as the backend loads. So a PyTorch that lacks one is refused at once, with
that name, and not in the middle of a job. No other file may use such a name.
"""

import functools
import importlib
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import torch

T = TypeVar("T", bound=type)

OLDEST = (2, 16)

if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST:
    raise ImportError(
        f"rankwise: the backend needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later, not "
        f"{torch.__version__}"
    )


def _find(module: str, name: str) -> Any:
    try:
        return functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (AttributeError, ImportError) as error:
        raise ImportError(
            f"rankwise: the backend needs {module}.{name}, which PyTorch {torch.__version__} does "
            f"not have. Use a later Rankwise, or PyTorch {OLDEST[0]}.{OLDEST[1]}"
        ) from error


def _find_for_cuda(name: str) -> Any:
    return _find("torch._C", name) if torch.version.cuda else None


if TYPE_CHECKING:
    Backend = Any
else:
    Backend = _find("torch._C._distributed_c10d", "Backend")

rendezvous_handlers = _find("torch.distributed.rendezvous", "_rendezvous_handlers")
default_timeout_of = _find("torch.distributed.distributed_c10d", "_get_default_timeout")
timeout_of = _find("torch._C._distributed_c10d", "Backend.Options._timeout").fget
_plugins = _find("torch.distributed", "Backend._plugins")
_load_plugin = _find("torch.distributed", "Backend._ensure_backend_registered")
unrecorded_backends = _find("torch.distributed.distributed_c10d", "_FR_SELF_RECORDING_BACKENDS")
_CUSTOM = _find("torch.distributed", "ProcessGroup.BackendType.CUSTOM")
_register_backend = _find("torch.distributed", "ProcessGroup._register_backend")
_set_default_backend = _find("torch.distributed", "ProcessGroup._set_default_backend")

current_backward_pass = _find("torch._C", "_current_graph_task_id")  # -1 outside one.
after_backward_pass = _find("torch.autograd", "Variable._execution_engine.queue_callback")
InferenceMode = _find("torch._C", "_InferenceMode")  # The public one outlasts a small call.
DeviceFuture = _find("torch._C", "Future")  # The public one checks its devices anew each time.

profiler_is_on = _find("torch.autograd", "_profiler_enabled")
begin_profiled_range = _find("torch.autograd", "_record_function_with_args_enter")
end_profiled_range = _find("torch.autograd", "_record_function_with_args_exit")

# The public forms of these take longer than NCCL takes for a small call.
current_raw_stream = _find_for_cuda("_cuda_getCurrentRawStream")
current_stream_identity = _find_for_cuda("_cuda_getCurrentStream")
set_stream_identity = _find_for_cuda("_cuda_setStream")

_operators = _find("torch._C", "_dispatch_get_all_op_names")
_NEGATED = _find("torch._C", "DispatchKey.Negative")
# What a library registers lasts as long as it does.
_library = _find("torch.library", "Library")("c10d", "IMPL")

_skip = _find("torch._C", "_dynamo.eval_frame._FrameAction.SKIP")
_Strategy = _find("torch._C", "_dynamo.eval_frame._FrameExecStrategy")
_set_strategy = _find("torch._C", "_dynamo.eval_frame.set_code_exec_strategy")


def never_traced(cls: T) -> T:
    """Keeps torch.compile out of the class's methods and all that they call, since C++ may call
    them from compiled code. torch.compiler.disable would import the compiler, and slow each call.
    """
    for member in vars(cls).values():
        function = member.fget if isinstance(member, property) else member
        if inspect.isfunction(function):
            _set_strategy(function.__code__, _Strategy(_skip, _skip))
    return cls


def pass_on_negated_views(takes_them: Callable[[Sequence[Any]], bool]) -> None:
    """PyTorch gives a backend a copy of a view whose sign is flipped, such as z.conj().imag, and so
    drops a result that is meant for it. A call for whose arguments `takes_them` gets the view."""

    def resolved(value: Any) -> Any:
        if isinstance(value, list):
            return [resolved(item) for item in value]
        return value.resolve_neg() if isinstance(value, torch.Tensor) else value

    def kernel(operator: Any, keys: Any, *arguments: Any) -> Any:
        passed = arguments if takes_them(arguments) else resolved(list(arguments))
        return operator.redispatch(keys.remove(_NEGATED), *passed)

    for name in _operators():
        if name.startswith("c10d::"):
            operator = getattr(torch.ops.c10d, name.removeprefix("c10d::")).default
            _library.impl(
                operator, functools.partial(kernel, operator), "Negative", with_keyset=True
            )


def mark_as_custom(group: Any, device: torch.device, backend: Any) -> None:
    """For a group that was asked for as gloo or nccl. PyTorch's C++ takes the backend of such a
    group for its own class, unchecked, and would crash."""
    _register_backend(group, device, _CUSTOM, backend)
    _set_default_backend(group, _CUSTOM)


def wrap_creator(backend: str, creator: Callable[..., Any]) -> None:
    """Has `creator` make one of PyTorch's own backends. Its first argument is PyTorch's creator."""
    _load_plugin(backend)
    plugin = _plugins[backend.upper()]
    wrapped = functools.partial(creator, plugin.creator_fn)
    _plugins[backend.upper()] = plugin._replace(creator_fn=wrapped)
