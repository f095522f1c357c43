"""A torch.distributed backend for CPU and CUDA tensors. Importing this module registers it.

import rankwise.torch
torch.distributed.init_process_group("rankwise", init_method="rankwise://")
"""

import os

import torch

import rankwise
from rankwise.torch import _group, _rendezvous
from rankwise.torch._job import BACKEND, device, job

__all__ = ["BACKEND", "device", "job"]

rankwise.skip_frames_in(os.path.dirname(torch.__file__))
torch.distributed.Backend.register_backend(
    BACKEND, _group.create, extended_api=True, devices=["cpu", "cuda"]
)
_rendezvous.register()
