"""torchrun, mp.spawn and the plain variables, with both examples and every init_method."""

import stat

import pytest
from starting import (
    EXAMPLES,
    PRIVATE_HOST,
    assert_one_job_trained,
    assert_sums,
    on_hosts,
    python,
    shell,
)


@pytest.mark.parametrize("example", EXAMPLES)
def test_examples_under_plain_variables(tmp_path, example):
    output = shell(f"each 2 {EXAMPLES[example]}", tmp_path, within=PRIVATE_HOST)
    assert_one_job_trained(output, 2)


@pytest.mark.parametrize("example", EXAMPLES)
def test_examples_under_torchrun(tmp_path, example):
    script = f"torchrun --standalone --nproc-per-node 2 --no-python {EXAMPLES[example]}"
    assert_one_job_trained(shell(script, tmp_path, within=PRIVATE_HOST), 2)


@pytest.mark.parametrize("example", EXAMPLES)
def test_examples_under_torchrun_on_two_hosts(tmp_path, example):
    place = "--nnodes 2 --node-rank $NODE --master-addr node1 --nproc-per-node 2"
    script = f"torchrun {place} --no-python {EXAMPLES[example]}"
    assert_one_job_trained(shell(script, tmp_path, within=on_hosts(2)), 4)
    # PyTorch's store carries the secret. Otherwise the ranks make a private file.
    secret = tmp_path / ".config/rankwise/secret"
    assert secret.exists() == (example == "c++")
    assert not secret.exists() or stat.S_IMODE(secret.stat().st_mode) == 0o600


@pytest.mark.parametrize("example", EXAMPLES)
def test_examples_under_mp_spawn(tmp_path, example):
    program = f"""
import os, torch.multiprocessing as mp

def run(rank):
    os.environ |= dict(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="localhost", MASTER_PORT="29500")
    os.execvp("sh", ["sh", "-c", {EXAMPLES[example]!r}])

if __name__ == "__main__":
    mp.spawn(run, nprocs=2)
"""
    assert_one_job_trained(shell(python(tmp_path, program), tmp_path, within=PRIVATE_HOST), 2)


def test_every_init_method_under_mp_spawn_one_after_another(tmp_path):
    program = """
import os, torch, torch.distributed as dist, torch.multiprocessing as mp, rankwise.torch

def run(index):
    os.environ |= dict(MASTER_ADDR="localhost", MASTER_PORT="29500")
    ways = [{}, {"init_method": "tcp://localhost:29501"}, {"init_method": f"file://{os.getcwd()}/a"}]
    for turn, way in enumerate([*ways, {"store": dist.FileStore("b", 3)}]):
        rank = (index + turn) % 3  # Another place each time, and so another job.
        dist.init_process_group("rankwise", rank=rank, world_size=3, **way)
        ranks = torch.empty(3, dtype=torch.int64)
        dist.all_gather(list(ranks.chunk(3)), torch.tensor([index]))
        assert ranks[rank] == index and sorted(ranks.tolist()) == [0, 1, 2]
        dist.destroy_process_group()
    print("all ways work")

if __name__ == "__main__":
    mp.spawn(run, nprocs=3)
"""
    assert shell(python(tmp_path, program), tmp_path, within=PRIVATE_HOST).count("all ways") == 3


def test_a_new_store_gives_new_peers_though_rank_and_size_are_the_same(tmp_path):
    program = """
import torch, torch.distributed as dist, torch.multiprocessing as mp, rankwise.torch

def run(index):
    for backend, partners in [("rankwise", [1, 0, 3, 2]), ("gloo", [3, 2, 1, 0]), ("rankwise", [1, 0, 3, 2])] * 2:
        run.turn = getattr(run, "turn", 0) + 1
        store = dist.FileStore(f"{run.turn} {min(index, partners[index])}", 2)
        dist.init_process_group(backend, rank=index % 2, world_size=2, store=store)
        for group in [dist.new_group(backend="rankwise") for _ in range(2)]:
            members = torch.tensor([1 << index])
            dist.all_reduce(members, group=group)
            assert members == (1 << index) + (1 << partners[index])
        dist.destroy_process_group()
    print("right peers")

if __name__ == "__main__":
    mp.spawn(run, nprocs=4)
"""
    assert shell(python(tmp_path, program), tmp_path, within=PRIVATE_HOST).count("right peers") == 4


def test_the_contexts_timeout_bounds_pytorchs_own_store(tmp_path):
    program = "import rankwise.torch, torch; torch.distributed.init_process_group('rankwise')"
    script = (
        f"RANK=0 WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=29500 {python(tmp_path, program)}"
    )
    output = shell(script, tmp_path, within=PRIVATE_HOST, status=1, RANKWISE_TIMEOUT=1)
    assert "1/2 clients joined" in output


def test_a_restart_by_torchrun_meets_anew_in_the_same_store(tmp_path):
    program = """
import os, time, torch, torch.distributed as dist, rankwise.torch
attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
time.sleep(attempt * (os.environ["RANK"] == "0"))  # The other finds the old keys first.
dist.init_process_group("rankwise")
total = torch.ones(1)
dist.all_reduce(total)
if attempt == 0:
    os._exit(3)
print(f"rank {dist.get_rank()}: sum {int(total)}")
"""
    script = "torchrun --standalone --nproc-per-node 2 --max-restarts 1 --no-python "
    assert_sums(shell(script + python(tmp_path, program), tmp_path, within=PRIVATE_HOST), 2)


@pytest.mark.parametrize("start", ["each 2", "rankwise run -n 2"])
@pytest.mark.parametrize(("given", "context"), [(2, 100), (100, 1)])
def test_pytorchs_timeout_governs_the_start(tmp_path, start, given, context):
    program = f"""
import datetime, os, time, torch.distributed as dist, rankwise.torch
store = dist.FileStore("store", 2)
store.set(os.environ["RANK"], ""), store.wait(["0", "1"])
time.sleep({5 if given > context else 6} * (os.environ["RANK"] == "1"))
timeout = datetime.timedelta(seconds={given})
dist.init_process_group("rankwise", store=store, rank=int(os.environ["RANK"]), world_size=2, timeout=timeout)
print("started", flush=True)
os._exit(0)
"""
    script = f"{start} {python(tmp_path, program)}"
    output = shell(script, tmp_path, status=None, RANKWISE_TIMEOUT=context)
    if given > context:
        assert "started" in output and "timed out" not in output
    else:
        assert "timed out after 2." in output and "not arrived, or frozen: rank 1" in output
