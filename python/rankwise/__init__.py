"""Devices, groups and collectives for distributed training.

with rankwise.Job() as job:
    job.world.all_reduce(gradients, op="average")
"""

import concurrent
import contextlib
import os
import threading

from rankwise import _libraries

_libraries.load()

from rankwise import context, ops
from rankwise._core import (
    Call,
    Communicator,
    GpuOptions,
    Mesh,
    SampleBatch,
    Tensor,
    Work,
    __version__,
    skip_frames_in,
    synchronize,
)
from rankwise._errors import (
    Error,
    IOError as IOError,
    MismatchError,
    PeerError,
    RuntimeError as RuntimeError,
    TimeoutError as TimeoutError,
    TypeError as TypeError,
    ValueError as ValueError,
)
from rankwise._job import Job
from rankwise._sampler import DistributedSampler

# The errors that share a builtin's name are left out, so that `import *` does not hide those.
__all__ = [
    "Call",
    "Communicator",
    "DistributedSampler",
    "Error",
    "GpuOptions",
    "Job",
    "Mesh",
    "MismatchError",
    "PeerError",
    "SampleBatch",
    "Tensor",
    "Work",
    "__version__",
    "context",
    "ops",
    "skip_frames_in",
    "synchronize",
]

skip_frames_in(os.path.dirname(__file__))
skip_frames_in(os.path.dirname(concurrent.__file__))
skip_frames_in(contextlib.__file__)
skip_frames_in(threading.__file__)
