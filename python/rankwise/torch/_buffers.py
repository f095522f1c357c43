"""PyTorch's tensors and operators, as Rankwise's calls take them."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributed import ReduceOp

import rankwise

NATIVE_DTYPES = frozenset(
    [torch.bool, torch.float16, torch.bfloat16, torch.float32, torch.float64]
    + [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
)

# By the operators' numbers, which are quicker to look up.
PLAIN_OPERATORS = {
    ReduceOp.SUM.value: "sum",
    ReduceOp.AVG.value: "average",
    ReduceOp.PRODUCT.value: "product",
    ReduceOp.MIN.value: "min",
    ReduceOp.MAX.value: "max",
}
_BOOL_OPERATORS = {ReduceOp.BAND: "min", ReduceOp.BOR: "max"}


def plain(tensor: Tensor) -> Tensor:
    """The tensor that holds the values. A subclass with its own dispatch may hold none."""
    if not tensor._python_dispatch:  # type: ignore[attr-defined]
        return tensor
    if hasattr(tensor, "trigger_wait"):  # The result of a functional collective.
        return plain(tensor.trigger_wait())
    raise rankwise.TypeError(
        f"rankwise: a {type(tensor).__name__} cannot be communicated; pass the tensor that it wraps"
    )


def is_direct(tensor: Tensor) -> bool:
    """Whether the tensor's memory holds just its values, in order."""
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise rankwise.TypeError(
            f"rankwise: this call needs a dense tensor, not a nested or {tensor.layout} one"
        )
    return tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def dense(tensor: Tensor) -> Tensor:
    """The tensor if it is direct, else a copy that is."""
    tensor = plain(tensor)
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
    with torch._C._InferenceMode(True):  # torch.inference_mode() takes longer than a small call.
        for source, target in zip(sources, targets, strict=True):
            target.data.copy_(source.view_as(target))


def operator(op: ReduceOp, dtype: torch.dtype) -> tuple[str, float | Tensor | None]:
    """Rankwise's name for `op`, and the factor by which to multiply the inputs first, if any."""
    kind = op.op
    name = PLAIN_OPERATORS.get(kind.value)
    scales = name is None and kind == ReduceOp.PREMUL_SUM
    if name is None:
        name = "sum" if scales else _BOOL_OPERATORS.get(kind) if dtype is torch.bool else None
    if name is None:
        raise rankwise.TypeError(
            f"rankwise: {dtype} cannot be reduced with {kind.name}, because NCCL has no bitwise "
            "operators; use all_gather"
        )
    if dtype not in NATIVE_DTYPES and not (dtype.is_complex and name in ("sum", "average")):
        raise rankwise.TypeError(f"rankwise: {dtype} cannot be reduced with {kind.name}")
    if not scales:
        return name, None
    if not (dtype.is_floating_point or dtype.is_complex):
        raise rankwise.TypeError(f"rankwise: PREMUL_SUM needs floats, not {dtype}")
    return name, op.__getstate__()[1]  # type: ignore[index]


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
