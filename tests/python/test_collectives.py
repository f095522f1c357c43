"""Collectives, groups and meshes on several ranks."""

import datetime
import functools
import itertools
import mmap
import os
import sys
import threading
import weakref

import numpy as np
import pytest

import rankwise
from rankwise import Call

OPERATORS = {"sum": np.add, "product": np.multiply, "min": np.minimum, "max": np.maximum}
KINDS = [
    "all_reduce",
    "reduce",
    "broadcast",
    "all_gather",
    "gather",
    "scatter",
    "reduce_scatter",
    "all_to_all",
]


def draw_call(random, kind, rank, size):
    """This rank's input, options and expected output, from draws that all ranks share."""
    dtype = random.choice(["i1", "u4", "i8", "f4", "f8"])
    root, op = int(random.integers(size)), str(random.choice(list(OPERATORS)))
    longest = int(random.choice([3, 300, 30_000]))
    uneven = kind not in KINDS[:3] and random.integers(2)
    table = random.integers(0, longest, (size, size)) if uneven else np.full((size, size), longest)
    counts = table[0]
    lengths = {"scatter": [counts.sum()] * size, "all_to_all": table.sum(1)}
    lengths["reduce_scatter"] = lengths["scatter"]
    inputs = [random.integers(0, 4, n).astype(dtype) for n in lengths.get(kind, counts)]

    def part(values, sizes):
        return np.split(values, np.cumsum(sizes))[rank]

    def reduced():
        return functools.reduce(OPERATORS[op], inputs)

    parts = {"counts": counts} if uneven else {}
    tables = {"send_counts": table[rank], "recv_counts": table[:, rank].tolist()} if uneven else {}
    options, expect = {
        "all_reduce": ({"op": op}, reduced),
        "reduce": ({"op": op, "root": root}, reduced),
        "broadcast": ({"root": root}, lambda: inputs[root]),
        "all_gather": (parts, lambda: np.concatenate(inputs)),
        "gather": (parts | {"root": root}, lambda: np.concatenate(inputs)),
        "scatter": (parts | {"root": root}, lambda: part(inputs[root], counts)),
        "reduce_scatter": (parts | {"op": op}, lambda: part(reduced(), counts)),
        "all_to_all": (tables, lambda: np.concatenate([*map(part, inputs, table)])),
    }[kind]
    source = None if kind in ("broadcast", "scatter") and rank != root else inputs[rank]
    return source, options, None if kind in ("reduce", "gather") and rank != root else expect()


def check_random_calls(job):
    group, random = job.world, np.random.default_rng(3)
    for round_ in range(240):
        kind, form = KINDS[round_ % 8], round_ // 8 % 3
        source, options, expected = draw_call(random, kind, group.rank, group.size)
        output = None if expected is None else np.full_like(expected, 99)
        if random.integers(2) and output is not None:
            output = group.new_tensor(output.shape, output.dtype)
        if form == 0:
            getattr(group, kind)(source, output, **options)
        elif form == 1:
            getattr(group, f"{kind}_async")(source, output, **options).wait()
        else:
            group.batch_async([getattr(Call, kind)(source, output, **options)]).synchronize()
        if expected is not None:
            np.testing.assert_array_equal(np.asarray(output), expected, err_msg=f"{kind} {options}")


def check_in_place_forms(job):
    group, rank, size = job.world, job.rank, job.size
    x = np.full(3, float(rank))
    group.all_reduce(x, op=" Average")
    assert x.tolist() == [(size - 1) / 2] * 3
    x = np.where(np.arange(size) == rank, rank, -1)
    group.all_gather(x)
    assert x.tolist() == list(range(size))
    x += 10 * rank
    group.all_to_all(x)
    assert x.tolist() == [10 * peer + rank for peer in range(size)]
    x = np.array([rank])
    group.send_recv(x, to=(rank + 1) % size, source=(rank - 1) % size)
    assert x == (rank - 1) % size


def check_read_only_memory_is_never_written(job):
    for size in (8, 1 << 20):
        sealed = np.frombuffer(mmap.mmap(-1, size, prot=mmap.PROT_READ), "u1")
        x = sealed if job.rank == 0 else np.ones(size, "u1")
        job.world.broadcast(x, root=0)
        assert not x.any()
        x = np.ones(size, "u1") if job.rank == 0 else sealed
        job.world.reduce(x, root=0)
        assert x.all() == (job.rank == 0)


def check_values(job):
    group, size = job.world, job.size
    assert group.all_reduce_value(2**40) == size * 2**40
    assert group.all_reduce_value(np.float32(job.rank), op="max") == size - 1
    assert group.all_reduce_value(job.rank == 0, op="min") is False
    assert group.broadcast_bytes(b"a\0b" if job.rank == 1 else None, root=1) == b"a\0b"
    assert group.all_gather_bytes(b"x" * job.rank) == [b"x" * rank for rank in range(size)]


