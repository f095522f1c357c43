"""Every call of torch.distributed, on the job's device. One launch runs all `check_` functions."""

import functools
import gc
import os
import socket
import time
import warnings
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch_trials import (
    Trial,
    assert_equal,
    run_trials,
    try_ring_of_transfers,
)

import rankwise
import rankwise.torch


def test_calls_on_three_ranks_under_mpirun(launch):
    result = launch(run_checks, 3, "rankwise://")
    assert result.stdout.count("all checks passed") == 3, result.stdout


def test_calls_on_two_ranks_under_rankwise_run(launch):
    result = launch(run_checks, 2, launcher="rankwise")
    assert result.stdout.count("all checks passed") == 2, result.stdout


def run_checks(init_method=None, device="cpu", seeds=30):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", FutureWarning)
    dist.init_process_group("rankwise", init_method=init_method)
    rank, size = dist.get_rank(), dist.get_world_size()
    if init_method is None:
        names = ["RANK", "WORLD_SIZE", "LOCAL_RANK"]
        assert [int(os.environ[name]) for name in names] == [rank, size, rank]
    assert dist.get_backend() == "rankwise"
    device = torch.device(device)
    assert rankwise.torch.device() == device
    run_trials(dist.group.WORLD, device, range(seeds))
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            print(f"rank {rank}: {name}", flush=True)
            check(rank, size, device)
    dist.destroy_process_group()
    print("all checks passed")


def check_store(rank, size, device):
    store = dist.PrefixStore(device.type, dist.distributed_c10d._get_default_store())
    store.set(f"key {rank}", f"value {rank}")
    assert [store.get(f"key {n}") for n in range(size)] == [b"value %d" % n for n in range(size)]
    store.add("count", 1)
    dist.barrier()
    assert store.add("count", 0) == size

    x = torch.ones(1)
    dist.all_reduce(x, group=dist.new_group(backend="gloo"))  # Its ranks meet in the store.
    assert x.item() == size


def check_store_of_ranks_that_share_no_host(rank, size, device):
    job = rankwise.torch.job()

    def new_store(**environment):
        with (
            mock.patch("os.readlink", side_effect=FileNotFoundError if rank == 1 else os.readlink),
            mock.patch.dict(os.environ, {"MASTER_ADDR": "", "MASTER_PORT": ""} | environment),
        ):
            return rankwise.torch._store._store_of.__wrapped__(job)

    refusing = new_store()
    store = dist.PrefixStore("prefix", refusing)
    for use in [
        lambda: store.set("key", "value"),
        lambda: store.get("key"),
        lambda: store.add("key", 1),
        lambda: store.check(["key"]),
        lambda: store.wait(["key"]),
        lambda: store.compare_set("key", "", "value"),
        lambda: store.delete_key("key"),
        lambda: store.multi_get(["key"]),
        lambda: store.num_keys(),
        lambda: dist.ProcessGroupGloo(store, rank, size),
    ]:
        with pytest.raises(RuntimeError, match="Set MASTER_ADDR"):
            use()
    with pytest.raises(ValueError, match='MASTER_PORT must be from 1 to 65535, not "http"'):
        new_store(MASTER_ADDR="127.0.0.1", MASTER_PORT="http")

    listener = socket.create_server(("127.0.0.1", 0))  # Or the store would listen everywhere.
    port = listener.getsockname()[1]
    on_loopback = functools.partial(dist.TCPStore, master_listen_fd=listener.detach())
    with mock.patch.object(dist, "TCPStore", on_loopback):
        store = new_store(MASTER_ADDR=" 127.0.0.1", MASTER_PORT=f"{port} ")
    store.add("count", 1)
    dist.barrier()
    assert store.add("count", 0) == size
    dist.barrier()


def check_subgroups(rank, size, device):
    """After this, PyTorch's count of groups differs between ranks, and Gloo's could not meet."""
    for ranks in [[0, size - 1], [1], [0, size - 1], list(range(size))]:
        group = dist.new_group(ranks)
        if rank not in ranks:
            assert group == dist.GroupMember.NON_GROUP_MEMBER
            continue
        assert dist.get_process_group_ranks(group) == ranks
        x = torch.tensor([rank], device=device)
        dist.broadcast(x, src=ranks[-1], group=group)
        assert x.item() == ranks[-1]
        run_trials(group, device, [100 + len(ranks)])
        dist.destroy_process_group(group)
        with pytest.raises((rankwise.RuntimeError, ValueError), match="destroyed|not initialized"):
            dist.all_reduce(x, group=group)
    if rank < 2:  # The others do not call.
        group = dist.new_group([0, 1], use_local_synchronization=True)
        run_trials(group, device, [110])
        dist.destroy_process_group(group)
    group = dist.split_group(split_ranks=[[1, 0]])
    if rank < 2:
        assert group.rank() == 1 - rank
        run_trials(group, device, [111])
        dist.destroy_process_group(group)


