"""The sampler, as Python's loops and PyTorch's DataLoader take it."""

import json
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

from rankwise import _core, _errors


class DistributedSampler:
    """Deals the indices 0 to items - 1 to a group's ranks, in a new order each epoch.

    The order depends on the seed and the epoch, never on the number of ranks. Every member makes
    the sampler with the same values; without a seed, it takes the job's. Iterating gives this
    rank's share of each batch that is left of the epoch, as a list:

        DataLoader(dataset, batch_sampler=sampler)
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
        self._sampler = _core.Sampler(group, items, global_batch_size, shuffle, seed, drop_last)
        self._ranks, self._batch_size, self._drop_last = group.size, global_batch_size, drop_last
        self._last_batch: _core.SampleBatch | None = None
        self._loader: dict[str, Any] | None = None  # The variables of one that is reading ahead.
        self._used = 0  # Of the batches that it has handed on, those that _sampler has passed.

    @property
    def epoch(self) -> int:
        """That of the next batch."""
        return self._caught_up().epoch

    @property
    def steps_per_epoch(self) -> int:
        return self._sampler.steps_per_epoch

    @property
    def last_batch(self) -> _core.SampleBatch | None:
        """The batch that the loop is working on, even where a DataLoader has read ahead."""
        self._caught_up()
        return self._last_batch

    def __len__(self) -> int:
        return self.steps_per_epoch

    def __iter__(self) -> Iterator[list[int]]:
        self._forget_loader()
        return self._rest_of_epoch()

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of `epoch`, unless the next batch is in it. Epochs also turn unasked."""
        self._forget_loader()
        self._sampler.set_epoch(epoch)

    def next_batch(self, *, location: str | None = None) -> _core.SampleBatch:
        """The next batch, of this epoch or the next, by default on the context's target."""
        self._forget_loader()
        self._last_batch = self._sampler.next(location)
        return self._last_batch

    def state_dict(self) -> dict[str, Any]:
        """The same on every rank. It counts the batches that the loop has received as used."""
        return dict(json.loads(self._caught_up().state()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Every member passes the same state, which may be of another group and batch size."""
        self._forget_loader()
        self._sampler.restore(json.dumps(dict(state)))
        self._last_batch = None

    def _rest_of_epoch(self) -> Iterator[list[int]]:
        epoch, loader = self.epoch, _asking_loader()
        if getattr(loader.get("_collate_fn"), "__name__", "") == "default_collate":
            self._refuse_empty_shares()
        self._loader, self._used = loader if loader.get("_num_workers") else None, 0
        ahead = self._sampler.copy() if self._loader else None
        while (ahead or self._sampler).epoch == epoch:
            batch = ahead.next("cpu") if ahead else self.next_batch(location="cpu")
            yield batch.indices.numpy().tolist()

    def _caught_up(self) -> _core.Sampler:
        # Unlike _num_yielded, this counts a batch that a worker failed to load.
        while self._loader and self._used < self._loader["_rcvd_idx"]:
            self._last_batch = self._sampler.next("cpu")
            self._used += 1
        return self._sampler

    def _forget_loader(self) -> None:
        self._caught_up()
        self._loader = None

    def _refuse_empty_shares(self) -> None:
        """Now and on every rank, rather than with an IndexError on some as the epoch ends."""
        state = self.state_dict()
        rest = 0 if self._drop_last else (state["items"] - state["position"]) % self._batch_size
        if (smallest := rest or self._batch_size) < self._ranks:
            raise _errors.ValueError(
                f"rankwise: a batch of {smallest} leaves some of the {self._ranks} ranks no item, "
                "which the DataLoader cannot collate; choose another batch size, drop_last, or a "
                "collate_fn that takes an empty list"
            )


def _asking_loader() -> dict[str, Any]:
    """The variables of the DataLoader's iterator that is asking for a batch, if one is.

    With workers it takes batches long before the loop does, and never tells a sampler which were
    used. Its variables do, and holding them, unlike holding it, does not keep its workers running.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_qualname == "BatchSampler.__iter__":
            raise _errors.ValueError(
                "rankwise: the sampler makes whole batches, so give it to a DataLoader as "
                "batch_sampler, with no batch_size"
            )
        if frame.f_code.co_qualname == "_BaseDataLoaderIter._next_index":
            asker = frame.f_locals["self"]
            # Other packages' loaders, such as torchdata's, allow for reading ahead themselves.
            return vars(asker) if type(asker).__module__.startswith("torch.") else {}
        frame = frame.f_back
    return {}
