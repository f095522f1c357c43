"""The sampler, on its own and in a DataLoader."""

import json

import numpy as np
import pytest

import rankwise
from rankwise import DistributedSampler


@pytest.fixture(scope="module")
def world():
    with rankwise.Job() as job:
        yield job.world


def test_an_epoch_holds_every_item_once(world):
    sampler = DistributedSampler(world, 10, 4, seed=1)
    first, second = list(sampler), list(sampler)
    assert [len(batch) for batch in first] == [4, 4, 2] and len(sampler) == 3
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == list(range(10))
    assert first != second and sampler.epoch == 2
    batch = sampler.next_batch()
    assert (batch.epoch, batch.step, batch.global_size, batch.offset) == (2, 0, 4, 0)
    sampler.set_epoch(2)
    assert len(list(sampler)) == 2
    sampler.set_epoch(0)
    assert list(sampler) == first
    assert list(DistributedSampler(world, 5, 2, shuffle=False, drop_last=True)) == [[0, 1], [2, 3]]


def test_bad_values_are_named(world):
    with pytest.raises(TypeError, match="items must be an integer, not list"):
        DistributedSampler(world, [1, 2], 1)
    sampler = DistributedSampler(world, 10, 4)
    with pytest.raises(ValueError, match="items = 11"):
        sampler.load_state_dict(sampler.state_dict() | {"items": 11})
    with pytest.raises(ValueError, match="an epoch is"):
        sampler.set_epoch(-1)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}]
)
def test_the_state_follows_the_loop_and_not_the_loader(world, options):
    from torch.utils.data import DataLoader

    model = DistributedSampler(world, 30, 4, seed=5)
    sampler = DistributedSampler(world, 30, 4, seed=5)
    loader = DataLoader(range(30), batch_sampler=sampler, **options)
    for stop in (2, None, 6, 0, None):
        for taken, batch in enumerate(loader):
            expected = model.next_batch()
            assert batch.tolist() == expected.indices.numpy().tolist()
            assert sampler.state_dict() == model.state_dict()
            assert sampler.last_batch.global_size == expected.global_size
            if taken == stop:
                break
    assert sampler.epoch == model.epoch == 3
    assert len(list(loader)) == 8 and sampler.epoch == 4


class ItemsWithABadOne:
    def __getitem__(self, index):
        if index == 4:
            raise OSError("unreadable")
        return index


@pytest.mark.parametrize("workers", [0, 2])
def test_a_batch_that_fails_to_load_counts_as_used(world, workers):
    from torch.utils.data import DataLoader

    sampler = DistributedSampler(world, 16, 4, shuffle=False)
    batches = iter(DataLoader(ItemsWithABadOne(), batch_sampler=sampler, num_workers=workers))
    next(batches)
    with pytest.raises(OSError, match="unreadable"):
        next(batches)
    assert [(int(batch[0]), sampler.last_batch.step) for batch in batches] == [(8, 2), (12, 3)]
    assert sampler.epoch == 1


def test_a_loader_that_would_batch_the_batches_is_refused(world):
    from torch.utils.data import DataLoader

    sampler = DistributedSampler(world, 30, 4, shuffle=False)
    with pytest.raises(ValueError, match="as batch_sampler"):
        list(DataLoader(np.arange(30), sampler=sampler, batch_size=4))
    assert next(iter(DataLoader(np.arange(30), sampler=sampler, batch_size=None))).shape == (4,)


def train_with_workers():
    from torch.utils.data import DataLoader

    with rankwise.Job() as job:
        with pytest.raises(ValueError, match="a batch of 1 leaves some of the 2 ranks no item"):
            next(iter(DataLoader(range(7), batch_sampler=DistributedSampler(job.world, 7, 6))))
        sampler = DistributedSampler(job.world, 40, 6)
        seen = np.zeros(40, int)
        for step, batch in enumerate(DataLoader(range(40), batch_sampler=sampler, num_workers=1)):
            own = np.bincount(batch, minlength=40)
            job.world.all_reduce(own)
            seen += own
            if step == 2:
                break
        if job.rank == 0:
            print(json.dumps([sampler.state_dict(), np.repeat(range(40), seen).tolist()]))


def test_two_ranks_stop_and_one_resumes(launch, world):
    state, seen = json.loads(launch(train_with_workers).stdout.splitlines()[-1])
    sampler = DistributedSampler(world, 40, 5)
    sampler.load_state_dict(state)
    assert len(seen) == 18 and sorted(sum(sampler, seen)) == list(range(40))
