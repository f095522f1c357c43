#!/usr/bin/env python3
"""Times Range, Randperm and ReverseV2 beside their peers, in one process.

Contestants take turns, and each figure is the median time of a call in microseconds. The floor is
a fill, or a copy for ReverseV2. Against it, Rankwise is called from C++; against Python peers, from
Python, so that both pay for the interpreter.
"""

import argparse
import ctypes
import dataclasses
import enum
import functools
import importlib
import json
import math
import os
import statistics
import time
import types
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

KI, MI, GI = 1 << 10, 1 << 20, 1 << 30
TYPE_CODES = {
    "uint8": "|u1",
    "float16": "<f2",
    "int32": "<i4",
    "float32": "<f4",
    "int64": "<i8",
    "float64": "<f8",
}

Call = Callable[[], object]
Loop = Callable[[int], object]  # Makes that many calls.


class Action(enum.IntEnum):
    """As in contestants.cc."""

    INTO_OUTPUT = 0
    INTO_NEW = 1
    FLOOR = 2
    SHUFFLE = 3
    SYNCHRONIZE = 4
    CHECK = 5


@dataclasses.dataclass(frozen=True)
class Case:
    op: str
    dtype: str
    shape: tuple[int, ...]
    axes: tuple[int, ...] = ()
    offset: int = 0  # Elements by which the buffers miss their alignment.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * int(TYPE_CODES[self.dtype][-1])

    def __str__(self) -> str:
        axes = f" axes {','.join(map(str, self.axes))}" if self.axes else ""
        unaligned = " unaligned" if self.offset else ""
        return f"{self.dtype} {'x'.join(map(str, self.shape))}{axes}{unaligned}"


