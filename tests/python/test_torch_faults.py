"""What goes wrong in a torch.distributed program is named, with the user's line."""

import inspect
import re
import signal
import sys
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import ReduceOp

import rankwise
import rankwise.torch


def test_disagreements_and_hangs_are_named(launch):
    result = launch(provoke_faults, 2, check=False)
    assert result.stdout.count("every fault was named") == 2, result.stdout
    assert result.returncode != 0  # Although the program caught every error.


def test_an_exception_on_one_rank_ends_the_job(launch):
    result = launch(fail_on_rank_one, 2, launcher="rankwise", check=False)
    assert result.returncode != 0
    assert "ZeroDivisionError" in result.stdout
    assert re.search(r"rank 1 on \S+ failed first", result.stdout), result.stdout


def test_ctrl_c_ends_a_backward_pass_that_waits(launch):
    result = launch(interrupt_rank_one, 2, check=False, timeout=60)
    assert result.returncode != 0
    assert "KeyboardInterrupt" in result.stdout, result.stdout


def test_a_rank_exits_although_a_future_waits(launch):
    result = launch(exit_with_futures, 2, check=False, timeout=60)
    assert result.returncode != 0
    assert "is exiting with status 3" in result.stdout, result.stdout
    assert "terminate called" not in result.stdout, result.stdout


def test_without_a_launcher_the_world_has_one_rank(launch):
    assert "trained" in launch(run_alone, 1, launcher=None).stdout


def here():
    return f"test_torch_faults.py:{inspect.currentframe().f_back.f_lineno}"


def expect(call, *fragments, error=rankwise.MismatchError):
    """A rank that takes no part in a faulty transfer hears of it in the barrier."""
    group = dist.new_group()
    with pytest.raises(error) as caught:
        call(group)
        dist.barrier(group)
    for fragment in fragments:
        assert fragment in str(caught.value), caught.value
    return str(caught.value)


def provoke_faults():
    rankwise.context.set_context(device_target="CPU")
    dist.init_process_group("rankwise", init_method="rankwise://")
    rank = dist.get_rank()
    x = torch.ones(4)
    typed = x.int() if rank else x
    op = [ReduceOp.SUM, ReduceOp.MAX][rank]

    expect(lambda g: dist.all_reduce(x[rank:], group=g), here(), "float32[4]", "float32[3]")
    expect(lambda g: dist.all_reduce(typed, group=g), here(), "float32[4]", "int32[4]")
    expect(lambda g: dist.all_reduce(x, op, g), here(), "AllReduce(sum", "AllReduce(max")
    expect(lambda g: dist.broadcast(x, rank, g), here(), "root 0", "root 1")
    expect(lambda g: dist.barrier(g) if rank else dist.all_reduce(x, group=g), here(), "Barrier")

    # Those that only a Work, a future or a transfer reports.
    expect(lambda g: dist.all_reduce(x, op, g, async_op=True).wait(), here(), "AllReduce(max")
    expect(
        lambda g: dist.all_reduce(x, op, g, True).get_future().wait(), here(), error=RuntimeError
    )
    expect(lambda g: dist.recv(x[1:], 0, g) if rank else dist.send(x, 1, g), here(), "Recv(")

    # Calls on lists, small and large.
    for y in (x, torch.ones(1 << 16)):
        parts = [y.clone(), y.clone()]
        short = [part[rank:] for part in parts]
        expect(lambda g, y=y, p=parts: dist.gather(y, p, rank, g), here(), "root 0", "root 1")
        expect(lambda g, y=y, p=parts: dist.scatter(y, p, rank, g), here(), "root 0", "root 1")
        expect(lambda g, y=y, p=parts: dist.reduce_scatter(y, p, op, g), here(), "(sum", "(max")
        expect(lambda g, y=y, p=short: dist.all_gather(p, y[rank:], g), here(), f"[{len(y) - 1}]")

    def skip_a_step(group):
        model = nn.parallel.DistributedDataParallel(nn.Linear(4, 2), process_group=group)
        return dist.all_reduce(x, group=group) if rank else model(x).sum().backward()

    line = f"test_torch_faults.py:{skip_a_step.__code__.co_firstlineno + 2}"
    assert expect(skip_a_step, "float32[10]", "float32[4]").count(line) == 2

    hasty = dist.new_group(timeout=timedelta(seconds=0.2))
    if rank == 0:
        with pytest.raises(rankwise.TimeoutError, match=r"rank 1 on \S+ has not arrived") as caught:
            dist.all_reduce(x, group=hasty)
        assert "test_torch_faults.py:" in str(caught.value)
    dist.barrier()

    hasty = dist.new_group(timeout=timedelta(seconds=1))
    with pytest.raises(rankwise.TimeoutError, match=r"(?s)(?=.*tag 8)(?=.*tag 7)"):
        dist.recv(x, 0, hasty, tag=8) if rank else dist.send(x, 1, hasty, tag=7)
    print("every fault was named", flush=True)


def exit_with_futures():
    rankwise.context.set_context(device_target="CPU")
    dist.init_process_group("rankwise")
    other = dist.new_group()
    if dist.get_rank() == 0:
        dist.irecv(torch.zeros(1), 1).get_future()
        dist.all_reduce(torch.zeros(1), group=other, async_op=True).get_future()
        sys.exit(3)
    dist.barrier()


def fail_on_rank_one():
    dist.init_process_group("rankwise")
    dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()
    dist.all_reduce(torch.tensor([1 / (1 - dist.get_rank())]), async_op=True).get_future().wait()


def interrupt_rank_one():
    dist.init_process_group("rankwise")
    model = nn.parallel.DistributedDataParallel(nn.Linear(3, 1))
    if dist.get_rank() == 0:
        signal.pause()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    model(torch.ones(3)).backward()


def run_alone():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"TORCHELASTIC_RUN_ID": "x", "RANK": "0", "WORLD_SIZE": "2"}.items():
            patch.setenv(name, value)
        with pytest.raises(rankwise.Error, match=r"(?s)torchrun.*(mpirun|rankwise run)"):
            dist.init_process_group("rankwise")
    with pytest.raises(ValueError, match="world_size=2, but this process is rank 0 of 1"):
        dist.init_process_group("rankwise", rank=0, world_size=2)

    dist.init_process_group("rankwise")
    model = nn.parallel.DistributedDataParallel(nn.Linear(3, 1))

    def train():  # After the main thread has ended.
        time.sleep(0.3)
        model(torch.ones(3)).backward()
        assert model.module.weight.grad.tolist() == [[1, 1, 1]]
        print("trained")

    threading.Thread(target=train).start()
