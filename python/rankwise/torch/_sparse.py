"""The sum of sparse tensors, which DDP needs for sparse gradients."""

import torch
from torch import Tensor
from torch.distributed import ReduceOp

import rankwise
from rankwise.torch._buffers import dense, native


def total(group: rankwise.Communicator, tensor: Tensor, op: ReduceOp) -> Tensor:
    """Gathers all ranks' entries and adds those of one index. It holds up the host."""
    if op.op != ReduceOp.SUM:
        raise rankwise.TypeError(f"rankwise: a sparse tensor cannot be reduced with {op.op.name}")
    own = tensor.detach().coalesce()
    header = torch.tensor([len(own.values()), own.sparse_dim(), *own.shape], device="cpu")
    headers = header.new_empty(group.size, len(header))
    group.all_gather(header, headers)
    entries, *forms = headers.T.tolist()
    if any(min(column) != max(column) for column in forms):
        shapes = ", ".join(f"{row[2:]} ({row[1]} sparse)" for row in headers.tolist())
        raise rankwise.MismatchError(f"rankwise: the ranks' sparse tensors differ: {shapes}")

    def gather(rows: Tensor) -> Tensor:
        everyone = rows.new_empty(sum(entries), *rows.shape[1:])
        width = native(everyone).numel() // max(len(everyone), 1)
        counts = [count * width for count in entries]
        group.all_gather(native(dense(rows)), native(everyone), counts=counts)
        return everyone

    indices, values = gather(own.indices().T).T, gather(own.values())
    return torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=False).coalesce()


def assign(tensor: Tensor, value: Tensor) -> None:
    with torch.no_grad():
        tensor.copy_(value)
