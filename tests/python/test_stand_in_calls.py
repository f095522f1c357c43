"""The checks that need CUDA tensors, on the stand-in card with real values."""

import cuda_checks
import host_operators


def test_cuda_checks(launch):
    output = launch(run_checks, 3, nccl="simulated").stdout
    assert output.count("all CUDA checks passed") == 3, output


def test_a_calls_own_timeout(launch):
    result = launch(cuda_checks.time_out_by_a_calls_own_limit, 2, nccl="simulated", check=False)
    assert "the call has timed out" in result.stdout, result.stdout


def run_checks():
    host_operators.install()
    cuda_checks.run_checks()
