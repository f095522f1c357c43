"""The real PyTorch on CUDA tensors, with real values from the simulated NCCL and host_operators."""

import re
from contextlib import nullcontext
from unittest import mock

import cuda_cases
import host_operators
import test_torch_training
import torch
import torch.distributed as dist

import rankwise.torch


def test_calls_and_training(launch, tmp_path):
    output = launch(run_the_cases_for_a_card, 2, tmp_path, nccl="simulated").stdout
    assert output.count("all checks passed") == 2, output
    assert output.count("weights match") == 2 * len(test_torch_training.TRAINERS), output
    assert output.count("all CUDA checks passed") == 2, output


def test_a_missing_wait_gives_wrong_weights(launch):
    late = {"SIMULATED_GPU_NCCL_DELAY_US": "40000"}  # So an operator that does not wait is first.
    output = launch(train_with_and_without_waits, 2, nccl="simulated", env=late).stdout
    for name in ("ddp", "fsdp2"):
        assert re.findall(rf"{name} with waits: (right|wrong)", output) == ["right"] * 2, output
        assert f"{name} without waits: wrong" in output, output


def run_the_cases_for_a_card(folder):
    host_operators.install()
    cuda_cases.main("cuda", folder)


def replicated(device):
    return test_torch_training.replicate(test_torch_training.Model(), device, megabytes=25)


def sharded(device):
    mesh = dist.device_mesh.init_device_mesh(device.type, (dist.get_world_size(),))
    model = test_torch_training.shard(mesh)
    model._set_unshard_async_op(True)  # Otherwise FSDP2 orders its streams without a Work.
    return model


def train_with_and_without_waits():
    host_operators.install()
    torch.set_num_threads(1)
    dist.init_process_group("rankwise", init_method="rankwise://")
    device = rankwise.torch.device()
    expected = trained(replicated(torch.device("cpu")), torch.device("cpu"), waits=True)
    for name, make in {"ddp": replicated, "fsdp2": sharded}.items():
        for waits in (True, False):
            is_right = torch.allclose(trained(make(device), device, waits), expected, 0, 1e-5)
            words = f"{'with' if waits else 'without'} waits: {'right' if is_right else 'wrong'}"
            print(f"{name} {words}")
    dist.destroy_process_group()


def trained(model, device, waits):
    """The waits stay for the first steps, in which DDP agrees on its buckets, and for the reading
    of the weights. So only the last step can go wrong."""
    test_torch_training.train(model, device, steps=2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    optimizer.zero_grad()
    tokens = (torch.arange(8) + dist.get_rank()).to(device)
    # Both a Work's wait() and its future order their streams through this one method.
    with nullcontext() if waits else mock.patch.object(rankwise.Work, "wait"):
        torch.nn.functional.cross_entropy(model(tokens), tokens % 5).backward()
        optimizer.step()
    torch.cuda.synchronize()
    return test_torch_training.weights_of(model)
