"""Tells a sampler which of its batches a DataLoader has given to the training loop.

A loader with workers takes batches long before the loop does, and never tells its sampler which of
them were used. So once a program makes a sampler, the loaders' public __iter__ is wrapped, and so is
torchdata's load_state_dict. A loader with any other sampler works exactly as before.
"""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any, Protocol, Self

_LOADERS = {"torch.utils.data": "DataLoader", "torchdata.stateful_dataloader": "StatefulDataLoader"}
_wrapped: set[type] = set()


class Follower(Protocol):
    """A sampler's pass, as far as a loader's iterator must inform it."""

    requests: int

    def note_received(self) -> None: ...
    def note_end(self) -> None: ...
    def note_dropped(self) -> None: ...


# A loader with persistent workers uses one iterator for pass after pass, also under a running loop.
_followers: weakref.WeakKeyDictionary[Any, Follower] = weakref.WeakKeyDictionary()

Method = Callable[..., Any]


def wrap_those_loaded(**wrappers: Method) -> None:
    """Each wrapper takes the place of the method of its name, and gets that method first."""
    for module, name in _LOADERS.items():
        loader_class = getattr(sys.modules.get(module), name, None)
        if loader_class is None or loader_class in _wrapped:
            continue
        _wrapped.add(loader_class)
        for method in wrappers.keys() & vars(loader_class).keys():
            setattr(loader_class, method, _through(wrappers[method], getattr(loader_class, method)))


def _through(wrapper: Method, own: Method) -> Method:
    @functools.wraps(own)
    def method(loader: Any, *arguments: Any, **named: Any) -> Any:
        return wrapper(own, loader, *arguments, **named)

    return method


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
        self._first_follower = _followers[batches] = follower

    @property
    def _follower(self) -> Follower:
        return _followers[self._batches]

    def __del__(self) -> None:
        self._first_follower.note_dropped()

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
