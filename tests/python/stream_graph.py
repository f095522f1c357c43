"""What waits for what on the stand-in card, whether or not it happened to be finished in time."""

import collections
import ctypes
import threading
from dataclasses import dataclass

PATIENCE = 20  # Seconds.


@dataclass
class Waits:
    """`calls` are NCCL's, in launch order, named like "AllReduce 2" for the third of that kind.
    `kernels` are PyTorch's, in launch order, each with the calls whose end it waits for."""

    calls: list[str]
    kernels: list[tuple[str, list[str]]]


def record(program):
    """Runs `program`, and returns the Waits among what it launched on a real NCCL. No NCCL kernel
    ends meanwhile, so a program that makes the host wait for one fails."""
    card = ctypes.CDLL(None)
    card.SimulatedGpuStopTrace.restype = ctypes.c_char_p
    rescued = threading.Event()
    rescue = threading.Timer(PATIENCE, lambda: (rescued.set(), card.SimulatedGpuStopTrace()))
    card.SimulatedGpuStartTrace()
    rescue.start()
    try:
        program()
    finally:
        rescue.cancel()
        trace = card.SimulatedGpuStopTrace().decode()
    assert not rescued.is_set(), "the host waits for a NCCL kernel"
    return parse(trace)


def parse(trace):
    """The lines are "op OP [LABEL]", each followed by its "edge OP INPUT" lines. NCCL's kernels are
    labelled "nccl KIND...", and PyTorch's by their symbols. Events, copies and Rankwise's own
    kernels have no label, and only pass waits on."""
    calls, kernels, seen = [], [], collections.Counter()
    ended = collections.defaultdict(set)  # For each op, the calls that are over once it is.
    for kind, op, *rest in map(str.split, trace.splitlines()):
        if kind == "edge":
            ended[op] |= ended[rest[0]]
        elif rest[:1] == ["nccl"]:
            for name in rest[1:]:
                calls.append(f"{name} {seen[name]}")
                ended[op].add(calls[-1])
                seen[name] += 1
        elif rest:
            kernels.append((rest[0], op))
    return Waits(calls, [(name, sorted(ended[op])) for name, op in kernels])


def extra_waits(ours, control):
    """Returns (kernel's place, call) for each wait that the control lacks."""
    assert sorted(ours.calls) == sorted(control.calls), "the two make different NCCL calls"
    names = [[name for name, _ in waits.kernels] for waits in (ours, control)]
    assert names[0] == names[1], "the two launch different kernels"
    return [
        (place, call)
        for place, ((_, own), (_, usual)) in enumerate(
            zip(ours.kernels, control.kernels, strict=True)
        )
        for call in own
        if call not in usual
    ]
