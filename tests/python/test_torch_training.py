"""PyTorch's own training stack on Rankwise, on the job's device, against Gloo on the CPU."""

import os
import re
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

import rankwise.torch

EXAMPLE = Path(__file__).parents[2] / "examples/pytorch/train.py"


@pytest.mark.parametrize("ranks", [2, 3])
def test_weights_match_gloos(launch, tmp_path, ranks):
    result = launch(compare_with_gloo, ranks, tmp_path)
    assert result.stdout.count("weights match") == ranks * len(TRAINERS), result.stdout


def test_example_learns(launch):
    result = launch(EXAMPLE, 2, "--epochs", "1")
    assert float(re.search(r"accuracy ([\d.]+)%", result.stdout)[1]) > 75, result.stdout


class Model(nn.Module):
    """No size divides by 2 or 3, so that shards are padded."""

    def __init__(self, sparse=False):
        super().__init__()
        torch.manual_seed(1)
        self.embedding = nn.Embedding(23, 37, sparse=sparse)
        self.layers = nn.Sequential(nn.Linear(37, 301), nn.Tanh(), nn.Linear(301, 211), nn.Tanh())
        self.head = nn.Linear(211, 5)

    def forward(self, tokens):
        return self.head(self.layers(self.embedding(tokens)))


def train(model, device, steps=4):
    """Returns how far each weight has moved, so that no error hides behind its starting value."""
    before = weights_of(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    generator = torch.Generator().manual_seed(dist.get_rank())
    for _ in range(steps):
        tokens = torch.randint(0, 23, (8,), generator=generator).to(device)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens), tokens % 5).backward()
        optimizer.step()
    return weights_of(model) - before


def weights_of(model):
    whole = [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]
    return torch.cat([p.detach().flatten().cpu() for p in whole])


def replicate(model, device, megabytes=0.02, **options):
    with torch.no_grad():
        model.head.bias += dist.get_rank()  # DDP must broadcast rank 0's.
    return nn.parallel.DistributedDataParallel(model.to(device), bucket_cap_mb=megabytes, **options)


def train_ddp(device):
    return train(replicate(Model(), device), device)


def train_ddp_with_views_and_unused_parameters(device):
    model = Model()
    model.unused = nn.Linear(3, 3)
    options = {"find_unused_parameters": True, "gradient_as_bucket_view": True}
    return train(replicate(model, device, **options), device)


def train_ddp_with_a_static_graph_and_checkpoints(device):
    model = Model()
    layers = model.layers.forward
    model.layers.forward = lambda x: checkpoint(layers, x, use_reentrant=True)
    return train(replicate(model, device, static_graph=True), device)


def train_ddp_with_sparse_gradients(device):
    return train(replicate(Model(sparse=True), device), device)


def train_ddp_with_a_hook(device):
    """Its callbacks make further calls, as PowerSGD's do. Gloo gets the same sums in one step."""

    def average(state, bucket):
        future = dist.all_reduce(bucket.buffer(), async_op=True).get_future()
        if dist.get_backend() == "gloo":
            return future.then(lambda done: done.value()[0] / size)
        return future.then(again).then(lambda done: done.value() / size**2)

    def again(done):
        return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()[0]

    size = dist.get_world_size()
    model = replicate(Model(), device)
    model.register_comm_hook(None, average)
    return train(model, device)


def train_compiled_ddp_with_buffers(device):
    model = Model()
    model.register_buffer("broadcast_in_each_step", torch.ones(3))
    return train(torch.compile(replicate(model, device, megabytes=25), backend="eager"), device)


def train_ddp_with_uneven_inputs(device):
    model = replicate(Model(), device)
    with model.join():
        train(model, device, steps=2 + dist.get_rank())
    return weights_of(model) - weights_of(Model())


def train_pipeline(device):
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(rank)
    layer = nn.Linear(7, 7).to(device)
    stage = PipelineStage(layer, rank, size, device)
    samples = torch.randn(8, 7).to(device)
    Schedule1F1B(stage, 4, loss_fn=nn.functional.mse_loss).step(
        *([samples] if rank == 0 else []), target=samples if rank == size - 1 else None
    )
    return layer.weight.grad.cpu()


def shard(mesh):
    from torch.distributed.fsdp import fully_shard

    model = Model()
    for module in (model.layers[0], model.layers[2], model):
        fully_shard(module, mesh=mesh)
    return model


def train_fsdp2(device):
    mesh = dist.device_mesh.init_device_mesh(device.type, (dist.get_world_size(),))
    return train(shard(mesh), device)


def train_fsdp2_with_replicas(device):
    shape, names = (dist.get_world_size(), 1), ("replicate", "shard")
    mesh = dist.device_mesh.init_device_mesh(device.type, shape, mesh_dim_names=names)
    return train(shard(mesh), device)


TRAINERS = [trainer for name, trainer in globals().items() if name.startswith("train_")]


def compare_with_gloo(folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("rankwise", init_method="rankwise://")
    rank, size = dist.get_rank(), dist.get_world_size()
    device = rankwise.torch.device()
    tolerance = 1e-6 if device.type == "cpu" else 1e-5  # A GPU's own kernels round differently.
    ours = [trainer(device) for trainer in TRAINERS]
    check_distributed_tensors(device, size, folder)
    dist.destroy_process_group()

    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    for trainer, moved in zip(TRAINERS, ours, strict=True):
        expected = trainer(torch.device("cpu"))
        assert expected.abs().max() > 1e-2
        torch.testing.assert_close(moved, expected, rtol=0, atol=tolerance)
        print(f"{trainer.__name__}: weights match to {(moved - expected).abs().max():.1e}")
    dist.barrier()
    dist.destroy_process_group()


def check_distributed_tensors(device, size, folder):
    from torch.distributed.checkpoint import load, save
    from torch.distributed.tensor import Shard, distribute_tensor

    mesh = dist.device_mesh.init_device_mesh(device.type, (size,))
    whole = torch.arange(35.0, device=device).view(7, 5)
    rows = distribute_tensor(whole, mesh, [Shard(0)])
    assert rows.redistribute(mesh, [Shard(1)]).full_tensor().equal(whole)
    assert (rows.T @ rows).full_tensor().equal(whole.T @ whole)

    save({"x": rows}, checkpoint_id=f"{folder}/checkpoint")
    state = {"x": distribute_tensor(torch.zeros_like(whole), mesh, [Shard(1)])}
    load(state, checkpoint_id=f"{folder}/checkpoint")
    assert state["x"].full_tensor().equal(whole)
