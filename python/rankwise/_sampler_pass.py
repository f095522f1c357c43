"""One pass of a sampler over an epoch, which keeps the loop's place while a loader reads ahead."""

import json
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from rankwise import _core, _errors, _loaders

if TYPE_CHECKING:
    from rankwise._sampler import DistributedSampler


def state_of(sampler: _core.Sampler) -> dict[str, Any]:
    return dict(json.loads(sampler.state()))


class _Share(list[int]):
    """A batch's indices. A queue that sends them ahead, to a worker, pickles them on its own thread."""

    def __init__(self, batch: _core.SampleBatch, owner: "Pass") -> None:
        super().__init__(batch.indices.numpy().tolist())
        self._owner = owner
        self._thread = threading.get_ident()

    def __reduce__(self) -> tuple[Any, ...]:
        self._owner.has_sent_ahead |= threading.get_ident() != self._thread
        return list, (list(self),)


class Pass:
    """The iterator over one epoch. torchdata's loader saves it and loads it, as it takes batches.

    Like a generator, it begins only when it is first used.
    """

    def __init__(self, sampler: "DistributedSampler") -> None:
        self.requests = 0
        self.has_sent_ahead = False
        self.last_batch: _core.SampleBatch | None = None
        self._sampler = sampler
        self._batches_received = 0
        self._has_begun = self._has_ended = self._is_dropped = self._is_loaded = False
        self._is_followed = self._loader_is_asking = False
        self._has_workers = True  # Until a loader says otherwise.
        self._why_uncountable: str | None = None
        self._interrupted: Pass | None = None  # The sampler's pass when this one began.

    def _begin(self) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        sampler = self._sampler
        self._interrupted = sampler._pass
        if self._interrupted:
            self._interrupted._interrupted = None  # Or each pass would keep all earlier ones.
        sampler._leave_pass()
        sampler._pass, self._moves = self, sampler._moves
        self._start_at(sampler._start, sampler._is_in_spent_epoch)
        self.last_batch = sampler._last_batch

    def _start_at(self, start: _core.Sampler, is_empty: bool) -> None:
        self.is_empty = is_empty
        self.epoch = start.epoch - 1 if is_empty else start.epoch
        self._handed_out, self._received = start.copy(), start.copy()

    @property
    def place(self) -> _core.Sampler:
        """After the batches that the loop has. Unless a loader tells, those are all that it took."""
        return self._received if self._is_followed else self._handed_out

    @property
    def may_turn_epoch(self) -> bool:
        """False if the program has said where the next pass starts since this one began."""
        return self._moves == self._sampler._moves

    @property
    def is_over(self) -> bool:
        """A loop may stop after the last batch without asking for more. A look at the first batch
        ends no pass, though, even if that is its only one."""
        # torchdata reads ahead in a pass that it has loaded, even if it then starts another.
        if self._is_loaded and not self._is_followed:
            return False
        batches_done = self._batches_received if self._is_followed else self.requests
        return self._has_ended or (self.place.epoch != self.epoch and batches_done > 1)

    @property
    def has_turned_epoch(self) -> bool:
        return self.is_over and self.may_turn_epoch

    @property
    def _has_handed_out_all(self) -> bool:
        return self._handed_out.epoch != self.epoch

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> list[int]:
        self._begin()
        self.requests += 1
        if self._has_handed_out_all:
            self._has_ended |= not self._is_followed
            raise StopIteration
        batch = self._handed_out.next("cpu")
        if not self._is_followed:
            self._deliver(batch)
        return _Share(batch, self)

    def _deliver(self, batch: _core.SampleBatch) -> None:
        self.last_batch, self._sampler._pass = batch, self

    def follow_loader(self, loader: Any) -> None:
        """From now on the loader tells what the loop receives. So far that is nothing."""
        self._is_followed, self._why_uncountable = True, _loaders.why_uncountable(loader)
        self._has_workers = loader.num_workers > 0
        self._has_ended, self.last_batch = False, None

    def note_received(self) -> None:
        self._deliver(self._received.next("cpu"))
        self._batches_received += 1

    def note_end(self) -> None:
        self._received, self._has_ended = self._handed_out.copy(), True

    def note_dropped(self) -> None:
        """After a look at a batch from within a loop, the sampler speaks of that loop again."""
        self._is_dropped = True
        outer = self._interrupted
        was_a_look = self._batches_received <= 1 and not self._has_ended
        if was_a_look and outer and not outer._is_dropped and self._sampler._pass is self:
            self._sampler._pass = outer

    def require_known_place(self, what: str) -> None:
        reason = self._why_uncountable
        if self.has_sent_ahead and not self._is_followed:
            reason = "a loader that it does not know has read ahead"
        if reason and not (self._is_followed and self._has_ended):
            raise _errors.RuntimeError(
                f"rankwise: the sampler's {what} could be another batch's, because {reason}"
            )

    def place_to_save(self) -> _core.Sampler:
        if self._loader_is_asking:
            self._loader_is_asking = False
            return self._handed_out
        self.require_known_place("state_dict()")
        return self.place

    def state_dict(self) -> dict[str, Any]:
        # With workers, torchdata's loader calls this as it takes each batch, and then asks the
        # sampler. It keeps both answers until the loop receives that batch, and so allows for
        # reading ahead. That one question must be answered from here, and never be refused.
        self._begin()
        self._loader_is_asking = self._has_workers
        return {"place": state_of(self._handed_out), "is_empty": self._has_handed_out_all}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._begin()
        self._handed_out.restore(json.dumps(state["place"]))
        self._is_loaded = True
        goes_on_with_next_epoch = self._sampler._chosen_epoch == self._handed_out.epoch
        self._start_at(self._handed_out, state["is_empty"] and not goes_on_with_next_epoch)
