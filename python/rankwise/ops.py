"""Ops that give the same bits on the CPU and on the GPU."""

from rankwise._core import randperm, range, reverse_v2

__all__ = ["randperm", "range", "reverse_v2"]
