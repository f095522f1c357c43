"""Compute waits for no more communication on Rankwise than on PyTorch's own NCCL backend.

Both run the same programs on the real NCCL, whose kernels are inert, as PyTorch's are. NCCL's
implicit launch order adds waits of its own, so the two are compared with it on and with it off.
"""

import pickle
import warnings
from pathlib import Path

import pytest
import stream_graph
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh

import rankwise.torch

RANKS = 4
WIDTH = 64
WARM_UP_STEPS = 2  # NCCL connects in the first, and DDP makes its buckets anew in the second.


def layers(count):
    blocks = [
        nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH))
        for _ in range(count)
    ]
    return nn.Sequential(*blocks).cuda()


def training_step(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    samples = torch.ones(8, WIDTH, device="cuda")

    def step():
        optimizer.zero_grad()
        model(samples).sum().backward()
        optimizer.step()

    return step


def sharded(model, mesh):
    from torch.distributed.fsdp import fully_shard

    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return model


def two_groups():
    first, second = dist.new_group(), dist.new_group()
    slow, quick = torch.ones(1 << 16, device="cuda"), torch.ones(4, device="cuda")

    def step():
        work = dist.all_reduce(slow, group=first, async_op=True)
        dist.all_reduce(quick, group=second)
        quick.mul_(2)
        work.wait()
        slow.mul_(2)

    return step


def list_gather():
    parts = [torch.ones(64, device="cuda") for _ in range(RANKS)]
    own, other = torch.ones(64, device="cuda"), torch.ones(4, device="cuda")

    def step():
        work = dist.all_gather(parts, own, async_op=True)
        other.mul_(2)
        work.wait()
        parts[0].mul_(2)

    return step


def ddp():
    # The check of shapes at the start would read what an inert all-gather has left.
    model = nn.parallel.DistributedDataParallel(layers(4), bucket_cap_mb=0.02, init_sync=False)
    return training_step(model)


def fsdp2():
    return training_step(sharded(layers(4), init_device_mesh("cuda", (RANKS,))))


def hsdp():
    mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("replicate", "shard"))
    return training_step(sharded(layers(4), mesh))


def tensor_and_data():
    from torch.distributed.tensor import parallel

    # DTensor caches by mesh, so the two backends' meshes must not be equal.
    data, tensor = (f"{axis} on {dist.get_backend()}" for axis in ("data", "tensor"))
    mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=(data, tensor))
    model = layers(3)
    for block in model:
        plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
        parallel.parallelize_module(block, mesh[tensor], plan)
    return training_step(sharded(model, mesh[data]))


def pipeline(schedule_name, stage_numbers):
    from torch.distributed import pipelining

    count, microbatches = 2 * RANKS, 2 * RANKS
    device = torch.device("cuda", torch.cuda.current_device())

    def stage(number):
        # Shapes are given, since inert transfers could not carry them.
        taken = torch.ones(2, WIDTH, device=device, requires_grad=number > 0)
        given = torch.ones(2, WIDTH, device=device, requires_grad=True)
        return pipelining.PipelineStage(layers(1), number, count, device, taken, given)

    stages = [stage(number) for number in stage_numbers]
    schedule = getattr(pipelining, schedule_name)(stages, microbatches, nn.functional.mse_loss)
    samples = torch.ones(2 * microbatches, WIDTH, device=device)
    inputs = [samples] if 0 in stage_numbers else []
    target = samples if count - 1 in stage_numbers else None
    return lambda: schedule.step(*inputs, target=target)


def interleaved_1f1b():
    return pipeline("ScheduleInterleaved1F1B", [dist.get_rank(), RANKS + dist.get_rank()])


def interleaved_zero_bubble():
    return pipeline("ScheduleInterleavedZeroBubble", [dist.get_rank(), RANKS + dist.get_rank()])


def zero_bubble_v():
    return pipeline("ScheduleZBVZeroBubble", [dist.get_rank(), 2 * RANKS - 1 - dist.get_rank()])


PROGRAMS = [
    two_groups,
    ddp,
    fsdp2,
    hsdp,
    tensor_and_data,
    interleaved_1f1b,
    interleaved_zero_bubble,
    zero_bubble_v,
]


def multiply_without_cublas():
    """cuBLAS does not start on the stand-in. The products only need to launch some kernel."""
    library = torch.library.Library("aten", "IMPL")

    def mm(left, right):
        return (left.unsqueeze(2) * right).sum(1)

    def addmm(bias, left, right, **_):
        return mm(left, right) + bias

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns that kernels are replaced.
        for product in (mm, addmm):
            library.impl(product.__name__, product, "CUDA")
    return library


def record_all(backend):
    assert dist.get_backend() == backend
    recorded = {}
    for program in [*PROGRAMS, list_gather]:
        step = program()
        for _ in range(WARM_UP_STEPS):
            step()
        torch.cuda.synchronize()
        recorded[backend, program.__name__] = stream_graph.record(step)
        torch.cuda.synchronize()
    dist.destroy_process_group()
    return recorded


def record_both_backends(folder):
    _library = multiply_without_cublas()  # The replacements last as long as this does.
    dist.init_process_group("rankwise", init_method="rankwise://")
    rank, device = dist.get_rank(), rankwise.torch.device()
    torch.cuda.set_device(device)
    recorded = record_all("rankwise")
    dist.init_process_group("nccl", f"file://{folder}/store", rank=rank, world_size=RANKS)
    recorded |= record_all("nccl")
    Path(folder, f"rank{rank}").write_bytes(pickle.dumps(recorded))


@pytest.fixture(scope="module", params=["1", "0"], ids=["implicit_order", "no_order"])
def recordings(request, launch, tmp_path_factory):
    """For each rank, its Waits by backend and program."""
    folder = tmp_path_factory.mktemp("waits")
    variables = {"NCCL_LAUNCH_ORDER_IMPLICIT": request.param, "SIMULATED_GPU_DELAY_US": "0"}
    launch(record_both_backends, RANKS, folder, nccl="torch", env=variables)
    return [pickle.loads((folder / f"rank{rank}").read_bytes()) for rank in range(RANKS)]


@pytest.mark.parametrize("name", [program.__name__ for program in PROGRAMS])
def test_compute_has_no_wait_that_the_control_lacks(recordings, name):
    for rank, recorded in enumerate(recordings):
        ours, control = recorded["rankwise", name], recorded["nccl", name]
        assert any(awaited for _, awaited in ours.kernels), (
            "no kernel waits for any call, so the trace shows nothing"
        )
        assert len({len(awaited) for _, awaited in control.kernels}) > 1, "nothing could overlap"
        assert stream_graph.extra_waits(ours, control) == [], f"on rank {rank}"


def test_a_call_in_one_group_does_not_hold_up_another(recordings):
    for recorded in recordings:
        awaited = [calls for _, calls in recorded["rankwise", "two_groups"].kernels]
        assert awaited == [["AllReduce 1"], ["AllReduce 0", "AllReduce 1"]]


def test_a_list_gather_holds_up_only_the_work_after_its_wait(recordings):
    for recorded in recordings:
        kernels = recorded["rankwise", "list_gather"].kernels
        assert [awaited for _, awaited in kernels] == [[], ["AllGather 0"]]
