"""What the frameworks' scripts share. None of them imports Rankwise."""

import os

import torch
import torch.distributed as dist
from torch import nn


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(13, 301), nn.Tanh(), nn.Linear(301, 5))


def dataset():
    inputs = torch.randn(64, 13, generator=torch.Generator().manual_seed(1))
    return torch.utils.data.TensorDataset(inputs, inputs[:, :5].argmax(1))


def flattened(parameters):
    return torch.cat([parameter.detach().flatten() for parameter in parameters])


def report(name, before, after):
    """Saves how far the weights have moved, under the name of the backend that has carried them."""
    backend = dist.get_backend_impl(device=torch.device("cpu")).name()
    assert dist.get_world_size() == 2
    torch.save(
        after - before, os.path.join(os.environ["RESULTS"], f"{name}-{backend}-{dist.get_rank()}")
    )
