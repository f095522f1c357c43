"""What torch.distributed does only on CUDA tensors. Every rank runs these, on a card or the stand-in."""

import gc
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import rankwise.torch


def run_checks():
    dist.init_process_group("rankwise", init_method="rankwise://")
    rank, size, device = dist.get_rank(), dist.get_world_size(), rankwise.torch.device()
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            print(f"rank {rank}: {name}", flush=True)
            check(rank, size, device)
            gc.collect()  # NCCL cannot free a communicator while a graph holds it.
    dist.destroy_process_group()
    print("all CUDA checks passed")


def check_a_graph_is_replayed(rank, size, device):
    source = torch.ones(3, device=device)
    dist.all_reduce(source)  # NCCL connects outside of the capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = source * 2
        dist.all_reduce(doubled)
        dist.all_reduce(doubled, async_op=True).get_future().wait()
        result = doubled + 1
    for value in (3, 5):
        source.fill_(value)
        graph.replay()
        assert result.tolist() == [2 * value * size * size + 1] * 3


def check_eager_calls_and_captured_lists_follow_each_other(rank, size, device):
    parts = [torch.full((4,), part + 1.0, device=device) for part in range(size)]
    own = torch.zeros(4, device=device)
    gathered = [torch.zeros(4, device=device) for _ in range(size)]

    def step():
        dist.reduce_scatter(own, parts)
        dist.all_gather(gathered, own, async_op=True).wait()

    step()
    eager = dist.all_reduce(parts[0], async_op=True)  # Only the capture's start waits for it.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    eager.wait()
    expected = [[size * size] * 4] + [[size * (part + 1)] * 4 for part in range(1, size)]
    for run in (graph.replay, step):
        for output in gathered:
            output.zero_()
        run()
        assert [output.tolist() for output in gathered] == expected


def check_two_groups_reduce_one_transposed_tensor(rank, size, device):
    other = dist.new_group()
    values = torch.zeros(4, 3, device=device).T

    def step():
        for work in [dist.all_reduce(values, group=g, async_op=True) for g in (None, other)]:
            work.wait()

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # The stand-in's operators wait on the host, except in a graph.
        step()
    values.fill_(1)
    graph.replay()
    assert values.tolist() == [[size * size] * 4] * 3
    del graph
    dist.destroy_process_group(other)


def check_an_open_receive_holds_up_no_other_call(rank, size, device):
    ahead, behind = (rank + 1) % size, (rank - 1) % size
    mine, theirs = torch.full((5,), rank, device=device), torch.zeros(5, device=device).long()
    both = [dist.P2POp(dist.isend, mine, ahead), dist.P2POp(dist.irecv, theirs, behind)]
    for work in dist.batch_isend_irecv(both):
        work.wait()
    total = torch.ones(2, device=device)
    dist.all_reduce(total)
    stop = torch.zeros(1, device=device)
    assert total.tolist() == [size] * 2

    open_receive = dist.irecv(stop, 1) if rank == 0 else None
    if rank == 0:
        dist.send(mine, 1)
    elif rank == 1:
        dist.recv(theirs, 0)
    dist.all_reduce(total)
    assert total.tolist() == [size * size] * 2
    assert rank != 0 or not open_receive.is_completed()
    rankwise.torch.job().world.barrier()
    if rank == 1:  # A transfer in a batch matches one that is on its own.
        dist.batch_isend_irecv([dist.P2POp(dist.isend, total[:1], 0)])[0].wait()
    elif rank == 0:
        open_receive.wait()
        assert stop.item() == size * size


def check_a_wide_batch_meets_lone_transfers(rank, size, device):
    """With more than two peers, rank 0's batch shares the collectives' communicator."""
    group = dist.new_group()
    ours, theirs = torch.full((3,), rank, device=device), torch.zeros(size, 3, device=device).long()
    if rank == 0:
        dist.send(ours, 1, group)  # This pair keeps communicators of its own.
        ops = [dist.P2POp(dist.irecv, theirs[peer], peer, group) for peer in range(1, size)]
        for work in dist.batch_isend_irecv(ops):
            work.wait()
        assert theirs[:, 0].tolist() == list(range(size))
        shares = dist.get_backend_impl(group)._channel._gpu_transfers._shares
        assert [shares[peer] for peer in range(1, size)] == [False] + [size > 3] * (size - 2)
    else:
        if rank == 1:
            dist.recv(theirs[0], 0, group)
        dist.send(ours, 0, group)
    dist.destroy_process_group(group)


def check_calls_that_share_a_tensor_need_no_wait_between_them(rank, size, device):
    total, copy = torch.ones(2, 4, device=device), torch.zeros(4, device=device)
    dist.all_reduce(total, async_op=True)
    if rank == 0:
        dist.send(total[0], 1)
        dist.send(total.T[:2], 1)  # This one is copied first.
    elif rank == 1:
        for _ in range(2):
            dist.recv(copy, 0)
            assert copy.tolist() == [size] * 4
    parts = [torch.zeros(4, device=device) for _ in range(size)]
    dist.all_gather(parts, total[1], async_op=True)
    dist.all_reduce(copy, async_op=True).wait()
    assert [part.tolist() for part in parts] == [[size] * 4] * size


def check_options_are_honoured_or_refused(rank, size, device):
    options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
    options.config.max_ctas = 4
    group = dist.new_group(pg_options=options)
    with pytest.raises(rankwise.ValueError, match="max_ctas 4"):  # The name is taken, with these.
        rankwise.torch.job().new_group(
            dist.get_backend_impl(group)._channel.group.name, range(size)
        )
    dist.destroy_process_group(group)

    options.config.cga_cluster_size = 2
    with pytest.raises(rankwise.ValueError, match="pg_options sets cga_cluster_size"):
        dist.new_group(pg_options=options)
    with pytest.raises(rankwise.TypeError, match="not a dict"):
        dist.new_group(pg_options={})


def check_split_group(rank, size, device):
    members = list(range(size - 1, 0, -1)) if size > 2 else [0, 1]
    group = dist.split_group(split_ranks=[members])
    if rank in members:
        ranks = torch.zeros(len(members), device=device).long()
        dist.all_gather_single(ranks, torch.tensor([rank], device=device), group=group)
        assert ranks.tolist() == dist.get_process_group_ranks(group)
        dist.destroy_process_group(group)


def time_out_by_a_calls_own_limit():
    """This fails the job. Rank 0 alone makes the call."""
    dist.init_process_group("rankwise", init_method="rankwise://")
    value = torch.empty(1, device=rankwise.torch.device())
    dist.all_reduce(value)
    if dist.get_rank() == 0:
        options = dist.AllreduceOptions()
        options.timeout = timedelta(seconds=1)
        with pytest.raises(rankwise.TimeoutError, match=r"timed out after 1\.\d s in AllReduce"):
            dist.group.WORLD.allreduce([value], options).wait(timedelta(seconds=60))
        print("the call has timed out")
    else:
        with pytest.raises(rankwise.Error):
            rankwise.torch.job().world.barrier()
