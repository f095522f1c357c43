"""The sampler, as Python's loops and PyTorch's DataLoader take it."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from rankwise import _core, _errors, _loaders
from rankwise._sampler_pass import Pass, state_of


class DistributedSampler:
    """Deals the indices 0 to items - 1 to a group's ranks, in a new order each epoch.

    The order depends on the seed and the epoch, never on the number of ranks. Every member makes
    the sampler with the same values; without a seed, it takes the job's. A pass gives this rank's
    share of each batch of the epoch, as a list:

        DataLoader(dataset, batch_sampler=sampler)

    It starts at the epoch's start, or where a loaded state says. One that runs to its end turns the
    epoch.
    """

    def __init__(
        self,
        group: _core.Communicator,
        items: int,
        global_batch_size: int,
        *,
        shuffle: bool = True,
        seed: int | None = None,
        drop_last: bool = False,
    ) -> None:
        # Where the next pass starts, unless the latest one is over.
        self._start = _core.Sampler(group, items, global_batch_size, shuffle, seed, drop_last)
        self._ranks, self._batch_size, self._drop_last = group.size, global_batch_size, drop_last
        # The pass that has last begun or delivered a batch, until the program moves the sampler.
        self._pass: Pass | None = None
        self._newest_pass: Pass | None = None  # The last that was made, which may not have begun.
        self._moves = 0  # How often the program has said where the next pass starts.
        self._last_batch: _core.SampleBatch | None = None
        # A state that was saved in an epoch's last step is the start of the next. A program that
        # resumes from it may yet set the epoch in which it saved, and that one has nothing left.
        self._spent_epoch: int | None = None
        self._is_in_spent_epoch = False
        self._chosen_epoch: int | None = None  # That of the last set_epoch().
        _wrap_loaders()

    @property
    def epoch(self) -> int:
        """That of the next batch."""
        return (self._pass.place if self._pass else self._start).epoch

    @property
    def steps_per_epoch(self) -> int:
        return self._start.steps_per_epoch

    @property
    def last_batch(self) -> _core.SampleBatch | None:
        """The batch that the loop is working on, even where a DataLoader has read ahead."""
        if self._pass is None:
            return self._last_batch
        self._pass.require_known_place("last_batch")
        return self._pass.last_batch

    def __reduce__(self) -> NoReturn:
        raise _errors.TypeError("rankwise: a sampler belongs to its job; save its state_dict()")

    def __len__(self) -> int:
        return self.steps_per_epoch

    def __iter__(self) -> Iterator[list[int]]:
        _wrap_loaders()
        self._newest_pass = Pass(self)
        return self._newest_pass

    def set_epoch(self, epoch: int) -> None:
        """Has the next pass start `epoch`, unless a loaded state lies within or just after that."""
        self._chosen_epoch = epoch
        current = self._pass
        if current and current.epoch == epoch and current.may_turn_epoch and not current.is_over:
            return  # A loop is in the middle of that epoch, and keeps its place.
        self._leave_pass()
        self._moves += 1
        self._is_in_spent_epoch = epoch == self._spent_epoch
        self._start.set_epoch(epoch + 1 if self._is_in_spent_epoch else epoch)

    def next_batch(self, *, location: str | None = None) -> _core.SampleBatch:
        """The next batch, of this epoch or the next, by default on the context's target."""
        if self._pass:
            self._pass.require_known_place("next_batch()")
            self._start, self._pass = self._pass.place.copy(), None
        self._moves += 1
        self._spent_epoch, self._is_in_spent_epoch = None, False
        self._last_batch = self._start.next(location)
        return self._last_batch

    def state_dict(self) -> dict[str, Any]:
        """The same on every rank. It counts the batches that the loop has received as used."""
        if self._pass is None:
            return state_of(self._start)
        return state_of(self._pass.place_to_save())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Every member passes the same state, which may be of another group and batch size."""
        self._start.restore(json.dumps(dict(state)))
        self._pass, self._last_batch, self._is_in_spent_epoch = None, None, False
        self._moves += 1
        at_boundary = state_of(self._start)["position"] == 0 and self._start.epoch > 0
        self._spent_epoch = self._start.epoch - 1 if at_boundary else None

    def _leave_pass(self) -> None:
        if self._pass is None:
            return
        self._last_batch = self._pass.last_batch
        if self._pass.has_turned_epoch:
            self._start, self._is_in_spent_epoch = self._pass.place.copy(), False
            if not self._pass.is_empty:
                self._spent_epoch = None
        self._pass = None

    def _refuse_empty_shares(self) -> None:
        """Now and on every rank, rather than with an IndexError on some as the epoch ends."""
        state = state_of(self._pass.place if self._pass and self._pass.is_over else self._start)
        rest = 0 if self._drop_last else (state["items"] - state["position"]) % self._batch_size
        if (smallest := rest or self._batch_size) < self._ranks:
            raise _errors.ValueError(
                f"rankwise: a batch of {smallest} leaves some of the {self._ranks} ranks no item, "
                "which the DataLoader cannot collate; choose another batch size, drop_last, or a "
                "collate_fn that takes an empty list"
            )


def _wrap_loaders() -> None:
    _loaders.wrap_those_loaded(__iter__=_start_loader, load_state_dict=_load_loader)


def _sampler_of(loader: Any) -> Any:
    return loader.sampler if loader.batch_sampler is None else loader.batch_sampler


def _load_loader(load: Callable[[Any, Any], None], loader: Any, state_dict: Any) -> None:
    """torchdata applies a state only as the next pass starts, but programs ask for the epoch first."""
    load(loader, state_dict)
    sampler, parts = _sampler_of(loader), [state_dict]
    while isinstance(sampler, DistributedSampler) and parts:
        part = parts.pop()
        if part.keys() == {"place", "is_empty"}:  # A pass's own state.
            return sampler.load_state_dict(part["place"])
        parts += [value for value in part.values() if isinstance(value, Mapping)]


def _refuse_wrapped_sampler(loader: Any) -> None:
    """Accelerate's sampler and PyTorch's BatchSampler each hold the one that the program gave."""
    outer = _sampler_of(loader)
    shared_out = getattr(outer, "batch_sampler", None)
    if (
        isinstance(shared_out, DistributedSampler)
        and min(shared_out._ranks, getattr(outer, "num_processes", 1)) > 1
    ):
        raise _errors.ValueError(
            "rankwise: the sampler gives each rank its share already, and Accelerate would share "
            "that out again; leave this loader out of prepare()"
        )
    if isinstance(getattr(outer, "sampler", None), DistributedSampler) and loader.batch_size:
        raise _errors.ValueError(
            "rankwise: the sampler makes whole batches, so give it to a DataLoader as "
            "batch_sampler, with no batch_size"
        )


def _start_loader(start: Callable[[Any], Iterator[Any]], loader: Any) -> Iterator[Any]:
    _refuse_wrapped_sampler(loader)
    sampler, batches = _sampler_of(loader), start(loader)
    if not isinstance(sampler, DistributedSampler) or sampler._newest_pass is None:
        return batches
    sampler._newest_pass.follow_loader(loader)
    if getattr(loader.collate_fn, "__name__", "") == "default_collate":
        sampler._refuse_empty_shares()
    return _loaders.CountedBatches(batches, sampler._newest_pass)
