"""The checks that need CUDA tensors, on the stand-in card with real values."""

import cuda_checks
import host_operators
import test_torch_training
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


def run_pipeline():
    host_operators.install()
    dist.init_process_group("rankwise", init_method="rankwise://")
    assert test_torch_training.train_pipeline(rankwise.torch.device()).abs().max() > 0
    print("has gradients")
    dist.destroy_process_group()


def run_checks():
    host_operators.install()
    cuda_checks.run_checks()
