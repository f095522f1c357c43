"""The threads that complete futures, and so run their callbacks."""

import atexit
import contextlib
import os
import queue
import threading
from collections.abc import Callable

import torch

import rankwise


class _Callbacks:
    """Keeps these threads out of PyTorch once Python ends, which would crash the process."""

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)
        atexit.register(self._finish)

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._threads: set[int] = set()
        self._finished = False

    def belong_to_caller(self) -> bool:
        """Whether this thread is running some, or no other thread may any more."""
        return self._finished or threading.get_ident() in self._threads

    def run(self, complete: Callable[[], None]) -> None:
        with self._changed:
            if self._finished:
                return
            self._threads.add(threading.get_ident())
        try:
            complete()
        finally:
            with self._changed:
                self._threads.remove(threading.get_ident())
                self._changed.notify_all()

    def _finish(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._threads)
            self._finished = True


_callbacks = _Callbacks()
_Task = tuple[rankwise.Work, Callable[[], None], threading.Event]


def _start_thread(body: Callable[[], None]) -> None:
    # A daemon, so that a rank can exit while it waits.
    threading.Thread(target=body, name="rankwise-future", daemon=True).start()


def _await_end(call: rankwise.Work) -> None:
    with contextlib.suppress(rankwise.Error):  # The future asks again.
        call.wait()


def complete_alone(call: rankwise.Work, complete: Callable[[], None]) -> None:
    """For a call that ends in no order with others."""

    def body() -> None:
        _await_end(call)
        _callbacks.run(complete)

    _start_thread(body)


class Completer:
    """For the calls of one group. One thread at a time waits for the oldest, and leaves the next to
    another before it runs any callback, since that may wait for a later future."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        self._turn = threading.Lock()
        self._spare_threads = threading.Semaphore(0)
        self._started = False
        self.unfinished: set[threading.Event] = set()

    def submit(self, call: rankwise.Work, complete: Callable[[], None]) -> None:
        if _callbacks.belong_to_caller():
            return complete()  # So what follows from one callback comes before the next.
        finished = threading.Event()
        self.unfinished.add(finished)
        self._tasks.put((call, complete, finished))
        if not self._started:
            self._started = True
            _start_thread(self._serve)

    def _serve(self) -> None:
        while self._complete_next():
            self._spare_threads.release()
        self._tasks.put(None)

    def _complete_next(self) -> bool:
        with self._turn:
            if (task := self._tasks.get()) is None:
                return False
            call, complete, finished = task
            _await_end(call)
        if not self._spare_threads.acquire(blocking=False):
            with contextlib.suppress(RuntimeError):  # Python starts no thread as it ends.
                _start_thread(self._serve)
        try:
            _callbacks.run(complete)
        finally:
            self.unfinished.remove(finished)
            finished.set()
        return True

    def let_callbacks_go_first(self) -> None:
        """A DDP hook's callbacks may make calls. All ranks must make them before the next hook's."""
        if torch._C._current_graph_task_id() != -1:
            self._await_all()

    def _await_all(self) -> None:
        if not _callbacks.belong_to_caller():
            for finished in self.unfinished.copy():
                finished.wait()

    def close(self) -> None:
        self._await_all()
        self._tasks.put(None)
