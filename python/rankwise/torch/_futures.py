"""The order in which a group's futures complete, and so run their callbacks."""

import threading
from collections.abc import Callable

import rankwise
from rankwise.torch import _private


class _ThisThread(threading.local):
    is_completing = False


_this_thread = _ThisThread()


def complete_on_end(call: rankwise.Work, complete: Callable[[], None]) -> None:
    """Has one of Rankwise's threads complete a future."""

    def callback() -> None:
        _this_thread.is_completing = True
        try:
            complete()
        finally:
            _this_thread.is_completing = False

    call.on_end(callback)


class OrderedFutures:
    """Those of a group's collectives, whose callbacks may make collectives in turn."""

    def __init__(self) -> None:
        self.unfinished: set[threading.Event] = set()

    def complete_on_end(self, call: rankwise.Work, complete: Callable[[], None]) -> None:
        if _this_thread.is_completing:
            return complete()  # So what follows from one callback comes before the next.
        finished = threading.Event()

        def complete_and_tell() -> None:
            try:
                complete()
            finally:
                self.unfinished.discard(finished)
                finished.set()

        self.unfinished.add(finished)
        try:
            complete_on_end(call, complete_and_tell)
        except BaseException:
            self.unfinished.discard(finished)
            raise

    def let_callbacks_go_first(self) -> None:
        """A DDP hook's callbacks may make calls. All ranks must make them before the next hook's."""
        if _private.current_backward_pass() != -1:
            self.await_all()

    def await_all(self) -> None:
        if not _this_thread.is_completing and not rankwise._core.python_is_ending():
            for finished in self.unfinished.copy():
                finished.wait()