def check_transfers_as_batched_on_a_gpu(rank, size, device):
    with mock.patch.object(rankwise.torch._backend.Backend, "supports_coalescing", True):
        for seed in range(10):
            try_ring_of_transfers(Trial(seed, dist.group.WORLD, device))


def check_operators(rank, size, device):
    def reduced(value, op, dtype=torch.float32):
        x = torch.tensor([value], dtype=dtype, device=device)
        dist.all_reduce(x, op)
        return x.item()

    total = size * (size + 1) // 2
    assert reduced(rank + 1, ReduceOp.AVG) == total / size
    assert reduced(1j * (rank + 1), ReduceOp.SUM, torch.complex64) == 1j * total
    assert reduced(1, dist._make_nccl_premul_sum(rank + 1.0)) == total
    assert reduced(rank + 1, dist._make_nccl_premul_sum(torch.tensor([0.5]))) == total / 2
    assert reduced(rank == 0, ReduceOp.BOR, torch.bool) is True
    assert reduced(rank == 0, ReduceOp.BAND, torch.bool) is False
    assert reduced(-rank, ReduceOp.AVG, torch.int64) == -((size - 1) // 2)  # Toward zero.
    if device.type == "cpu":
        assert reduced(1 << rank | 64, ReduceOp.BAND, torch.int32) == 64
        assert reduced(1 << rank | 1, ReduceOp.BOR, torch.int64) == (1 << size) - 1
        assert reduced(5, ReduceOp.BXOR, torch.uint8) == 5 * (size % 2)
    else:
        with pytest.raises(TypeError, match="NCCL has no bitwise_xor"):
            reduced(1, ReduceOp.BXOR, torch.int32)
    for op, dtype, message in [
        (ReduceOp.BXOR, torch.float32, "needs integers or bools"),
        (ReduceOp.SUM, torch.int16, "16-bit integers"),
        (ReduceOp.SUM, torch.float8_e4m3fn, "cannot be reduced"),
        (dist._make_nccl_premul_sum(0.5), torch.int32, "needs floats"),
    ]:
        with pytest.raises(TypeError, match=message):
            reduced(1, op, dtype)
    assert reduced(1, ReduceOp.SUM) == size  # A refusal leaves the group usable.


def check_unusual_tensors(rank, size, device):
    scalar = torch.tensor(1.0, device=device)
    parameter = torch.nn.Parameter(torch.ones(3, 2, device=device).T)
    image = torch.arange(24.0, device=device).view(1, 2, 3, 4)
    mixed = image.clone(memory_format=torch.channels_last if rank else torch.contiguous_format)
    negated = torch.ones(2, device=device)._neg_view()
    with torch.inference_mode():
        inferred = torch.ones(2, 3, device=device).T
    for x, own in [(scalar, 1), (parameter, 1), (mixed, image), (negated, -1), (inferred, 1)]:
        dist.all_reduce(x)
        assert (x == own * size).all()

    gathered = torch.empty(size * 3, device=device)
    dist.all_gather_single(gathered, torch.tensor([rank + 0.0], device=device).expand(3))
    assert gathered.tolist() == [owner for owner in range(size) for _ in range(3)]

    sparse = torch.sparse_coo_tensor([[0, rank + 1]], [1.0, 2.0], [size + 2], check_invariants=True)
    sparse = sparse.to(device)
    dist.all_reduce(sparse)
    assert sparse.to_dense().tolist() == [size] + [2] * size + [0]


def check_bad_arguments(rank, size, device):
    x = torch.ones(2, device=device)
    with pytest.raises(ValueError, match="expanded tensor"):
        dist.all_reduce(x[:1].expand(3))
    with pytest.raises(ValueError, match=f"list of {size} tensors"):
        dist.all_gather([x.clone()], x)
    with pytest.raises(ValueError, match="has 2 elements, but its place in the list has 3"):
        dist.all_gather([x.new_empty(3) for _ in range(size)], x)
    with pytest.raises(ValueError, match=f"output has 7 elements, but needs {2 * size}"):
        dist.all_gather_single(x.new_empty(7), x)
    with pytest.raises(TypeError, match="float32.*int32"):
        dist.all_gather_single(x.new_empty(2 * size, dtype=torch.int32), x)
    with pytest.raises(TypeError, match="float8_e4m3fn.*float8_e5m2"):
        dist.all_gather_single(
            x.new_empty(2 * size, dtype=torch.float8_e5m2), x.to(torch.float8_e4m3fn)
        )
    with pytest.raises(ValueError, match="cannot split the input's 7 rows"):
        dist.all_to_all_single(x.new_empty(7), x.new_empty(7))
    with pytest.raises(NotImplementedError, match="Sparse"):  # PyTorch's own refusal.
        dist.broadcast(x.to_sparse(), 0)
    dist.all_reduce(x)
    assert x.tolist() == [size] * 2


def check_objects(rank, size, device):
    everyone = [{"rank": owner, "text": "é" * 1000 * owner} for owner in range(size)]
    gathered = [None] * size
    dist.all_gather_object(gathered, everyone[rank])
    assert gathered == everyone
    gathered = [None] * size if rank == 1 else None
    dist.gather_object(everyone[rank], gathered, dst=1)
    assert gathered == (everyone if rank == 1 else None)
    received = everyone[:] if rank == 1 else [None] * size
    dist.broadcast_object_list(received, src=1)
    assert received == everyone
    received = [None]
    dist.scatter_object_list(received, everyone if rank == 0 else None, src=0)
    assert received == [everyone[rank]]
    if rank == 0:
        dist.send_object_list(everyone[:1], dst=1)
    elif rank == 1:
        assert dist.recv_object_list(received, src=0) == 0
        assert received == everyone[:1]


def check_coalescing(rank, size, device):
    for given in (None, device):
        xs = [torch.full((2, 3), n + 0.0, device=device).T for n in range(3)]
        with dist._coalescing_manager(device=given, async_ops=True) as manager:
            for x in xs:
                dist.all_reduce(x)
        manager.wait()
        assert [x.unique().item() for x in xs] == [0, size, 2 * size]
        wholes = [x.new_empty(size * 6) for x in xs]
        with dist._coalescing_manager(device=given):
            for whole, x in zip(wholes, xs, strict=True):
                dist.all_gather_single(whole, x)
        with dist._coalescing_manager(device=given):
            for whole, x in zip(wholes, xs, strict=True):
                dist.reduce_scatter_single(x, whole)
        assert [x.unique().item() for x in xs] == [0, size**2, 2 * size**2]
    xs = [torch.tensor([rank], device=device) for _ in range(size)]
    with dist._coalescing_manager(device=device):
        for root, x in enumerate(xs):
            dist.broadcast(x, root)
    assert [x.item() for x in xs] == list(range(size))


def check_methods_of_the_group(rank, size, device):
    group = dist.group.WORLD
    x = torch.tensor([rank + 1.0], device=device)
    group.allreduce([x], ReduceOp.MAX).wait()
    group.allreduce(x).wait()
    assert x.item() == size**2
    x = torch.tensor([rank], device=device)
    whole = x.new_empty(size)
    group._allgather_base(whole, x).wait()
    group.broadcast(x, 1).wait()
    assert (whole.tolist(), x.item()) == (list(range(size)), 1)
    group.barrier().wait()
    assert (dist.get_backend_impl(group).name(), group.group_desc) == ("rankwise", "default_pg")


def check_work_and_futures(rank, size, device):
    xs = [torch.full((n * 50_000 + 1,), n + 0.0, device=device) for n in range(6)]
    works = [dist.all_reduce(x, async_op=True) for x in xs]
    for n, work in reversed(list(enumerate(works))):
        assert work.wait()
        assert work.result()[0] is xs[n] and (xs[n] == n * size).all()

    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0] + 1

    first = dist.all_reduce(torch.ones(1, device=device), async_op=True).get_future()
    assert first.then(again).wait().item() == size**2 + 1

    # Neither the Work nor the input is kept, and nobody waits but the barrier.
    outputs = [torch.zeros(1, device=device) for _ in range(size)]
    dist.all_gather(outputs, torch.tensor([rank + 1.0], device=device), async_op=True)
    dist.barrier()
    assert [x.item() for x in outputs] == list(range(1, size + 1))
    dist.barrier(async_op=True).wait()