def range_cases() -> Iterator[Case]:
    for dtype in ("int32", "int64", "float32", "float64"):
        for size in (16, 4 * KI, 64 * KI, MI, 32 * MI):
            yield Case("range", dtype, (size,))
    yield Case("range", "float32", (100_003,), offset=1)
    yield Case("range", "int32", (30_000_001,), offset=1)
    yield Case("range", "float32", (GI // 4,))


def randperm_cases() -> Iterator[Case]:
    for size in (16, 256, 257, 4 * KI, 4097, 60_000, MI, 1_281_167, 16 * MI, 64 * MI, GI // 8):
        yield Case("randperm", "int64", (size,))


def reverse_cases() -> Iterator[Case]:
    yield Case("reverse", "float32", (16,), (0,))
    for scale in (1, 16):  # About 5 MB, which the last-level cache holds, and 80 MB.
        for dtype, (batch, *inner), axes, offset in (
            ("uint8", (32, 224, 224, 3), (1,), 0),
            ("uint8", (32, 224, 224, 3), (2,), 0),
            ("uint8", (32, 224, 224, 3), (3,), 0),
            ("uint8", (32, 227, 227, 3), (1, 2), 1),
            ("uint8", (6000, 28, 28), (2,), 0),
            ("uint8", (1_000_001, 5), (1,), 0),
            ("uint8", (80_001, 9, 7), (1,), 0),
            ("float16", (360_001, 7), (1,), 0),
            ("float16", (16, 224, 224, 3), (2,), 0),
            ("float16", (40, 256, 256), (2,), 0),
            ("float32", (8, 224, 224, 3), (2,), 0),
            ("float32", (20, 256, 256), (0,), 0),
            ("float32", (20, 255, 257), (2,), 1),
            ("float32", (80, 32, 32, 16), (2,), 0),
            ("int64", (600_001,), (0,), 0),
            ("float32", (130_000, 3, 3), (1,), 0),
            ("int32", (28, 6, 5, 4, 6, 5, 4, 3), (1, 3, 5, 7), 0),
        ):
            yield Case("reverse", dtype, (batch * scale, *inner), axes, offset)
    yield Case("reverse", "float32", (4 * KI, 256, 256), (2,))


CASES = {"range": range_cases, "randperm": randperm_cases, "reverse": reverse_cases}


class Native:
    """The module built from contestants.cc."""

    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path))
        self._library.SelectCase.restype = ctypes.c_char_p
        self._library.RunCase.restype = ctypes.c_char_p
        self._library.CaseInput.restype = ctypes.c_void_p

    def select(self, case: Case | None) -> None:
        text = json.dumps(dataclasses.asdict(case)).encode() if case else None
        if error := self._library.SelectCase(text):
            raise SystemExit(error.decode())

    def run(self, action: Action, repeats: int = 1) -> None:
        if error := self._library.RunCase(action, repeats):
            raise SystemExit(error.decode())

    def input(self, case: Case, gpu: bool) -> object:
        """The case's input, in the form that array libraries adopt without copying."""
        layout = {
            "shape": case.shape,
            "typestr": TYPE_CODES[case.dtype],
            "data": (self._library.CaseInput(), False),
            "version": 3,
        }
        protocol = "__cuda_array_interface__" if gpu else "__array_interface__"
        return types.SimpleNamespace(**{protocol: layout})


def torch_calls(torch: Any, case: Case, source: object, gpu: bool) -> dict[str, Call]:
    device = "cuda" if gpu else "cpu"
    if case.op == "reverse":
        array = source if gpu else importlib.import_module("numpy").asarray(source)
        tensor = torch.as_tensor(array, device=device)
        return {"torch": functools.partial(torch.flip, tensor, case.axes)}
    op = torch.arange if case.op == "range" else torch.randperm
    dtype = getattr(torch, case.dtype)
    output = torch.zeros(case.size, dtype=dtype, device=device)
    return {
        "torch": functools.partial(op, case.size, dtype=dtype, device=device),
        "torch out=": functools.partial(op, case.size, out=output),
    }


def array_call(xp: Any, case: Case, source: object) -> Call:
    """For NumPy or CuPy."""
    if case.op == "range":
        return functools.partial(xp.arange, case.size, dtype=case.dtype)
    if case.op == "randperm":
        generator = xp.random.default_rng(1) if xp.__name__ == "numpy" else xp.random
        return functools.partial(generator.permutation, case.size)
    array = xp.asarray(source)
    return lambda: xp.flip(array, case.axes).copy()


def looped(call: Call) -> Loop:
    def loop(repeats: int) -> None:
        for _ in range(repeats):
            call()

    return loop


def contestants(native: Native, case: Case, peers: dict[str, Any], gpu: bool) -> dict[str, Loop]:
    loops: dict[str, Loop] = {
        "rankwise": functools.partial(native.run, Action.INTO_OUTPUT),
        "floor": functools.partial(native.run, Action.FLOOR),
    }
    if case.op == "randperm":
        loops["thrust" if gpu else "std::shuffle"] = functools.partial(native.run, Action.SHUFFLE)
    calls: dict[str, Call] = {"py new": functools.partial(native.run, Action.INTO_NEW)}
    if "torch" in peers and case.op != "reverse":
        calls["py out"] = functools.partial(native.run, Action.INTO_OUTPUT)
    for name, module in peers.items():
        if name == "torch":
            calls |= torch_calls(module, case, native.input(case, gpu), gpu)
        else:
            calls[name] = array_call(module, case, native.input(case, gpu))
    return loops | {name: looped(call) for name, call in calls.items()}


def race(
    loops: dict[str, Loop], synchronize: Call, rounds: int, clock: Callable[[], float]
) -> dict[str, float]:
    """Each contestant's median seconds a call."""

    def seconds(loop: Loop, repeats: int) -> float:
        synchronize()
        start = clock()
        loop(repeats)
        synchronize()
        return max(clock() - start, 1e-9) / repeats

    samples: dict[str, list[float]] = {name: [] for name in loops}
    estimates = {name: seconds(loop, 1) for name, loop in loops.items()}
    for turn in range(rounds):
        for name, loop in loops.items():
            if estimates[name] > 0.25 and turn >= 3:
                continue
            repeats = math.ceil(0.002 / estimates[name])
            if estimates[name] < 0.01:
                loop(repeats + 2)  # It takes several passes to win the cache back.
            estimates[name] = seconds(loop, repeats)
            samples[name].append(estimates[name])
    return {name: statistics.median(values) for name, values in samples.items()}


def ratios(times: dict[str, float]) -> dict[str, float]:
    """How many times faster Rankwise is. PyTorch gets the better of its two forms."""
    found = {"x floor": times["floor"] / times["rankwise"]}
    if "torch" in times:
        pairs = (("torch", "py new"), ("torch out=", "py out"))
        found["x torch"] = min(times[peer] / times[ours] for peer, ours in pairs if peer in times)
    return found


def summary_group(case: Case, gpu: bool) -> str | None:
    if gpu:
        return "from 16 Mi elements" if case.size >= 16 * MI else None
    if case.size < 4 * KI:
        return None
    if case.op == "randperm":
        return "4 Ki to 64 Mi" if case.size <= 64 * MI else None
    return "within the cache" if case.nbytes <= 8 * MI else "beyond the cache"


def report(native: Native, cases: list[Case], peers: dict[str, Any], args: Any) -> None:
    gpu = args.device == "gpu"
    clock = time.thread_time if args.cpu_time else time.perf_counter
    groups: dict[tuple[str, str], list[float]] = defaultdict(list)
    for case in cases:
        native.select(case)
        native.run(Action.CHECK)
        synchronize = functools.partial(native.run, Action.SYNCHRONIZE)
        times = race(contestants(native, case, peers, gpu), synchronize, args.rounds, clock)
        speedups = ratios(times)
        row = {name: 1e6 * value for name, value in times.items()} | speedups
        if case is cases[0]:
            print(f"\n# {case.op:<40}" + "".join(f"{name:>13}" for name in row))
        print(f"{case!s:<42}" + "".join(f"{value:13.2f}" for value in row.values()), flush=True)
        if group := summary_group(case, gpu):
            for name, value in speedups.items():
                groups[group, name].append(value)
    native.select(None)
    for (group, name), values in groups.items():
        mean = statistics.geometric_mean(values)
        print(f"# {group}: {mean:.2f} {name} (geometric mean), at worst {min(values):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).resolve().parents[2] / "build/lib/libop_contestants.so"
    parser.add_argument("--module", type=Path, default=built, help="default: %(default)s")
    parser.add_argument("--device", type=str.lower, choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="for Rankwise, floor and PyTorch")
    parser.add_argument("--ops", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=["torch", "numpy", "cupy"],
        help="default: torch, and numpy or cupy",
    )
    parser.add_argument("--max-bytes", type=int, default=GI, help="leave out larger cases")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--cpu-time", action="store_true", help="leave out time lost to other processes"
    )
    args = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    if not 1 <= args.threads <= cores or args.rounds < 1:
        parser.error(f"--threads must be 1 to {cores}, and --rounds at least 1")
    gpu = args.device == "gpu"
    if args.cpu_time and (gpu or args.threads > 1):
        parser.error("--cpu-time measures one CPU thread")
    arrays, unsuited = ("cupy", "numpy") if gpu else ("numpy", "cupy")
    names = ["torch", arrays] if args.peers is None else args.peers
    if unsuited in names:
        parser.error(f"{unsuited} does not run on the {args.device.upper()}")

    # Rankwise and PyTorch both read this.
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # Idle threads must not spin into the next turn.
    os.environ["RANKWISE_DEVICE_TARGET"] = args.device.upper()
    try:
        peers = {name: importlib.import_module(name) for name in names}
    except ModuleNotFoundError as error:
        parser.error(f"{error}; install it, or name the peers that you have with --peers")
    if not args.module.is_file():
        parser.error(f"{args.module} is missing; build the target op_contestants")
    native = Native(args.module.resolve())
    versions = "".join(f", {name} {module.__version__}" for name, module in peers.items())
    print(f"# {args.device.upper()}, threads: {args.threads}{versions}; microseconds a call")
    for op in args.ops:
        report(native, [case for case in CASES[op]() if case.nbytes <= args.max_bytes], peers, args)


if __name__ == "__main__":
    main()
