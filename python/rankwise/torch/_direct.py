"""The short way for the calls that training makes most, when their tensors need no copy.

A Plan takes longer than NCCL takes for a small call. Each function here makes the one call that the
Plan would have held, and returns what that returns. It raises Indirect, and has then sent nothing,
where a Plan is needed. So does Rankwise, with a TypeError or a ValueError, for anything else that
is wrong with the arguments; the Plan then knows a remedy, or the words for PyTorch's users.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import rankwise
from rankwise.torch._buffers import NATIVE_DTYPES, PLAIN_OPERATORS, split_rows

Started = rankwise.Work | None
# Takes the group, whether the call is asynchronous, and PyTorch's arguments. The first of those
# holds the results.
Way = Callable[..., Started]


class Indirect(Exception):
    pass


def _direct(tensor: Tensor) -> Tensor:
    if tensor.dtype in NATIVE_DTYPES and tensor.layout is torch.strided and tensor.is_contiguous():
        return tensor
    raise Indirect


def _operator(options: Any) -> str:
    name = PLAIN_OPERATORS.get(options.reduceOp.op.value)
    if name is None:
        raise Indirect
    return name


def all_reduce(
    group: rankwise.Communicator, asynchronous: bool, tensors: list[Tensor], options: Any
) -> Started:
    call = group.all_reduce_async if asynchronous else group.all_reduce
    return call(_direct(tensors[0]), op=_operator(options))


def broadcast(
    group: rankwise.Communicator, asynchronous: bool, tensors: list[Tensor], options: Any
) -> Started:
    call = group.broadcast_async if asynchronous else group.broadcast
    return call(_direct(tensors[0]), root=options.rootRank)


def reduce(
    group: rankwise.Communicator, asynchronous: bool, tensors: list[Tensor], options: Any
) -> Started:
    call = group.reduce_async if asynchronous else group.reduce
    return call(_direct(tensors[0]), root=options.rootRank, op=_operator(options))


def all_gather(
    group: rankwise.Communicator, asynchronous: bool, output: Tensor, tensor: Tensor, _: Any
) -> Started:
    call = group.all_gather_async if asynchronous else group.all_gather
    return call(_direct(tensor), _direct(output))


def reduce_scatter(
    group: rankwise.Communicator, asynchronous: bool, output: Tensor, tensor: Tensor, options: Any
) -> Started:
    call = group.reduce_scatter_async if asynchronous else group.reduce_scatter
    return call(_direct(tensor), _direct(output), op=_operator(options))


def all_to_all(
    group: rankwise.Communicator,
    asynchronous: bool,
    output: Tensor,
    tensor: Tensor,
    output_rows: list[int],
    input_rows: list[int],
    _: Any,
) -> Started:
    call = group.all_to_all_async if asynchronous else group.all_to_all
    size = group.size
    return call(
        _direct(tensor),
        _direct(output),
        send_counts=split_rows("input", tensor, tensor, input_rows, size),
        recv_counts=split_rows("output", output, output, output_rows, size),
    )