def check_groups_and_meshes(job):
    assert rankwise.Job.current() is job and job.location == "cpu"
    assert job.local_rank == int(os.environ["OMPI_COMM_WORLD_LOCAL_RANK"])
    if job.rank < 2:
        pair = job.new_group("pair", [1, 0], timeout=datetime.timedelta(minutes=1))
        assert (pair.rank, pair.ranks, pair.name, pair.timeout) == (
            1 - job.rank,
            [1, 0],
            "pair",
            60,
        )
        assert {pair} == {job.new_group("pair", [1, 0])} and pair != job.world
        x = np.array([job.rank])
        pair.send(x, peer=1) if pair.rank == 0 else pair.recv(x, peer=0)
        assert x == 1
        job.destroy_group(pair)
        with pytest.raises(RuntimeError, match="has been destroyed"):
            pair.barrier()
    rest = job.split(job.world, "rest", color=0 if job.rank else None, key=-job.rank)
    assert rest is None if job.rank == 0 else rest.ranks == list(range(job.size - 1, 0, -1))
    mesh = job.new_mesh({"dp": -1, "tp": 1})
    assert mesh.axes == {"dp": job.size, "tp": 1}
    assert list(mesh) == ["dp", "tp"] and "tp" in mesh
    assert (mesh["dp"].all_reduce_value(1), mesh["tp"].size) == (job.size, 1)
    with pytest.raises(ValueError, match="pp"):
        mesh["pp"]


def check_transfers(job):
    after, before = (job.rank + 1) % job.size, (job.rank - 1) % job.size
    mine, theirs, total = np.full(50_000, job.rank), np.zeros(50_000, int), np.ones(1)
    calls = [Call.send(mine, peer=after), Call.recv(theirs, peer=before), Call.all_reduce(total)]
    job.world.batch(iter(calls))
    job.world.batch(calls)
    assert (theirs == before).all() and total == job.size**2
    mail = job.new_group("mail", job.world.ranks, overlap_transfers=True)
    receive = mail.recv_async(theirs, peer=after)
    mail.send_async(mine, peer=before).wait()
    receive.wait()
    assert receive.is_complete() and (theirs == after).all()


def check_a_dropped_work_keeps_its_arrays(job):
    gate = job.new_group("gate", job.world.ranks)
    if job.rank != 0:
        gate.barrier()
    inputs, total = [np.ones(100_000) for _ in range(2)], np.zeros((2, 100_000))
    alive = [weakref.ref(array) for array in inputs]
    job.world.all_reduce_async(inputs.pop(), total[0])
    job.world.batch_async([Call.all_reduce(inputs.pop(), total[1])])
    if job.rank == 0:
        assert all(array() is not None for array in alive)
        gate.barrier()
    job.world.barrier()
    assert (total == job.size).all() and all(array() is None for array in alive)


def check_waits_release_the_gil(job):
    # Rank 0's thread waits for peers that come only once its main thread has run.
    side = job.new_group("side", job.world.ranks)
    for wait in (side.barrier, lambda: side.barrier_async().wait()):
        waiter = threading.Thread(target=wait)
        if job.rank == 0:
            waiter.start()
            waiter.join(0.02)
            assert waiter.is_alive()
        job.world.barrier()
        waiter.join() if job.rank == 0 else wait()


def check_a_forked_child_does_no_harm(job):
    tensor = job.world.new_tensor(1 << 22)
    shared = tensor.numpy()
    shared[:] = 1
    work = job.world.all_reduce_async(np.ones(10))
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        with pytest.raises(RuntimeError, match="forked child"):
            job.world.barrier()
        uses = [np.asarray, np.from_dlpack, lambda x: rankwise.ops.reverse_v2(x, axis=[0])]
        for use in uses if rankwise.context.get_context("shared_memory") else []:
            with pytest.raises(RuntimeError, match="forked child has no access"):
                use(tensor)
        del tensor, shared, work
        sys.exit(7)  # Through the Job's `with` block, and the whole of Python's shutdown.
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    work.wait()
    job.world.all_reduce(shared)
    assert (shared == job.size).all()


def check_a_call_has_its_own_timeout_tag_and_callback(job):
    job.world.barrier()
    x, ended = np.ones(3), threading.Event()
    if job.rank == 0:
        work = job.world.all_reduce_async(x, timeout=datetime.timedelta(minutes=5))
        work.on_end(ended.set)
        assert not work.wait_for(0.05) and not ended.is_set()
    job.new_group("gate", range(job.size)).barrier()
    if job.rank == 0:
        assert ended.wait(60) and work.wait_for(0)
        job.world.send(x, peer=1, tag=7)
    else:
        job.world.all_reduce(x, timeout=300)
    if job.rank == 1:
        job.world.recv(x, peer=0, tag=7)
    assert (x == job.size).all()


def check_a_batch_is_refused_at_its_limit(job):
    call, taken = Call.all_reduce(np.ones(1)), itertools.count()
    with pytest.raises(ValueError, match="at most"):
        job.world.batch(call for _ in taken)
    assert next(taken) < 2_000_000


def run_all_checks():
    checks = [check for name, check in globals().items() if name.startswith("check_")]
    with rankwise.Job() as job:
        for check in checks:
            check(job)
    assert job.closed and rankwise.Job.current() is None
    with pytest.raises(RuntimeError, match="has ended"):
        job.new_group("late", [job.rank])
    os.write(1, f"passed {len(checks)}\n".encode())


@pytest.mark.parametrize(("ranks", "shared_memory"), [(2, "1"), (3, "1"), (2, "0")])
def test_collectives(launch, ranks, shared_memory):
    result = launch(run_all_checks, ranks, env={"RANKWISE_SHARED_MEMORY": shared_memory})
    assert result.stdout.splitlines() == ["passed 11"] * ranks


@pytest.mark.parametrize("first", ["from mpi4py import MPI", "job = rankwise.Job()"])
def test_mpi4py_works_beside_it(launch, first):
    result = launch(f"""
        import rankwise
        {first}
        from mpi4py import MPI
        job = rankwise.Job.current() or rankwise.Job()
        print(f"sums {{job.world.all_reduce_value(1)}} {{MPI.COMM_WORLD.allreduce(1)}}")
    """)
    assert result.stdout.count("sums 2 2") == 2
