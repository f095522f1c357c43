"""The sampler, as Python's loops and PyTorch's DataLoader take it."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from rankwise import _core, _errors, _loaders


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
        self._pass: _Pass | None = None  # The latest, until the program moves the sampler itself.
        self._last_batch: _core.SampleBatch | None = None
        # A state that was saved in an epoch's last step is the start of the next. A program that
        # resumes from it may yet set the epoch in which it saved, and that one has nothing left.
        self._spent_epoch: int | None = None
        self._is_in_spent_epoch = False
        _loaders.wrap_those_loaded(_start_loader)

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

    def __len__(self) -> int:
        return self.steps_per_epoch

    def __iter__(self) -> Iterator[list[int]]:
        _loaders.wrap_those_loaded(_start_loader)
        self._leave_pass()
        self._pass = _Pass(self._start, self._is_in_spent_epoch, self._last_batch)
        return self._pass

    def set_epoch(self, epoch: int) -> None:
        """Has the next pass start `epoch`, unless a loaded state lies within or just after that."""
        self._leave_pass()
        self._is_in_spent_epoch = epoch == self._spent_epoch
        self._start.set_epoch(epoch + 1 if self._is_in_spent_epoch else epoch)

    def next_batch(self, *, location: str | None = None) -> _core.SampleBatch:
        """The next batch, of this epoch or the next, by default on the context's target."""
        if self._pass:
            self._pass.require_known_place("next_batch()")
            self._start, self._pass = self._pass.place.copy(), None
        self._spent_epoch, self._is_in_spent_epoch = None, False
        self._last_batch = self._start.next(location)
        return self._last_batch

    def state_dict(self) -> dict[str, Any]:
        """The same on every rank. It counts the batches that the loop has received as used."""
        if self._pass is None:
            return _state_of(self._start)
        return _state_of(self._pass.place_to_save())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Every member passes the same state, which may be of another group and batch size."""
        self._start.restore(json.dumps(dict(state)))
        self._pass, self._last_batch, self._is_in_spent_epoch = None, None, False
        at_boundary = _state_of(self._start)["position"] == 0 and self._start.epoch > 0
        self._spent_epoch = self._start.epoch - 1 if at_boundary else None

    def _leave_pass(self) -> None:
        if self._pass is None:
            return
        self._last_batch = self._pass.last_batch
        if self._pass.is_over:
            self._start, self._is_in_spent_epoch = self._pass.place.copy(), False
            if not self._pass.is_empty:
                self._spent_epoch = None
        self._pass = None

    def _refuse_empty_shares(self) -> None:
        """Now and on every rank, rather than with an IndexError on some as the epoch ends."""
        state = _state_of(self._pass.place if self._pass else self._start)
        rest = 0 if self._drop_last else (state["items"] - state["position"]) % self._batch_size
        if (smallest := rest or self._batch_size) < self._ranks:
            raise _errors.ValueError(
                f"rankwise: a batch of {smallest} leaves some of the {self._ranks} ranks no item, "
                "which the DataLoader cannot collate; choose another batch size, drop_last, or a "
                "collate_fn that takes an empty list"
            )


def _state_of(sampler: _core.Sampler) -> dict[str, Any]:
    return dict(json.loads(sampler.state()))


def _start_loader(loader: Any, start: Callable[[Any], Iterator[Any]]) -> Iterator[Any]:
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    if isinstance(getattr(sampler, "sampler", None), DistributedSampler) and loader.batch_size:
        raise _errors.ValueError(
            "rankwise: the sampler makes whole batches, so give it to a DataLoader as "
            "batch_sampler, with no batch_size"
        )
    batches = start(loader)
    if not isinstance(sampler, DistributedSampler) or sampler._pass is None:
        return batches
    sampler._pass.follow_loader(_loaders.why_uncountable(loader))
    if getattr(loader.collate_fn, "__name__", "") == "default_collate":
        sampler._refuse_empty_shares()
    return _loaders.CountedBatches(batches, sampler._pass)


class _Share(list[int]):
    """A batch's indices. Pickling them shows that a loader has sent them ahead, to a worker."""

    def __init__(self, batch: _core.SampleBatch, owner: "_Pass") -> None:
        super().__init__(batch.indices.numpy().tolist())
        self._owner = owner

    def __reduce__(self) -> tuple[Any, ...]:
        self._owner.has_sent_ahead = True
        return list, (list(self),)


class _Pass:
    """The iterator over one epoch. torchdata's loader saves it and loads it, as it takes batches."""

    def __init__(
        self, start: _core.Sampler, is_empty: bool, last_batch: _core.SampleBatch | None
    ) -> None:
        self.requests = self._batches_received = 0
        self.has_sent_ahead = False
        self._is_followed = False
        self._why_uncountable: str | None = None
        self._loader_is_asking = False
        self._begin(start, is_empty)
        self.last_batch = last_batch

    def _begin(self, start: _core.Sampler, is_empty: bool) -> None:
        self.is_empty = is_empty
        self._has_ended = False
        self._epoch = start.epoch - 1 if is_empty else start.epoch
        self._handed_out, self._received = start.copy(), start.copy()

    @property
    def place(self) -> _core.Sampler:
        """After the batches that the loop has. Unless a loader tells, those are all that it took."""
        return self._received if self._is_followed else self._handed_out

    @property
    def is_over(self) -> bool:
        """A loop may stop after the last batch without asking for more. A look at the first batch
        ends no pass, though, even if that is its only one."""
        batches_done = self._batches_received if self._is_followed else self.requests
        return self._has_ended or (self.place.epoch != self._epoch and batches_done > 1)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> list[int]:
        self.requests += 1
        if self._handed_out.epoch != self._epoch:
            self._has_ended |= not self._is_followed
            raise StopIteration
        batch = self._handed_out.next("cpu")
        if not self._is_followed:
            self.last_batch = batch
        return _Share(batch, self)

    def follow_loader(self, why_uncountable: str | None) -> None:
        """From now on the loader tells what the loop receives. So far that is nothing."""
        self._is_followed, self._why_uncountable = True, why_uncountable
        self._has_ended, self.last_batch = False, None

    def note_received(self) -> None:
        self.last_batch = self._received.next("cpu")
        self._batches_received += 1

    def note_end(self) -> None:
        self._received, self._has_ended = self._handed_out.copy(), True

    def require_known_place(self, what: str) -> None:
        reason = self._why_uncountable
        if self.has_sent_ahead and not self._is_followed:
            reason = "a loader that it does not know has read ahead"
        if reason and not (self._is_followed and self._has_ended):
            raise _errors.RuntimeError(
                f"rankwise: the sampler's {what} could be another batch's, because {reason}"
            )

    def place_to_save(self) -> _core.Sampler:
        """torchdata's loader asks the sampler right after this pass, as it takes each batch. It
        keeps the answer until the loop receives that batch, and so allows for reading ahead."""
        if self._loader_is_asking:
            self._loader_is_asking = False
            return self._handed_out
        self.require_known_place("state_dict()")
        return self.place

    def state_dict(self) -> dict[str, Any]:
        self._loader_is_asking = True
        is_empty = self._handed_out.epoch != self._epoch
        return {"place": _state_of(self._handed_out), "is_empty": is_empty}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._handed_out.restore(json.dumps(state["place"]))
        self._begin(self._handed_out, state["is_empty"])
