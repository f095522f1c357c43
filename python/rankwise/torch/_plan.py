"""Turns each of PyTorch's calls into a batch of Rankwise's, with any copies before and after."""

import bisect
import functools
from collections.abc import Callable, Sequence

from torch import Tensor
from torch.distributed import ReduceOp

import rankwise
from rankwise import Call
from rankwise.torch._buffers import (
    copy,
    dense,
    extent,
    is_direct,
    native,
    operator,
    overlaps,
    split_rows,
)

# On the CPU, a list of parts this large is faster moved part by part than packed into one buffer.
_UNPACKED_FROM_BYTES = 16 << 10


class Plan:
    """Each public method adds one call, for a rank of a group of the given size.

    It passes each tensor to `await_writers` before any use, with whether it reads that one now.
    """

    __slots__ = (
        "_await_writers",
        "_extents",
        "_staged_span",
        "after",
        "calls",
        "rank",
        "results",
        "route",
        "size",
        "votes",
        "written",
    )

    def __init__(self, rank: int, size: int, await_writers: Callable[[Tensor, bool], None]) -> None:
        self._await_writers = await_writers
        self.rank = rank
        self.size = size
        # Transfers are compared only in pairs. So a collective that is made of them is preceded by
        # an empty one of its kind, which all ranks compare.
        self.votes: list[Call] = []
        self.calls: list[Call] = []
        self.after: list[Callable[[], object]] = []  # Once the calls are complete.
        self.results: list[Tensor] = []  # The outputs, or the input on a rank that has none.
        self.written: list[Tensor] = []
        self._extents: list[range] = []  # Of the outputs that need no copy, in order.
        self._staged_span = range(0)  # One extent around all outputs that are copied afterwards.
        self.route: list[tuple[int, bool]] = []  # For each transfer, its peer and whether it sends.

    def all_reduce(self, tensor: Tensor, op: ReduceOp) -> None:
        name, factor = operator(op, tensor.dtype)
        buffer = self._output(tensor, keep=True)
        source = buffer if factor is None else self._input(tensor, factor)
        self.calls.append(Call.all_reduce(source, None if factor is None else buffer, op=name))

    def reduce(self, tensor: Tensor, root: int, op: ReduceOp) -> None:
        name, factor = operator(op, tensor.dtype)
        source = self._input(tensor, factor)
        self.calls.append(Call.reduce(source, self._output_at(root, tensor), root=root, op=name))

    def broadcast(self, tensor: Tensor, root: int) -> None:
        if root == self.rank:
            self.results.append(tensor)
        buffer = self._input(tensor) if root == self.rank else self._output(tensor)
        self.calls.append(Call.broadcast(buffer, root=root))

    def all_gather(self, output: Tensor, tensor: Tensor) -> None:
        _require_alike("all_gather", tensor, output)
        self.calls.append(Call.all_gather(self._input(tensor), self._output(output)))

    def all_gather_list(self, outputs: Sequence[Tensor], tensor: Tensor) -> None:
        sizes = self._sizes("all_gather", outputs, tensor)
        source = self._input(tensor)
        if _are_large(outputs):
            self._vote(Call.all_gather, source)
            for root, output in enumerate(outputs):
                buffer = self._output(output)
                part = source if root == self.rank else buffer
                self.calls.append(Call.broadcast(part, buffer, root=root))
            return
        packed = tensor.new_empty(sum(sizes))
        self.calls.append(Call.all_gather(source, native(packed), counts=_counts(sizes, packed)))
        self.results += outputs
        targets = [_writable(output) for output in outputs]
        for target in targets:
            self._will_write(target)
        self.after.append(functools.partial(copy, packed.split_with_sizes(sizes), targets))

    def gather(self, output: Tensor, tensor: Tensor, root: int) -> None:
        if root == self.rank:
            _require_alike("gather", tensor, output)
        self.calls.append(
            Call.gather(self._input(tensor), self._output_at(root, output), root=root)
        )

    def gather_list(self, outputs: Sequence[Tensor], tensor: Tensor, root: int) -> None:
        source = self._input(tensor)
        if root == self.rank:
            self._sizes("gather", outputs, tensor)
            self._receive_all(outputs)
        else:
            self.results.append(tensor)
        self._vote(Call.gather, source, root=root)
        self.calls.append(Call.send(source, peer=root))

    def scatter_list(self, output: Tensor, tensors: Sequence[Tensor], root: int) -> None:
        buffer = self._output(output)
        if root == self.rank:
            self._sizes("scatter", tensors, output)
            self._send_all(tensors)
        self._vote(Call.scatter, buffer, root=root)
        self.calls.append(Call.recv(buffer, peer=root))

    def reduce_scatter(
        self, output: Tensor, tensor: Tensor, op: ReduceOp, counts: list[int] | None = None
    ) -> None:
        _require_alike("reduce_scatter", tensor, output)
        name, factor = operator(op, tensor.dtype)
        source = self._input(tensor, factor)
        self.calls.append(Call.reduce_scatter(source, self._output(output), op=name, counts=counts))

    def reduce_scatter_list(self, output: Tensor, tensors: Sequence[Tensor], op: ReduceOp) -> None:
        sizes = self._sizes("reduce_scatter", tensors, output)
        if not _are_large(tensors):
            for tensor in tensors:
                self._await_writers(tensor, True)
            packed = output.new_empty(sum(sizes))  # torch.cat() would be subject to autocast.
            parts = zip(packed.split_with_sizes(sizes), tensors, strict=True)
            copy(tensors, [part.view(tensor.shape) for part, tensor in parts])
            self.reduce_scatter(output, packed, op, _counts(sizes, packed))
            return
        name, factor = operator(op, output.dtype)
        buffer = self._output(output)
        self._vote(Call.reduce_scatter, buffer, op=name)
        for root, tensor in enumerate(tensors):
            target = buffer if root == self.rank else None
            self.calls.append(Call.reduce(self._input(tensor, factor), target, root=root, op=name))

    def all_to_all(
        self, output: Tensor, tensor: Tensor, output_rows: Sequence[int], input_rows: Sequence[int]
    ) -> None:
        _require_alike("all_to_all", tensor, output)
        source, buffer = self._input(tensor), self._output(output)
        sent = split_rows("input", tensor, source, input_rows, self.size)
        received = split_rows("output", output, buffer, output_rows, self.size)
        # Always with tables, since other ranks may have spelled out the same even split.
        self.calls.append(Call.all_to_all(source, buffer, send_counts=sent, recv_counts=received))

    def all_to_all_list(self, outputs: Sequence[Tensor], tensors: Sequence[Tensor]) -> None:
        self._require_one_each("all_to_all", tensors)
        self._sizes("all_to_all", outputs, tensors[self.rank])
        self._vote(Call.all_to_all, native(tensors[0].new_empty(0)))
        self._send_all(tensors)
        self._receive_all(outputs)

    def send(self, tensor: Tensor, peer: int, tag: int) -> None:
        self.calls.append(Call.send(self._input(tensor), peer=peer, tag=tag))
        self.results.append(tensor)
        self.route.append((peer, True))

    def recv(self, tensor: Tensor, peer: int, tag: int) -> None:
        self.calls.append(Call.recv(self._output(tensor), peer=peer, tag=tag))
        self.route.append((peer, False))

    def recv_from_any(self, tensor: Tensor) -> Tensor:
        """Such a receive is in no batch, so this only returns its buffer."""
        return self._output(tensor)

    def _input(self, tensor: Tensor, factor: float | Tensor | None = None) -> Tensor:
        if factor is None and is_direct(tensor):
            self._await_writers(tensor, False)
            return native(tensor)
        self._await_writers(tensor, True)
        if factor is None:
            return native(dense(tensor))
        # A factor with no dimensions leaves the product the tensor's dtype.
        scalar = factor.reshape(()) if isinstance(factor, Tensor) else factor
        return native(dense(tensor.detach() * scalar))

    def _output(self, tensor: Tensor, keep: bool = False) -> Tensor:
        """A buffer whose contents end up in `tensor`. With `keep`, it starts with its values."""
        self.results.append(tensor)
        direct = is_direct(tensor) and self._is_first_to_write(tensor)
        self._will_write(tensor, keep and not direct)
        if direct:
            return native(tensor)
        tensor = _writable(tensor)
        own = extent(tensor)
        others = self._staged_span or own
        self._staged_span = range(min(own.start, others.start), max(own.stop, others.stop))
        staged = tensor.new_empty(tensor.shape)
        if keep:
            copy([tensor], [staged])
        self.after.append(functools.partial(copy, [staged], [tensor]))
        return native(staged)

    def _is_first_to_write(self, tensor: Tensor) -> bool:
        """A batch's outputs must not overlap. Where a list has one tensor twice, the later place is
        therefore written by a copy afterwards, and so the last wins, as on Gloo."""
        own = extent(tensor)
        index = bisect.bisect(self._extents, own.start, key=lambda other: other.start)
        if overlaps(own, [*self._extents[max(index - 1, 0) : index + 1], self._staged_span]):
            return False
        if own:
            self._extents.insert(index, own)
        return True

    def _will_write(self, tensor: Tensor, reads_now: bool = False) -> None:
        self._await_writers(tensor, reads_now)
        self.written.append(tensor)

    def _output_at(self, root: int, tensor: Tensor) -> Tensor | None:
        if root == self.rank:
            return self._output(tensor)
        self.results.append(tensor)
        return None

    def _vote(self, call: Callable[..., Call], model: Tensor, **options: object) -> None:
        nothing = model.new_empty(0)
        self.votes.append(call(nothing, nothing, **options))

    def _send_all(self, tensors: Sequence[Tensor]) -> None:
        self.calls += [Call.send(self._input(part), peer=peer) for peer, part in enumerate(tensors)]

    def _receive_all(self, outputs: Sequence[Tensor]) -> None:
        self.calls += [Call.recv(self._output(out), peer=peer) for peer, out in enumerate(outputs)]

    def _require_one_each(self, call: str, parts: Sequence[Tensor]) -> None:
        if len(parts) != self.size:
            raise rankwise.ValueError(
                f"rankwise: {call} needs a list of {self.size} tensors, one for each rank of the "
                f"group, not {len(parts)}"
            )

    def _sizes(self, call: str, parts: Sequence[Tensor], own: Tensor) -> list[int]:
        """The sizes of the ranks' parts, of which this rank's must be like `own`."""
        self._require_one_each(call, parts)
        for part in parts:
            _require_alike(call, own, part)
        sizes = [part.numel() for part in parts]
        if sizes[self.rank] != own.numel():
            raise rankwise.ValueError(
                f"rankwise: in {call}, this rank's tensor has {own.numel()} elements, but its "
                f"place in the list has {sizes[self.rank]}"
            )
        return sizes


def _writable(tensor: Tensor) -> Tensor:
    if not is_direct(tensor) and any(
        length > 1 and step == 0 for length, step in zip(tensor.shape, tensor.stride(), strict=True)
    ):
        raise rankwise.ValueError("rankwise: an expanded tensor cannot be an output; clone it")
    return tensor


def _require_alike(call: str, one: Tensor, other: Tensor) -> None:
    if one.dtype is not other.dtype or one.is_cpu is not other.is_cpu:
        raise rankwise.TypeError(
            f"rankwise: {call} cannot mix {one.dtype} on {one.device} with {other.dtype} on "
            f"{other.device}"
        )


def _are_large(parts: Sequence[Tensor]) -> bool:
    return parts[0].is_cpu and sum(p.nbytes for p in parts) >= _UNPACKED_FROM_BYTES * len(parts)


def _counts(sizes: list[int], packed: Tensor) -> list[int] | None:
    if min(sizes) == max(sizes):
        return None
    return [size * native(packed).numel() // packed.numel() for size in sizes]
