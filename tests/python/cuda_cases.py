"""Python's cases for a real GPU. scripts/gpu-check starts this on every rank.

    cuda_cases.py {cuda,cpu} FOLDER

The packed script rehearses it with `cpu`, and the tests run it on the stand-in card with `cuda`.
"""

import importlib.util
import sys

import cuda_checks
import test_torch_calls
import test_torch_training
import torch

import rankwise
import rankwise.torch


def check_cupy_follows_its_current_stream(job):
    import cupy

    group = job.new_group("cupy", list(range(job.size)))
    producer, consumer = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    with producer:
        x = cupy.zeros(1 << 20, dtype=cupy.float32)
        for _ in range(1000):
            x += 1
        group.all_reduce(x)
        x += 1
        work = group.all_reduce_async(x)
    with consumer:
        work.wait()
        assert bool((x == (1000 * job.size + 1) * job.size).all())
    job.destroy_group(group)


def main(kind, folder):
    rankwise.context.set_context(device_target={"cuda": "GPU", "cpu": "CPU"}[kind])
    with rankwise.Job(host_only=True) as job:
        assert rankwise.torch.device().type == kind
        if kind == "cuda":
            print("on", torch.cuda.get_device_name(rankwise.torch.device()))
        test_torch_calls.run_checks("rankwise://", rankwise.torch.device(), seeds=6)
        test_torch_training.compare_with_gloo(folder)
        if kind == "cuda":
            cuda_checks.run_checks()
        if kind == "cuda" and importlib.util.find_spec("cupy"):
            check_cupy_follows_its_current_stream(job)
        else:
            print("CuPy's case did not run")


if __name__ == "__main__":
    main(*sys.argv[1:])
