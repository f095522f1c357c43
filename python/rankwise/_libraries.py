"""A process holds one NCCL and one CUDA runtime: whichever is loaded first."""

import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from rankwise._build import GPU_LIBRARIES


def share_with_pytorch() -> None:
    """Loads the copies that PyTorch would load, which may not work with the system's older ones."""
    for name in GPU_LIBRARIES:
        try:
            ctypes.CDLL(name, os.RTLD_NOLOAD)
        except OSError:
            if copy := next(_installed(name), None):
                ctypes.CDLL(str(copy))


def _installed(name: str) -> Iterator[Path]:
    for folder in sys.path:
        yield from Path(folder).glob(f"torch/lib/{name}")
        yield from Path(folder).glob(f"nvidia/*/lib/{name}")
    if Path(sys.prefix, "conda-meta").is_dir():
        yield from Path(sys.prefix).glob(f"lib/{name}")
