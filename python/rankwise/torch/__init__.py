"""A torch.distributed backend for CPU and CUDA tensors. Importing this module registers it, and so
does PyTorch when a program names it:

torch.distributed.init_process_group("rankwise")
"""

import os

import torch

import rankwise
from _rankwise_autoload import BACKEND
from rankwise.torch import _registration, _rendezvous
from rankwise.torch._job import device, job

__all__ = ["BACKEND", "device", "job"]

rankwise.skip_frames_in(os.path.dirname(torch.__file__))
_registration.register()
_rendezvous.register()
