"""PyTorch's tensors and operators, as Rankwise's calls take them."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.distributed import ReduceOp

import rankwise
from rankwise.torch import _private

NATIVE_DTYPES = frozenset(
    [torch.bool, torch.float16, torch.bfloat16, torch.float32, torch.float64]
    + [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
)

# By the operators' hashes, which are their numbers, and much the quickest way to get at those.
PLAIN_OPERATORS = {
    hash(ReduceOp(ReduceOp.SUM)): "sum",
    hash(ReduceOp(ReduceOp.AVG)): "average",
    hash(ReduceOp(ReduceOp.PRODUCT)): "product",
    hash(ReduceOp(ReduceOp.MIN)): "min",
    hash(ReduceOp(ReduceOp.MAX)): "max",
    hash(ReduceOp(ReduceOp.BAND)): "bitwise_and",
    hash(ReduceOp(ReduceOp.BOR)): "bitwise_or",
    hash(ReduceOp(ReduceOp.BXOR)): "bitwise_xor",
}
_BOOL_OPERATORS = {"bitwise_and": "min", "bitwise_or": "max"}  # NCCL has these too.


def flattened(argument: object) -> list[Tensor]:
    """The tensors in an argument of PyTorch's, which may be a list of lists."""
    if isinstance(argument, list):
        return [tensor for part in argument for tensor in flattened(part)]
    return [argument] if isinstance(argument, Tensor) else []


def is_direct(tensor: Tensor) -> bool:
    """Whether the tensor's memory holds just its values, in order."""
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise rankwise.TypeError(
            f"rankwise: this call needs a dense tensor, not a nested or {tensor.layout} one"
        )
    return tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def dense(tensor: Tensor) -> Tensor:
    """The tensor if it is direct, else a copy that is."""
    if is_direct(tensor):
        return tensor
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def extent(tensor: Tensor) -> range:
    """The addresses from the tensor's first byte to its last."""
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return range(start, start + tensor.nbytes)
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return range(start, start + (last + 1) * tensor.element_size())


def overlaps(own: range, others: Iterable[range]) -> bool:
    return any(own.start < other.stop and other.start < own.stop for other in others)


def native(tensor: Tensor) -> Tensor:
    """A direct tensor's memory, in a dtype that Rankwise has."""
    if tensor.dtype in NATIVE_DTYPES:
        return tensor
    if tensor.is_quantized:
        raise rankwise.TypeError(f"rankwise: {tensor.dtype} is quantized; pass its int_repr()")
    tensor = tensor.detach()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor.view(-1).view(torch.uint8)


def copy(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
    """Writes unseen by autograd, as collectives do, whatever the calling thread's mode."""
    with _private.InferenceMode(True):
        for source, target in zip(sources, targets, strict=True):
            target.data.copy_(source.view(target.shape))


def operator(op: ReduceOp, dtype: torch.dtype) -> tuple[str, float | Tensor | None]:
    """Rankwise's name for `op`, and the factor by which to multiply the inputs first, if any."""
    scales = hash(op) not in PLAIN_OPERATORS and op.op == ReduceOp.PREMUL_SUM
    name = "sum" if scales else PLAIN_OPERATORS[hash(op)]
    if dtype is torch.bool:
        name = _BOOL_OPERATORS.get(name, name)
    if dtype not in NATIVE_DTYPES and not (dtype.is_complex and name in ("sum", "average")):
        raise rankwise.TypeError(f"rankwise: {dtype} cannot be reduced with {op.op.name}")
    if not scales:
        return name, None
    if not (dtype.is_floating_point or dtype.is_complex):
        raise rankwise.TypeError(f"rankwise: PREMUL_SUM needs floats, not {dtype}")
    return name, op.factor


def split_rows(
    name: str, tensor: Tensor, buffer: Tensor, rows: Sequence[int], ranks: int
) -> list[int]:
    """For all_to_all_single: the buffer's elements for each rank, given the tensor's rows for each."""
    shape = tensor.shape
    total = shape[0] if shape else 1
    if len(rows) == 0 and total % ranks == 0:
        return [buffer.numel() // ranks] * ranks
    rows = rows if len(rows) > 0 else [total // ranks] * ranks
    if len(rows) != ranks or sum(rows) != total or min(rows) < 0:
        raise rankwise.ValueError(
            f"rankwise: all_to_all_single cannot split the {name}'s {total} rows among "
            f"{ranks} ranks as {list(rows)}"
        )
    width = buffer.numel() // max(total, 1)
    return [int(count) * width for count in rows]
