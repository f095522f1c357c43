"""Times torch.distributed on Rankwise beside PyTorch's own backend, in the same processes.

    rankwise run -n 2 -- python bench_torch.py [--device cuda] [WORK...]

On the CPU the peer is Gloo, and a time is that of the whole call. Each call starts from a barrier
with a newly written input. On CUDA the peer is NCCL, and a call's time is the host's alone, in a
burst of 50 as a training step would enqueue them. A figure is the median, over calls or bursts, of
the slowest rank's time.
Each row's result must match the peer's. The last column is PyTorch's own share of the time: that of
its "fake" backend, which communicates nothing.
"""

import argparse
import functools
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook

import rankwise
import rankwise.torch

Group = dist.ProcessGroup

ROUNDS = 5  # The contestants take this many turns, each of the same length.
SIZES = [8, 1000, 4 << 10, 64 << 10, 300_000, 1 << 20, 8 << 20, 64 << 20]


@dataclass
class Contestant:
    prepare: Callable[[], object]  # Not timed.
    run: Callable[[], object]
    result: Callable[[], Tensor]
    burst: int = 1


class Buffers:
    """`whole` and `other` have the nominal size, and `part` a rank's share of it."""

    def __init__(self, group: Group, size_in_bytes: int, device: torch.device) -> None:
        self.group, self.rank, self.size = group, group.rank(), group.size()
        count = max(size_in_bytes // 4 // self.size, 1)
        self.part = torch.zeros(count, device=device)
        self.whole = torch.zeros(count * self.size, device=device)
        self.other = torch.zeros_like(self.whole)
        self.parts, self.others = (list(x.chunk(self.size)) for x in (self.whole, self.other))
        self.parts_at_root = self.parts if self.rank == 0 else None
        self._values = (torch.arange(len(self.whole), device=device) + self.rank) % 251.0

    def write(self) -> None:
        self.whole.copy_(self._values)
        self.part.copy_(self._values[: len(self.part)])

    def contents(self) -> Tensor:
        return torch.cat([self.part, self.whole, self.other])


def all_reduce_async(b: Buffers) -> None:
    dist.all_reduce(b.whole, group=b.group, async_op=True).wait()


def all_reduce_future(b: Buffers) -> None:
    dist.all_reduce(b.whole, group=b.group, async_op=True).get_future().wait()


def send_recv(b: Buffers) -> None:
    send = dist.P2POp(dist.isend, b.whole, (b.rank + 1) % b.size, b.group)
    receive = dist.P2POp(dist.irecv, b.other, (b.rank - 1) % b.size, b.group)
    for work in dist.batch_isend_irecv([send, receive]):
        work.wait()


CALLS: dict[str, Callable[[Buffers], object]] = {
    "all_reduce": lambda b: dist.all_reduce(b.whole, group=b.group),
    "all_reduce_async": all_reduce_async,
    "all_reduce_future": all_reduce_future,
    "reduce": lambda b: dist.reduce(b.whole, 0, group=b.group),
    "broadcast": lambda b: dist.broadcast(b.whole, 0, group=b.group),
    "all_gather": lambda b: dist.all_gather(b.parts, b.part, group=b.group),
    "all_gather_single": lambda b: dist.all_gather_single(b.whole, b.part, group=b.group),
    "gather": lambda b: dist.gather(b.part, b.parts_at_root, 0, group=b.group),
    "scatter": lambda b: dist.scatter(b.part, b.parts_at_root, 0, group=b.group),
    "reduce_scatter": lambda b: dist.reduce_scatter(b.part, b.parts, group=b.group),
    "reduce_scatter_single": lambda b: dist.reduce_scatter_single(b.part, b.whole, group=b.group),
    "all_to_all": lambda b: dist.all_to_all(b.others, b.parts, group=b.group),
    "all_to_all_single": lambda b: dist.all_to_all_single(b.other, b.whole, group=b.group),
    "send_recv": send_recv,
    "barrier": lambda b: dist.barrier(b.group),
}


def caller(name: str, size_in_bytes: int, group: Group, device: torch.device) -> Contestant:
    buffers = Buffers(group, size_in_bytes, device)
    is_scratch = name == "reduce" and group.rank() != 0  # Gloo leaves partial sums there.
    result = (lambda: buffers.part) if is_scratch else buffers.contents
    burst = 50 if device.type == "cuda" else 1
    return Contestant(buffers.write, functools.partial(CALLS[name], buffers), result, burst)


def trainer(name: str, width: int, group: Group, device: torch.device) -> Contestant:
    """A step of 8 square layers on 4 samples for each rank, so that gradients outweigh the rest."""
    torch.manual_seed(0)
    model: nn.Module = nn.Sequential(*(nn.Linear(width, width) for _ in range(8))).to(device)
    if name == "ddp":
        model = nn.parallel.DistributedDataParallel(model, process_group=group)
        if dist.get_backend(group) == "fake":  # Its futures hold no gradients.
            model.register_comm_hook(None, noop_hook)
    else:
        from torch.distributed.fsdp import fully_shard

        mesh = dist.device_mesh.DeviceMesh.from_group(group, device.type)
        for module in [*model.children(), model]:
            fully_shard(module, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    torch.manual_seed(1 + group.rank())
    samples = torch.randn(4, width, device=device)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss: Tensor = model(samples).square().mean()
        torch.autograd.backward(loss)
        optimizer.step()
        torch.get_device_module(device).synchronize()
        return loss.detach()

    return Contestant(lambda: None, step, step)


def race(
    contestants: list[Contestant], world: rankwise.Communicator, device: torch.device, budget: float
) -> list[float]:
    """Each contestant's median seconds."""
    synchronize = torch.get_device_module(device).synchronize

    def measure(contestant: Contestant, calls: int) -> list[float]:
        seconds, burst = [], range(contestant.burst)
        for _ in range(calls):
            contestant.prepare()
            synchronize()
            world.barrier()
            start = time.perf_counter()
            for _ in burst:
                contestant.run()
            seconds.append((time.perf_counter() - start) / len(burst))
        synchronize()
        slowest = torch.tensor(seconds, dtype=torch.float64)
        world.all_reduce(slowest, op="max")
        return slowest.tolist()

    def take_turn(contestant: Contestant) -> list[float]:
        end = time.perf_counter() + budget / ROUNDS / len(contestants)
        seconds = measure(contestant, 2)
        while world.all_reduce_value(time.perf_counter() < end, op="min"):
            seconds += measure(contestant, max(len(seconds) // 4, 1))
        return seconds

    for contestant in contestants:
        measure(contestant, 3)  # DDP rebuilds its buckets in its second step.
    for contestant in contestants:
        contestant.prepare()  # A burst of sums in place may have overflowed.
        contestant.run()
    # The stand-in card times the host's work, but PyTorch's kernels compute nothing on it.
    if device.type == "cpu" or torch.cuda.get_device_name(device) != "Simulated GPU":
        torch.testing.assert_close(*(contestant.result() for contestant in contestants[:2]))
    times: list[list[float]] = [[] for _ in contestants]
    for _ in range(ROUNDS):
        for contestant, own in zip(contestants, times, strict=True):
            own += take_turn(contestant)
    return [statistics.median(own) for own in times]


def main() -> None:
    works = [*CALLS, "ddp", "fsdp2"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"of {', '.join(works)}")
    parser.add_argument("--device", type=str.lower, choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--bytes", type=int, nargs="+", default=SIZES, help="a call's sizes")
    parser.add_argument("--widths", type=int, nargs="+", default=[256, 1024], help="of the models")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each row")
    options = parser.parse_args()
    if unknown := set(options.works) - set(works):
        parser.error(f"no such work: {', '.join(sorted(unknown))}")

    torch.set_num_threads(1)
    on_cuda = options.device == "cuda"
    rankwise.context.set_context(device_target="GPU" if on_cuda else "CPU")
    dist.init_process_group("rankwise", init_method="rankwise://")
    job, device = rankwise.torch.job(), rankwise.torch.device()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    peer = "nccl" if on_cuda else "gloo"
    groups = [cast(Group, dist.new_group(backend=name)) for name in ("rankwise", peer, "fake")]

    def report(line: str) -> None:
        if job.rank == 0:
            print(line, flush=True)

    where = torch.cuda.get_device_name(device) if on_cuda else "the CPU"
    report(f"# PyTorch {torch.__version__}, {job.size} ranks on {where}, float32")
    times = f"{'rankwise, us':>14}{peer + ', us':>12}{'ratio':>8}{'none, us':>12}"
    report(f"# {'work':<22}{'bytes':>10}{times}")
    for name in options.works or works:
        make = caller if name in CALLS else trainer
        sizes = [0] if name == "barrier" else options.bytes if name in CALLS else options.widths
        for size in sizes:
            contestants = [make(name, size, group, device) for group in groups]
            ours, theirs, bare = race(contestants, job.world, device, options.seconds)
            moved = size if name in CALLS else 8 * 4 * size * (size + 1)
            report(
                f"{name:<24}{moved:>10}{ours * 1e6:>14.1f}{theirs * 1e6:>12.1f}"
                f"{theirs / ours:>8.2f}{bare * 1e6:>12.1f}"
            )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
