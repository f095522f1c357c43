"""PyTorch's own tools see the backend's calls, and odd calls end as Gloo's do.

Each check runs on a group of Gloo's too, as the control.
"""

import json
import os
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

import rankwise
import rankwise.torch


def test_as_on_gloo(launch):
    result = launch(run_checks, 3, env={"TORCH_FR_BUFFER_SIZE": "100"})
    assert result.stdout.count("all checks passed") == 3, result.stdout


def run_checks():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("rankwise")
    rank, size = dist.get_rank(), dist.get_world_size()
    for name, check in list(globals().items()):
        for backend in ("gloo", "rankwise") if name.startswith("check_") else ():
            print(f"rank {rank}: {name} on {backend}", flush=True)
            check(dist.new_group(backend=backend), rank, size)
    for name, check in list(globals().items()):
        if name.startswith("try_"):
            print(f"rank {rank}: {name}", flush=True)
            check(rank, size)
    dist.destroy_process_group()
    print("all checks passed")


def check_waiting_for_the_last_fills_every_output(group, rank, size):
    outputs = [[torch.zeros(8) for _ in range(size)] for _ in range(3)]
    own = torch.full((8,), rank + 1.0)
    works = [dist.all_gather(parts, own, group, async_op=True) for parts in outputs]
    # Gloo's calls overlap each other, so there the last is no proof of the others.
    for work in works if dist.get_backend(group) == "gloo" else works[-1:]:
        work.wait()
    assert [[part[0] for part in parts] for parts in outputs] == [list(range(1, size + 1))] * 3


def check_transfers_match_by_tag(group, rank, size):
    if rank == 0:
        works = [dist.isend(torch.tensor([tag]), 1, group, tag) for tag in (2, 1, 3)]
    elif rank == 1:
        outputs = [torch.tensor([0]) for _ in range(3)]
        works = [dist.irecv(x, 0, group, tag) for tag, x in enumerate(outputs, 1)]
    for work in works[::-1] if rank < 2 else []:
        work.wait()
    assert rank != 1 or [x.item() for x in outputs] == [1, 2, 3]


def check_any_source_with_tags(group, rank, size):
    if rank > 0:
        sent = [torch.full((2, 3), 10 * rank + tag) for tag in (4, 5)]
        for work in [dist.isend(x, 0, group, tag) for x, tag in zip(sent, (4, 5), strict=True)]:
            work.wait()
    for tag in [5] * (size - 1) + [4] * (size - 1) if rank == 0 else []:
        x = torch.zeros(2, 3, dtype=torch.int64)
        assert (x == 10 * dist.recv(x, group=group, tag=tag) + tag).all()


def check_a_list_under_autocast(group, rank, size):
    output, parts = torch.zeros(2).half(), [torch.ones(2).half() for _ in range(size)]
    with torch.autocast("cpu", torch.bfloat16):
        dist.reduce_scatter(output, parts, group=group)
    assert output.tolist() == [size] * 2


def check_fake_tensors(group, rank, size):
    with torch._subclasses.FakeTensorMode():
        x = torch.ones(3)
        dist.all_reduce(x, group=group)
    assert x.shape == (3,)


def check_one_tensor_twice_in_a_list(group, rank, size):
    for count in (2, 50_000):
        x = torch.zeros(count)
        dist.all_gather([x] * size, torch.full((count,), rank + 1.0), group)
        assert (x == size).all()
        dist.gather(torch.full((count,), rank + 2.0), [x] * size if rank == 0 else None, 0, group)
        assert (x == size + (rank == 0)).all()
    whole = torch.zeros(20_000)
    parts = [whole[::2], torch.zeros(10_000), whole[:10_000]]
    dist.all_gather(parts, torch.full((10_000,), rank + 1.0), group)
    assert (whole[:10_000] == size).all()
    x = torch.ones(4)
    group.allreduce_coalesced([x, x]).wait()
    assert (x == size).all()


def check_ddp_with_complex_parameters(group, rank, size):
    model = torch.nn.Linear(4, 4, dtype=torch.cfloat)
    ddp = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
    ddp(torch.full((4,), rank * (1 + 2j))).real.sum().backward()
    torch.testing.assert_close(model.weight.grad, torch.full((4, 4), (1 - 2j) * (size - 1) / 2))


