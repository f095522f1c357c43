"""Chooses, for each peer, which group carries the transfers of CUDA tensors.

A pair with communicators of its own waits for nobody else, which pipelines and rings need. But those
cost memory, too much for a batch with many peers, and gain nothing where NCCL runs one call at a
time. Such pairs share the communicator of the collectives. A batch on one rank may meet lone
transfers on the other, so the two settle this once, at their first transfer.
"""

import threading
import time
from datetime import timedelta
from typing import cast

import rankwise
from rankwise import Call
from rankwise.torch._plan import Plan

_MOST_PEERS_APART = 2  # In one batch.


class GpuTransfers:
    def __init__(
        self,
        shared: rankwise.Communicator,
        apart: rankwise.Communicator,
        first: rankwise.Communicator,  # It carries nothing but the choice.
    ) -> None:
        self._shared, self._apart, self._first = shared, apart, first
        self._shares = {shared.rank: False}
        self._choosing = threading.Lock()

    def start(self, plan: Plan) -> rankwise.Work:
        peers = [peer for peer, _ in plan.route]
        if not all(map(self._shares.__contains__, peers)):
            self._choose(set(peers))
        if not any(map(self._shares.get, peers)):
            return self._apart.batch_async(plan.calls)
        calls: dict[bool, list[Call]] = {True: [], False: []}
        for peer, call in zip(peers, plan.calls, strict=True):
            calls[self._shares.get(peer, False)].append(call)
        works = self._shared.batch_async(calls[True]), self._apart.batch_async(calls[False])
        return cast(rankwise.Work, _Both(*works))

    def _choose(self, peers: set[int]) -> None:
        wide = len(peers - {self._shared.rank}) > _MOST_PEERS_APART
        wants_to_share = wide or not self._shared._overlaps_gpu_calls
        with self._choosing:
            # A peer that does not exist is left for the transfer itself to refuse.
            new = [p for p in peers - self._shares.keys() if 0 <= p < self._shared.size]
            theirs = {peer: bytearray(1) for peer in new}
            calls = [Call.send(bytes([wants_to_share]), peer=peer) for peer in new]
            self._first.batch(calls + [Call.recv(theirs[peer], peer=peer) for peer in new])
            self._shares.update({peer: wants_to_share or theirs[peer][0] == 1 for peer in new})


class _Both:
    """Two Works as one, as far as a CudaWork uses it."""

    def __init__(self, *works: rankwise.Work) -> None:
        self._works = works

    def wait(self, stream: int | None = None) -> None:
        for work in self._works:
            work.wait(stream)

    def wait_for(self, limit: timedelta) -> bool:
        end = time.monotonic() + limit.total_seconds()
        return all(work.wait_for(max(end - time.monotonic(), 1e-9)) for work in self._works)

    def is_complete(self) -> bool:
        return all(work.is_complete() for work in self._works)
