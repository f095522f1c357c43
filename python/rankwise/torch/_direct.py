"""The short way for the calls that training makes most, when their tensors need no copy.

A Plan takes longer than NCCL takes for a small call. Each function here makes the one call that the
Plan would have held, and returns what that returns. Where a Plan is needed it raises one of
INDIRECT, and has then sent nothing. The Plan knows a remedy, or the words for PyTorch's users.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

import rankwise
from rankwise.torch._buffers import PLAIN_OPERATORS, split_rows

Started = rankwise.Work | None
# Takes the group, whether the call is asynchronous, and PyTorch's arguments. The first of those
# holds the results.
Way = Callable[..., Started]

INDIRECT = (KeyError, rankwise.TypeError, rankwise.ValueError)  # The first is for an operator.


def all_reduce(
    group: rankwise.Communicator, asynchronous: bool, tensors: list[Tensor], options: Any
) -> Started:
    call = group.all_reduce_async if asynchronous else group.all_reduce
    return call(tensors[0], op=PLAIN_OPERATORS[hash(options.reduceOp)])


def broadcast(
    group: rankwise.Communicator, asynchronous: bool, tensors: list[Tensor], options: Any
) -> Started:
    call = group.broadcast_async if asynchronous else group.broadcast
    return call(tensors[0], root=options.rootRank)


def reduce(
    group: rankwise.Communicator, asynchronous: bool, tensors: list[Tensor], options: Any
) -> Started:
    call = group.reduce_async if asynchronous else group.reduce
    return call(tensors[0], root=options.rootRank, op=PLAIN_OPERATORS[hash(options.reduceOp)])


def all_gather(
    group: rankwise.Communicator, asynchronous: bool, output: Tensor, tensor: Tensor, _: Any
) -> Started:
    call = group.all_gather_async if asynchronous else group.all_gather
    return call(tensor, output)


def reduce_scatter(
    group: rankwise.Communicator, asynchronous: bool, output: Tensor, tensor: Tensor, options: Any
) -> Started:
    call = group.reduce_scatter_async if asynchronous else group.reduce_scatter
    return call(tensor, output, op=PLAIN_OPERATORS[hash(options.reduceOp)])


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
        tensor,
        output,
        send_counts=split_rows("input", tensor, tensor, input_rows, size),
        recv_counts=split_rows("output", output, output, output_rows, size),
    )
