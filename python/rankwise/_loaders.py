"""Tells a sampler which of its batches a DataLoader has given to the training loop.

A loader with workers takes batches long before the loop does, and never tells its sampler which of
them were used. So the loaders' public __iter__ is wrapped, once a program makes a sampler. A loader
with any other sampler works exactly as before.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, Protocol, Self

_LOADERS = {"torch.utils.data": "DataLoader", "torchdata.stateful_dataloader": "StatefulDataLoader"}
_wrapped: set[type] = set()


class Follower(Protocol):
    """A sampler's pass, as far as a loader's iterator must inform it."""

    requests: int

    def note_received(self) -> None: ...
    def note_end(self) -> None: ...


# Given a loader and the function that starts it, returns the iterator for the loop.
Start = Callable[[Any, Callable[[Any], Iterator[Any]]], Iterator[Any]]


def wrap_those_loaded(start: Start) -> None:
    for module, name in _LOADERS.items():
        loader_class = getattr(sys.modules.get(module), name, None)
        if loader_class is not None and loader_class not in _wrapped:
            _wrapped.add(loader_class)
            loader_class.__iter__ = _through(start, loader_class.__iter__)


def _through(start: Start, own: Callable[[Any], Iterator[Any]]) -> Callable[[Any], Iterator[Any]]:
    @functools.wraps(own)
    def __iter__(loader: Any) -> Iterator[Any]:
        return start(loader, own)

    return __iter__


def why_uncountable(loader: Any) -> str | None:
    """Why the loop's nth batch may not be the sampler's nth, if so."""
    if loader.num_workers > 0 and not loader.in_order:
        return "its loader has in_order=False"
    if loader.num_workers > 0 and getattr(loader, "snapshot_every_n_steps", 1) != 1:
        return "its loader skips batches when it resumes, as snapshot_every_n_steps is not 1"
    return None


class CountedBatches:
    """A loader's iterator, which informs the sampler's pass."""

    def __init__(self, batches: Any, follower: Follower) -> None:
        self._batches = batches
        self._follower = follower

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._batches)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batches, name)

    def __next__(self) -> Any:
        requests = self._follower.requests
        try:
            batch = next(self._batches)
        except StopIteration:
            self._follower.note_end()
            raise
        except Exception:
            # A loader asks for one more batch for each that it is done with. So this batch has
            # failed to load, and is gone. After a timeout, it is still to come.
            if self._follower.requests != requests:
                self._follower.note_received()
            raise
        self._follower.note_received()
        return batch
