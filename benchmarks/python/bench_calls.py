#!/usr/bin/env python3
"""Times small calls through Rankwise and through mpi4py, side by side, and prints a table.

Run it under mpirun on a quiet machine. It needs mpi4py, built for the MPI that Rankwise uses.
"""

import argparse
import statistics
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

import rankwise

# Rankwise's statement and mpi4py's. `part` and `got` have c elements, `whole` and `other` n times c.
CASES = {
    "all_reduce, in place": ("world.all_reduce(part)", "comm.Allreduce(IN_PLACE, part)"),
    "all_reduce": ("world.all_reduce(part, got)", "comm.Allreduce(part, got)"),
    "all_reduce_async, wait": (
        "world.all_reduce_async(part, got).wait()",
        "comm.Iallreduce(part, got).Wait()",
    ),
    "reduce": ("world.reduce(part, got, root=0)", "comm.Reduce(part, got, root=0)"),
    "broadcast": ("world.broadcast(part, root=0)", "comm.Bcast(part, root=0)"),
    "all_gather": ("world.all_gather(part, whole)", "comm.Allgather(part, whole)"),
    "gather": ("world.gather(part, whole, root=0)", "comm.Gather(part, whole, root=0)"),
    "scatter": ("world.scatter(whole, got, root=0)", "comm.Scatter(whole, got, root=0)"),
    "reduce_scatter": ("world.reduce_scatter(whole, got)", "comm.Reduce_scatter_block(whole, got)"),
    "all_to_all": ("world.all_to_all(whole, other)", "comm.Alltoall(whole, other)"),
    "send_recv": (
        "world.send_recv(part, got, to=after, source=before)",
        "comm.Sendrecv(part, after, 0, got, before)",
    ),
    "barrier": ("world.barrier()", "comm.Barrier()"),
}


def microseconds(statements: tuple[str, str], names: dict[str, Any], calls: int) -> list[float]:
    """For each statement, the median over alternating rounds of the slowest rank's mean."""
    timers = [timeit.Timer(statement, globals=names) for statement in statements]
    rounds: list[list[float]] = [[], []]
    for _ in range(11):
        for timer, times in zip(timers, rounds, strict=True):
            MPI.COMM_WORLD.Barrier()
            times.append(MPI.COMM_WORLD.allreduce(timer.timeit(calls), MPI.MAX))
    return [statistics.median(times) / calls * 1e6 for times in rounds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bytes", type=int, nargs="+", default=[8, 1024], help="of each part")
    parser.add_argument("--calls", type=int, default=3000, help="in each round")
    parser.add_argument("--torch", action="store_true", help="passes PyTorch's tensors")
    options = parser.parse_args()
    wrap: Callable[[Any], Any] = __import__("torch").from_numpy if options.torch else np.asarray

    rankwise.context.set_context(device_target="CPU")
    with rankwise.Job() as job:
        rows = ["| Call | Bytes | Rankwise, µs | mpi4py, µs | Times as fast |", "|---" * 5 + "|"]
        ratios = []
        for size in options.bytes:
            parts = {"part": 1, "got": 1, "whole": job.size, "other": job.size}
            names = {name: wrap(np.zeros(size // 4 * n, np.float32)) for name, n in parts.items()}
            names |= {"world": job.world, "comm": MPI.COMM_WORLD, "IN_PLACE": MPI.IN_PLACE}
            names |= {"after": (job.rank + 1) % job.size, "before": (job.rank - 1) % job.size}
            for case, statements in CASES.items():
                if case == "barrier" and size != options.bytes[0]:
                    continue
                ours, theirs = microseconds(statements, names, options.calls)
                ratios.append(theirs / ours)
                rows.append(f"| {case} | {size} | {ours:.2f} | {theirs:.2f} | {ratios[-1]:.2f} |")
        if job.rank == 0:
            mean = statistics.geometric_mean(ratios)
            print(*rows, f"\nGeometric mean {mean:.2f}, least {min(ratios):.2f}", sep="\n")


if __name__ == "__main__":
    main()
