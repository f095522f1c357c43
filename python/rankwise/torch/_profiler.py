"""Shows calls to torch.profiler, under the names that Gloo's and NCCL's have."""

import threading
from collections.abc import Sequence

from torch import Tensor

from rankwise.torch import _private


class ProfiledRange:
    """It lasts from a call until its end. PyTorch marks it as asynchronous, and so lets other ops
    overlap it, only if another thread ends it than began it."""

    def __init__(self, name: str, inputs: Sequence[Tensor]) -> None:
        self._handle = _private.begin_profiled_range(name, *inputs)
        self._first_thread = threading.get_ident()
        self._ending = threading.Lock()

    def end(self) -> None:
        """Only the first call counts. When any returns, the profiler has the range."""
        if self._handle is not None and threading.get_ident() == self._first_thread:
            other = threading.Thread(target=self.end)
            other.start()
            return other.join()
        with self._ending:
            if self._handle is not None:
                _private.end_profiled_range(self._handle)
                self._handle = None
