"""Seeded random calls of torch.distributed, each compared with a result worked out locally."""

import functools
import random
import time

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

assert_equal = functools.partial(torch.testing.assert_close, rtol=0, atol=0, check_device=False)

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
FOLDS = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
}


class Trial:
    """One random call. All ranks draw the same choices, except for each tensor's layout."""

    def __init__(self, seed, group, device):
        self.seed, self.group, self.device = seed, group, device
        self.rank, self.size = group.rank(), group.size()
        self.shared = random.Random(seed)
        self.own = random.Random(seed * 100 + self.rank + 1)
        self.root = self.shared.randrange(self.size)
        self.rows = self.shared.choice([0, 1, 2, 5, 5, 40, 9001])
        self.dtype = self.shared.choice(FLOATS + INTEGERS + [torch.bool])
        self.op = self.shared.choice(list(FOLDS))
        self.mode = self.own.choice(["plain", "plain", "wait", "future", "poll"])

    def moves_only(self):
        if self.shared.random() < 0.3:
            self.dtype = self.shared.choice([torch.int16, torch.complex64, torch.float8_e4m3fn])

    def counts(self):
        if self.shared.random() < 0.5:
            return [self.rows] * self.size
        return [self.shared.randint(0, 2 * self.rows) for _ in range(self.size)]

    def values(self, owner, part=0, rows=None):
        """Small whole numbers, so that every order of reduction gives the same bits."""
        generator = torch.Generator().manual_seed(self.seed * 1000 + owner * 30 + part)
        shape = (self.rows if rows is None else rows, 4)
        return torch.randint(0, 4, shape, generator=generator).to(self.dtype)

    def reduced(self, part=0, rows=None):
        parts = [self.values(owner, part, rows) for owner in range(self.size)]
        return functools.reduce(FOLDS[self.op], parts)

    def tensor(self, values):
        values = values.to(self.device)
        layout = self.own.choice(["dense", "dense", "transposed", "stepped", "offset"])
        rows = len(values)
        if layout == "transposed":
            return values.new_empty(4, rows).T.copy_(values)
        if layout == "stepped":
            return values.new_empty(rows, 8)[:, ::2].copy_(values)
        if layout == "offset":
            return values.new_empty(rows * 4 + 1)[1:].view(rows, 4).copy_(values)
        return values.clone()

    def blank(self, rows=None):
        return self.tensor(self.values(self.size, rows=rows))

    def call(self, function, *arguments, **options):
        work = function(*arguments, group=self.group, async_op=self.mode != "plain", **options)
        if self.mode == "future":
            (work if isinstance(work, torch.Future) else work.get_future()).wait()
        elif self.mode == "poll" and not isinstance(work, torch.Future):
            while not work.is_completed():
                time.sleep(0)
        elif self.mode != "plain":
            work.wait()

    def expect(self, tensors, expected):
        if self.dtype is torch.float8_e4m3fn:
            tensors, expected = ([t.float() for t in side] for side in (tensors, expected))
        assert_equal(tensors, expected)


def try_all_reduce(t):
    x = t.tensor(t.values(t.rank))
    t.call(dist.all_reduce, x, op=t.op)
    t.expect([x], [t.reduced()])


def try_all_reduce_coalesced(t):
    xs = [t.tensor(t.values(t.rank, part, t.rows + part)) for part in range(3)]
    t.call(dist.all_reduce_coalesced, xs, op=t.op)
    t.expect(xs, [t.reduced(part, t.rows + part) for part in range(3)])


def try_reduce(t):
    x = t.tensor(t.values(t.rank))
    t.call(dist.reduce, x, group_dst=t.root, op=t.op)
    t.expect([x], [t.reduced() if t.rank == t.root else t.values(t.rank)])


def try_broadcast(t):
    t.moves_only()
    x = t.tensor(t.values(t.rank))
    t.call(dist.broadcast, x, group_src=t.root)
    t.expect([x], [t.values(t.root)])


def try_all_gather(t):
    t.moves_only()
    counts = t.counts()
    outputs = [t.blank(count) for count in counts]
    x = t.tensor(t.values(t.rank, rows=counts[t.rank]))
    if t.own.random() < 0.3:
        outputs[t.rank] = x
    t.call(dist.all_gather, outputs, x)
    t.expect(outputs, [t.values(owner, rows=count) for owner, count in enumerate(counts)])


def try_all_gather_single(t):
    t.moves_only()
    output = t.blank(t.rows * t.size)
    x = t.tensor(t.values(t.rank))
    if t.own.random() < 0.3:
        x = output[t.rank * t.rows : (t.rank + 1) * t.rows].copy_(x)
    t.call(dist.all_gather_single, output, x)
    t.expect([output], [torch.cat([t.values(owner) for owner in range(t.size)])])