def check_calls_keep_their_order_around_copies(rank, size, device):
    def late(call, *arguments):
        time.sleep(0.005 * rank)
        return call(*arguments, async_op=True)

    for first, second in [("T", "T"), ("T", "data"), ("data", "T")]:
        x = torch.ones(2, 3, device=device)
        works = [late(dist.all_reduce, getattr(x, view)) for view in (first, second)]
        dist.all_reduce(x.T)
        for work in reversed(works):
            work.wait()
        assert (x == size**3).all()

    for count in (8, 8192):
        parts = [torch.zeros(count, device=device) for _ in range(size)]
        gathered = late(dist.all_gather, parts, torch.ones(count, device=device))
        works = [late(dist.all_reduce, part) for part in parts]
        own = torch.zeros(count, device=device)
        dist.reduce_scatter(own, parts)
        for work in [*works, gathered]:
            work.wait()
        assert (own == size**2).all() and (parts[0] == size).all()


def check_a_callback_may_wait_for_a_later_future(rank, size, device):
    time.sleep(0.02 * rank)
    first, second = (
        dist.all_reduce(torch.ones(1, device=device), async_op=True).get_future() for _ in range(2)
    )
    assert first.then(lambda f: f.value()[0] + second.wait()[0]).wait().item() == 2 * size


