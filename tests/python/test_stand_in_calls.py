"""The checks that need CUDA tensors, on the stand-in card with real values."""

import os

import cuda_checks
import host_operators
import test_torch_training
import torch
import torch.distributed as dist

import rankwise.torch


def test_cuda_checks(launch):
    output = launch(run_checks, 4, nccl="simulated").stdout
    assert output.count("all CUDA checks passed") == 4, output


def test_a_pipeline_on_an_old_driver(launch):
    """Its batches meet lone transfers, which must share a communicator where calls cannot overlap."""
    old = {"SIMULATED_GPU_NCCL_VERSION": "22500"}
    assert launch(run_pipeline, 3, nccl="simulated", env=old).stdout.count("has gradients") == 3


def test_a_calls_own_timeout(launch):
    result = launch(cuda_checks.time_out_by_a_calls_own_limit, 2, nccl="simulated", check=False)
    assert "the call has timed out" in result.stdout, result.stdout


def test_names_with_cuda(launch):
    output = launch(use_each_name, 2, nccl="simulated", launcher="rankwise").stdout
    assert output.count("every name works") == 2, output


def use_each_name():
    host_operators.install()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    device = torch.device("cuda", 1 - int(os.environ["RANK"]))  # Not the job's own choice.
    for name, role, on_cpu in [
        ("nccl", "replace", None),
        ("cpu:gloo,cuda:nccl", "replace", "rankwise"),
        ("cpu:gloo,cuda:rankwise", "off", "gloo"),
    ]:
        rankwise.context.set_context(torch=role)
        dist.init_process_group(name, device_id=device)
        assert rankwise.torch.device() == device
        assert not on_cpu or dist.get_backend_impl(device=torch.device("cpu")).name() == on_cpu
        assert dist.get_backend_impl(device=device).name() == "rankwise"
        assert test_torch_training.train_ddp(device).abs().max() > 0
        assert test_torch_training.train_fsdp2_with_replicas(device).abs().max() > 0  # It splits.
        x = torch.ones(1)
        dist.all_reduce(x, group=dist.new_group(backend="gloo"))
        assert x.item() == 2
        dist.barrier()
        dist.distributed_c10d._abort_process_group() if name == "nccl" else dist.destroy_process_group()
    print("every name works")


def run_pipeline():
    host_operators.install()
    dist.init_process_group("rankwise", init_method="rankwise://")
    assert test_torch_training.train_pipeline(rankwise.torch.device()).abs().max() > 0
    print("has gradients")
    dist.destroy_process_group()


def run_checks():
    host_operators.install()
    cuda_checks.run_checks()
