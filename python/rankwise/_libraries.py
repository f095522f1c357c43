"""Chooses the build of the library to load, and the CUDA runtime and NCCL for it.

A wheel holds two builds under one name. The one for the CPU is beside the extension, which finds it
by itself. The one for the GPU takes its place if it is loaded first.
"""

import ctypes
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from rankwise._build import GPU_LIBRARIES

GPU_FOLDER = Path(__file__).parent / "gpu"

# The folders that CUDA and NCCL came from, or None if the build for the GPU is not in use.
gpu_search_path: list[Path] | None = None


def load() -> None:
    global gpu_search_path
    folders = _share_with_pytorch()
    if not GPU_FOLDER.is_dir():
        return
    try:
        ctypes.CDLL(str(GPU_FOLDER / "librankwise.so"))
        gpu_search_path = folders
    except OSError as error:
        wants_cpu = os.environ.get("RANKWISE_DEVICE_TARGET", "").strip().lower() == "cpu"
        if os.path.exists("/dev/nvidiactl") and not wants_cpu:
            warnings.warn(
                f"rankwise cannot use this host's GPU ({error}). Install 'rankwise[cuda]', or a "
                f"PyTorch that has {' and '.join(GPU_LIBRARIES)}",
                stacklevel=2,
            )


def _share_with_pytorch() -> list[Path]:
    """A process holds one NCCL and one CUDA runtime: whichever is loaded first.

    So this loads the copies that PyTorch would, which may not work with the system's older ones.
    """
    folders = []
    for name in GPU_LIBRARIES:
        try:
            ctypes.CDLL(name, os.RTLD_NOLOAD)
        except OSError:
            if copy := next(_installed(name), None):
                ctypes.CDLL(str(copy))
                folders.append(copy.parent)
    return folders


def _installed(name: str) -> Iterator[Path]:
    for folder in sys.path:
        yield from Path(folder).glob(f"torch/lib/{name}")
        yield from Path(folder).glob(f"nvidia/*/lib/{name}")
    if Path(sys.prefix, "conda-meta").is_dir():
        yield from Path(sys.prefix).glob(f"lib/{name}")