def check_a_refused_batch_swallows_no_later_call(rank, size, device):
    if device.type != "cpu":
        return  # There PyTorch opens the batch itself, and leaves it open.
    x = torch.ones(2, device=device)
    ops = [
        dist.P2POp(dist.isend, x, rank),
        dist.P2POp(dist.irecv, x[:1].expand(2), (rank + 1) % size),
        dist.P2POp(dist.irecv, x.clone(), rank),
    ]
    with pytest.raises(ValueError, match="expanded"):
        dist.batch_isend_irecv(ops)
    dist.irecv(ops[2].tensor.zero_(), rank).wait()  # As on Gloo, the first transfer has started.
    dist.all_reduce(x)
    assert (x == size).all() and (ops[2].tensor == 1).all()


def check_an_even_split_may_be_spelled_out_by_some(rank, size, device):
    output, rows = torch.empty(size, device=device), [1] * size if rank else None
    dist.all_to_all_single(output, torch.full((size,), rank + 0.0, device=device), rows, rows)
    assert output.tolist() == list(range(size))


def check_asynchronous_calls_do_not_block(rank, size, device):
    if device.type != "cpu":
        return  # The GPU runs all groups' calls in one order.
    groups = [dist.group.WORLD, dist.new_group()]
    xs = [torch.ones(1), torch.ones(200_000)]
    order = [0, 1] if rank else [1, 0]
    futures = [dist.all_reduce(xs[n], group=groups[n], async_op=True).get_future() for n in order]
    torch.futures.wait_all(futures)
    assert all((x == size).all() for x in xs)

    work = None
    if rank == 0:
        work = dist.all_reduce(xs[0], async_op=True)
        with pytest.raises(TimeoutError, match="not complete after 0.02 s"):
            work.wait(timedelta(seconds=0.02))
        assert not work.is_completed()
    dist.barrier(groups[1])
    (work or dist.all_reduce(xs[0], async_op=True)).wait(timedelta(seconds=60))
    assert xs[0].item() == size**2


def slowly_made_ones(count, device):
    """On a GPU, a stream that does not wait for the current one finds other values."""
    x = torch.zeros(count, device=device)
    if device.type == "cuda":
        torch.cuda._sleep(50_000_000)  # Cycles.
    return x.add_(1)


def check_streams(rank, size, device):
    """A slow producer on one stream, and consumers on others. The CPU has no streams to mix up."""
    module = torch.get_device_module(device)
    producer, consumer = module.Stream(), module.Stream()
    for mode in ("plain", "wait", "future") * 2:
        with module.stream(producer):
            x = slowly_made_ones(2 << 16, device).view(2, -1)
            source = x * rank
            target = x.new_empty(1 << 16, 2 * size).T if mode == "future" else x.repeat(size, 1)
            work = dist.all_gather_single(target, source, async_op=mode != "plain")
            del source
            torch.full_like(x, -1)  # This would reuse the input's memory, if that were free.
        with module.stream(producer if mode == "plain" else consumer):
            if mode == "future":
                sums = work.get_future().then(lambda done: done.value()[0].sum(1)).wait()
            else:
                assert work is None or work.wait()
                sums = target.sum(1)
            assert sums.tolist() == [owner << 16 for owner in range(size) for _ in range(2)]


