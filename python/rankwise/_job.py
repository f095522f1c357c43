"""How a Python program's ways of ending become its job's."""

import contextlib
import ctypes
import os
import sys
import traceback
from datetime import timedelta
from types import TracebackType
from typing import Any, ClassVar, Protocol, Self

from rankwise import _core


class Store(Protocol):
    """Texts under keys that all ranks share. A Redis client and PyTorch's stores will do."""

    def set(self, key: str, value: str, /) -> object: ...

    def get(self, key: str, /) -> str | bytes | None:
        """The latest value, or None if there is none yet."""


class _WaitingStore:
    """One of PyTorch's, whose get() would wait for a key that is missing."""

    def __init__(self, store: Any) -> None:
        self._store = store
        self.set = store.set

    def get(self, key: str) -> bytes | None:
        return self._store.get(key) if self._store.check([key]) else None


def _share_taken_places() -> None:
    """The library has set this for subprocesses, which are often given a copy of os.environ."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    if taken := getenv(b"RW_PLACES_TAKEN"):
        os.environb[b"RW_PLACES_TAKEN"] = taken


class Job(_core.Job):
    """This process's membership of the job. Every rank makes one, and a process has one at a time.

    With no launcher it is a world of one. It lasts until its `with` block or the process ends.
    `rank`, `size` and `store` take the launcher's place. `timeout` bounds the wait for the other
    ranks to start, and the world's calls.
    With `host_only`, the world gets no NCCL communicator; other groups still get theirs.
    """

    _latest: ClassVar["Job | None"] = None

    def __init__(
        self,
        *,
        host_only: bool = False,
        gpu: _core.GpuOptions | None = None,
        timeout: float | timedelta | None = None,
        rank: int | None = None,
        size: int | None = None,
        store: Store | None = None,
    ) -> None:
        super().__init__(
            host_only=host_only,
            gpu=gpu,
            timeout=timeout,
            rank=rank,
            size=size,
            store=_WaitingStore(store) if hasattr(store, "check") else store,
        )
        _share_taken_places()
        self._process = os.getpid()
        self._reported: BaseException | None = None
        Job._latest = self
        if self.size > 1 and _core.get_context("end_process"):
            self._outer_hook = sys.excepthook
            sys.excepthook = self._on_uncaught

    @staticmethod
    def current() -> "Job | None":
        """The job that is open, if any."""
        return None if Job._latest is None or Job._latest.closed else Job._latest

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
            self.close()
        else:
            self._give_up(error)

    def __repr__(self) -> str:
        return f"<rankwise.Job, rank {self.rank} of {self.size}{', closed' if self.closed else ''}>"

    def _on_uncaught(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        prints_only = self._outer_hook is sys.__excepthook__
        if not prints_only:
            self._outer_hook(kind, error, trace)
        if not (sys.flags.inspect or hasattr(sys, "ps1")):  # At a prompt, the program goes on.
            self._give_up(error)
        if prints_only and error is not self._reported:
            self._outer_hook(kind, error, trace)

    def _give_up(self, error: BaseException) -> None:
        if self.closed or os.getpid() != self._process:
            return
        report = traceback.TracebackException.from_exception(error)
        if self.size > 1:
            # Now, because leaving waits for the other ranks to save.
            self._print(error, report)
        reason = f"{type(error).__name__}: {report}".partition("\n")[0].removesuffix(": ")[:500]
        if report.stack:
            place = report.stack[-1]
            reason += f", at {os.path.basename(place.filename)}:{place.lineno}"
        self.abandon(reason.encode(errors="backslashreplace").decode())

    def _print(self, error: BaseException, report: traceback.TracebackException) -> None:
        # Within __exit__, a traceback has not yet reached the callers of the `with` block.
        if error.__traceback__ and (caller := error.__traceback__.tb_frame.f_back):
            report.stack[:0] = traceback.extract_stack(caller)
        text = f"rankwise: rank {self.rank} leaves the job with an exception\n"
        text += "".join(report.format())
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):  # None, or closed.
                stream.flush()
        # Past sys.stderr, which PyTorch's hook swaps for a buffer, and in one piece.
        with contextlib.suppress(OSError):
            os.write(2, text.encode(errors="backslashreplace"))
            self._reported = error