def check_the_profiler(group, rank, size):
    x, name = torch.ones(5, 2), dist.get_backend(group)
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(x, group=group)
        dist.broadcast(x, 0, group, async_op=True).get_future().wait()
        dist.barrier(group)
    events = {event.name: event for event in profile.events()}
    assert {"c10d::allreduce_", f"{name}:broadcast", f"{name}:barrier"} <= events.keys()
    assert events[f"{name}:all_reduce"].input_shapes == [[5, 2]]


def check_comm_debug_mode(group, rank, size):
    from torch.distributed.tensor.debug import CommDebugMode

    x = torch.ones(size)
    with CommDebugMode() as mode:
        dist.all_reduce(x, group=group)
        dist.all_reduce(x, ReduceOp.MAX, group, async_op=True).wait()
        dist.broadcast(x, 0, group)
    counts = {str(op): count for op, count in mode.get_comm_counts().items()}
    assert counts == {"c10d.allreduce_": 2, "c10d.broadcast_": 1} and (x == size).all()


def check_the_flight_recorder(group, rank, size):
    name = dist.get_backend(group)
    dist.all_reduce(torch.ones(7, 3), group=group)
    trace = json.loads(torch._C._distributed_c10d._dump_fr_trace_json(backend=name))
    last = trace["entries"][-1]
    assert (last["profiling_name"], last["input_sizes"]) == (f"{name}:all_reduce", [[7, 3]])


def try_a_monitored_barriers_timeout_is_its_own(rank, size):
    for seconds, behind_a_call in [(0, False), (0.2, True)]:
        group = dist.new_group()
        if rank == 0:
            if behind_a_call:
                dist.all_reduce(torch.ones(1), group=group, async_op=True)
            with pytest.raises(rankwise.TimeoutError, match="ranks 1-2 on .* has not arrived"):
                dist.monitored_barrier(group, timedelta(seconds=seconds))
        dist.barrier()
        dist.distributed_c10d._abort_process_group(group)

    group = dist.new_group()
    dist.monitored_barrier(group, timedelta(seconds=1))
    time.sleep(1.5 * (rank == 1))
    dist.barrier(group)


def try_aborting_a_subgroup_frees_its_waiter_and_spares_the_rest(rank, size):
    group = dist.new_group([0, 1])
    if rank == 0:
        abort = threading.Timer(0.3, dist.distributed_c10d._abort_process_group, [group])
        abort.start()
        with pytest.raises(rankwise.RuntimeError, match="aborted"):
            group.allreduce(torch.ones(1)).wait()
        abort.join()
    x = torch.ones(1)
    dist.all_reduce(x)
    assert x.item() == size
    if rank == 1:
        with pytest.raises(rankwise.PeerError, match="rank 0 on .* has aborted"):
            dist.barrier(group)
        dist.destroy_process_group(group)


def try_destroying_an_aborted_group_with_open_calls_spares_the_job(rank, size):
    group = dist.new_group([0, 1])
    if rank == 1:
        dist.irecv(torch.ones(1), 0, group)
        work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
    dist.barrier()
    if rank == 0:
        dist.distributed_c10d._abort_process_group(group)
    elif rank == 1:
        with pytest.raises(rankwise.PeerError, match="has aborted"):
            work.wait()
        with pytest.raises(rankwise.PeerError, match="has aborted"):  # For the receive.
            dist.destroy_process_group(group)
    dist.barrier()


def try_ddps_buckets_are_in_shared_memory(rank, size):
    model = torch.nn.Linear(300, 300)
    ddp = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    ddp(torch.full((300,), rank + 0.0)).sum().backward()
    assert (model.weight.grad == (size - 1) / 2).all()
    with open("/proc/self/maps") as maps:
        shared = [line.split()[0].split("-") for line in maps if "rankwise-arena" in line]
    assert any(int(a, 16) <= model.weight.grad.data_ptr() < int(b, 16) for a, b in shared)