def try_all_gather_coalesced(t):
    outputs = [[t.blank(t.rows + part) for part in range(2)] for _ in range(t.size)]
    xs = [t.tensor(t.values(t.rank, part, t.rows + part)) for part in range(2)]
    t.call(dist.all_gather_coalesced, outputs, xs)
    for owner, parts in enumerate(outputs):
        t.expect(parts, [t.values(owner, part, t.rows + part) for part in range(2)])


def try_gather(t):
    counts = t.counts()
    outputs = [t.blank(count) for count in counts] if t.rank == t.root else None
    x = t.tensor(t.values(t.rank, rows=counts[t.rank]))
    t.call(dist.gather, x, outputs, group_dst=t.root)
    if outputs:
        t.expect(outputs, [t.values(owner, rows=count) for owner, count in enumerate(counts)])


def try_gather_single(t):
    if not hasattr(dist, "gather_single"):
        return try_gather(t)
    output = t.blank(t.rows * t.size) if t.rank == t.root else None
    t.call(dist.gather_single, t.tensor(t.values(t.rank)), output, group_dst=t.root)
    if output is not None:
        t.expect([output], [torch.cat([t.values(owner) for owner in range(t.size)])])


def try_scatter(t):
    t.moves_only()
    counts = t.counts()
    parts = [t.values(t.root, part, count) for part, count in enumerate(counts)]
    output = t.blank(counts[t.rank])
    inputs = [t.tensor(part) for part in parts] if t.rank == t.root else None
    t.call(dist.scatter, output, inputs, group_src=t.root)
    t.expect([output], [parts[t.rank]])


def try_reduce_scatter(t):
    counts = t.counts()
    parts = [t.values(t.rank, part, count) for part, count in enumerate(counts)]
    inputs, output = [t.tensor(part) for part in parts], t.blank(counts[t.rank])
    t.call(dist.reduce_scatter, output, inputs, op=t.op)
    t.expect([output, *inputs], [t.reduced(t.rank, counts[t.rank]), *parts])


def try_reduce_scatter_single(t):
    x = t.tensor(torch.cat([t.values(t.rank, part) for part in range(t.size)]))
    output = x[t.rank * t.rows : (t.rank + 1) * t.rows] if t.own.random() < 0.3 else t.blank()
    t.call(dist.reduce_scatter_single, output, x, op=t.op)
    t.expect([output], [t.reduced(t.rank)])


def try_all_to_all(t):
    t.moves_only()
    table = [t.counts() for _ in range(t.size)]
    inputs = [t.tensor(t.values(t.rank, to, count)) for to, count in enumerate(table[t.rank])]
    outputs = [t.blank(row[t.rank]) for row in table]
    t.call(dist.all_to_all, outputs, inputs)
    t.expect(outputs, [t.values(owner, t.rank, row[t.rank]) for owner, row in enumerate(table)])


def try_all_to_all_single(t):
    t.moves_only()
    table = [t.counts() for _ in range(t.size)]
    sent, received = table[t.rank], [row[t.rank] for row in table]
    x = t.tensor(torch.cat([t.values(t.rank, to, count) for to, count in enumerate(sent)]))
    output = t.blank(sum(received))
    even = all(count == t.rows for row in table for count in row)
    t.call(dist.all_to_all_single, output, x, *([] if even else [received, sent]))
    parts = [t.values(owner, t.rank, count) for owner, count in enumerate(received)]
    t.expect([output], [torch.cat(parts)])


def try_ring_of_transfers(t):
    t.moves_only()
    step = t.shared.randrange(t.size)  # With 0, each rank is its own peer.
    to, source = (t.rank + step) % t.size, (t.rank - step) % t.size
    outputs = [t.blank(), t.blank(3)]
    inputs = [t.tensor(t.values(t.rank)), t.tensor(t.values(t.rank, 1, 3))]
    sends = [dist.P2POp(dist.isend, x, group=t.group, group_peer=to) for x in inputs]
    receives = [dist.P2POp(dist.irecv, x, group=t.group, group_peer=source) for x in outputs]
    for work in dist.batch_isend_irecv(t.own.choice([sends + receives, receives + sends])):
        work.wait()
    t.expect(outputs, [t.values(source), t.values(source, 1, 3)])


def run_trials(group, device, seeds):
    trials = [trial for name, trial in globals().items() if name.startswith("try_")]
    for seed in seeds:
        for trial in trials:
            try:
                trial(Trial(seed * len(trials) + trials.index(trial), group, device))
            except Exception as error:
                error.add_note(f"in {trial.__name__}, with seed {seed}")
                raise