def check_point_to_point(rank, size, device):
    x = torch.tensor([rank], device=device)
    if rank == 0:
        dist.send(x, 1)
    elif rank == 1:
        assert dist.recv(x, 0) == 0 and x.item() == 0
    if size > 2 and device.type != "cpu":
        with pytest.raises(ValueError, match="NCCL cannot receive from any peer"):
            dist.recv(x)
    elif rank > 0:
        dist.send(torch.tensor([5 * rank], device=device), 0)
    else:
        assert {dist.recv(x): x.item() for _ in range(size - 1)} == {
            n: 5 * n for n in range(1, size)
        }
    if device.type != "cpu":
        return  # The transfers below would wait for each other, as they do on NCCL.

    # Every rank sends first, and a collective overtakes the transfers.
    peers = [peer for peer in range(size) if peer != rank]
    sends = [dist.isend(torch.full((300_000,), rank), peer, tag=rank) for peer in peers]
    dist.barrier()
    outputs = [torch.empty(300_000, dtype=torch.int64) for _ in peers]
    receives = [dist.irecv(x, peer, tag=peer) for x, peer in zip(outputs, peers, strict=True)]
    receives.pop().get_future().wait()
    for work in sends + receives:
        work.wait()
    assert [x.unique().item() for x in outputs] == peers


def check_functional_collectives(rank, size, device):
    import torch.distributed._functional_collectives as functional

    world = dist.group.WORLD
    x = torch.arange(size + 0.0, device=device) + 10 * rank
    everyone = torch.stack([torch.arange(size + 0.0) + 10 * owner for owner in range(size)])
    flat = everyone.view(-1)
    for result, expected in [
        (functional.all_reduce(x, "max", world), everyone[-1]),
        (functional.broadcast(x, 1, world), everyone[1]),
        (functional.all_gather_tensor(x, 0, world), flat),
        (functional.reduce_scatter_tensor(x, "avg", 0, world), everyone.mean(0)[rank, None]),
        (functional.all_to_all_single(x, None, None, world), everyone[:, rank]),
        (torch.sub(*functional.all_reduce_coalesced([x, -x], "sum", world)), 2 * everyone.sum(0)),
        (torch.sub(*functional.all_gather_into_tensor_coalesced([x, -x], world)), 2 * flat),
    ]:
        assert_equal(result + 0, expected)

    pending = functional.all_reduce(x, "sum", world)
    dist.all_reduce(pending)
    assert_equal(pending + 0, everyone.sum(0) * size)

    with functional.allow_inflight_collective_as_graph_input_ctx():
        dist.all_reduce(x, async_op=True)
        assert_equal(functional.wait_tensor(x), everyone.sum(0))


def check_timeouts_are_passed_on(rank, size, device):
    usual = rankwise.context.get_context("timeout")
    for timeout, in_context, seconds in [
        (None, 600, 1800),
        (None, 77, 77),
        (timedelta(minutes=30), 77, 77),  # Frameworks pass the value of PyTorch's default.
        (timedelta(seconds=99), 77, 99),
    ]:
        rankwise.context.set_context(timeout=in_context)
        group = dist.new_group(timeout=timeout)
        rankwise.context.set_context(timeout=usual)
        assert group._get_backend(device).options._timeout == timedelta(seconds=seconds)
        dist.destroy_process_group(group)


def check_the_programs_own_groups_work_alongside(rank, size, device):
    job = rankwise.torch.job()
    group = job.new_group("own", list(range(size)))
    module = torch.get_device_module(device)
    with module.stream(module.Stream()):
        x = slowly_made_ones(1 << 16, device)
        group.all_reduce(x)
        dist.all_reduce(x)
        work = group.all_reduce_async(x)
    with module.stream(module.Stream()):
        work.wait()
        assert (x == size**3).all()
    job.destroy_group(group)


def check_destroy_and_init_again(rank, size, device):
    dist.distributed_c10d._get_default_store().set("old", "1")
    x = torch.ones(2, 2, device=device).T
    dist.all_reduce(x, async_op=True)
    dist.destroy_process_group()
    assert (x == size).all()
    gc.collect()

    with pytest.raises(ValueError, match=f"world_size=9, but this process is rank {rank} of"):
        dist.init_process_group("rankwise", world_size=9)
    dist.init_process_group("RankWise", rank=rank, world_size=size)
    assert not dist.distributed_c10d._get_default_store().check(["old"])
    run_trials(dist.group.WORLD, device, [200])
