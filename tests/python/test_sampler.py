"""The sampler, on its own and in a DataLoader."""

import copy
import itertools
import json
import multiprocessing

import numpy as np
import pytest

import rankwise
from rankwise import DistributedSampler

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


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


def loader_of(kind, sampler, items=30, **options):
    from torch.utils.data import DataLoader
    from torchdata.stateful_dataloader import StatefulDataLoader

    made = StatefulDataLoader if kind == "stateful" else DataLoader
    return made(range(items), batch_sampler=sampler, **options)


def every_loader(test):
    workers = [{}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}]
    test = pytest.mark.parametrize("options", workers, ids=["none", "two", "persistent"])(test)
    return pytest.mark.parametrize("kind", ["plain", "stateful"])(test)


def epochs_of(world, count, items=30):
    sampler = DistributedSampler(world, items, 4, seed=5)
    return [list(sampler) for _ in range(count)]


@every_loader
def test_the_state_follows_the_loop_and_not_the_loader(world, kind, options):
    model = DistributedSampler(world, 30, 4, seed=5)
    sampler = DistributedSampler(world, 30, 4, seed=5)
    loader = loader_of(kind, sampler, **options)
    for _ in range(2):
        for batch in loader:
            expected = model.next_batch()
            assert batch.tolist() == expected.indices.numpy().tolist()
            assert sampler.state_dict() == model.state_dict()
            assert sampler.last_batch.global_size == expected.global_size
    list(itertools.islice(loader, len(loader)))  # It never asks for a batch after the last.
    assert len(list(loader)) == 8 and sampler.epoch == 4


@every_loader
@pytest.mark.parametrize("items", [3, 9, 30])
def test_a_look_at_a_batch_loses_none(world, kind, options, items):
    sampler = DistributedSampler(world, items, 4, seed=5)
    loader = loader_of(kind, sampler, items, **options)
    for expected in epochs_of(world, 2, items):
        assert next(iter(loader)).tolist() == expected[0]
        assert [batch.tolist() for batch in loader] == expected


@every_loader
def test_each_step_is_trained_once_wherever_the_checkpoint_falls(world, kind, options):
    def start():
        sampler = DistributedSampler(world, 10, 4, seed=5)
        loader = loader_of(kind, sampler, 10, **options)
        return sampler, loader, loader if kind == "stateful" else sampler

    sampler, loader, holder = start()
    checkpoints, trained = [], []
    for epoch in range(2):
        sampler.set_epoch(epoch)
        for batch in loader:
            trained.append(batch.tolist())
            checkpoints.append((epoch, holder.state_dict(), list(trained)))
        checkpoints.append((epoch + 1, holder.state_dict(), list(trained)))

    for (saved_epoch, state, earlier), asks_sampler in itertools.product(
        checkpoints, [False, True]
    ):
        sampler, loader, holder = start()
        holder.load_state_dict(state)
        trained = list(earlier)
        for epoch in range(sampler.epoch if asks_sampler else saved_epoch, 3):
            sampler.set_epoch(epoch)
            trained += [batch.tolist() for batch in loader]
        assert trained == [batch for epoch in epochs_of(world, 3, 10) for batch in epoch]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("meddle", ["look", "set_epoch"])
def test_a_running_loop_keeps_its_place(world, workers, meddle):
    model = DistributedSampler(world, 10, 4, seed=5)
    sampler = DistributedSampler(world, 10, 4, seed=5)
    loader = loader_of("plain", sampler, 10, num_workers=workers)
    for _ in range(2):
        batches = iter(loader)
        sampler.set_epoch(model.epoch)
        for batch in batches:
            expected = model.next_batch()
            next(iter(loader)) if meddle == "look" else sampler.set_epoch(sampler.epoch)
            assert batch.tolist() == expected.indices.numpy().tolist()
            assert sampler.last_batch.global_size == expected.global_size
            assert sampler.state_dict() == model.state_dict()
    assert sampler.epoch == 2


def test_a_pass_begins_at_its_first_batch(world):
    sampler = DistributedSampler(world, 30, 4, seed=5)
    batches = iter(loader_of("plain", sampler))
    sampler.load_state_dict(sampler.state_dict() | {"position": 8})
    assert [batch.tolist() for batch in batches] == epochs_of(world, 1)[0][2:]


def test_a_loaded_state_says_where_a_pass_starts_until_one_ends(world):
    sampler = DistributedSampler(world, 30, 4, seed=5)
    first, second = epochs_of(world, 2)
    sampler.load_state_dict(sampler.state_dict() | {"position": 8})
    assert next(iter(sampler)) == first[2]
    assert list(sampler) == first[2:] and list(sampler) == second


@pytest.mark.parametrize(
    ("kind", "options", "reason"),
    [
        ("plain", {"in_order": False}, "in_order=False"),
        ("stateful", {"in_order": False}, "in_order=False"),
        ("stateful", {"snapshot_every_n_steps": 3}, "snapshot_every_n_steps"),
    ],
)
def test_a_place_that_cannot_be_known_is_refused(world, kind, options, reason):
    sampler = DistributedSampler(world, 30, 4)
    seen = []
    for batch in loader_of(kind, sampler, num_workers=2, **options):
        seen += batch.tolist()
        for ask in (lambda: sampler.last_batch, sampler.state_dict):
            with pytest.raises(RuntimeError, match=f"could be another batch's.*{reason}"):
                ask()
    assert sorted(seen) == list(range(30)) and sampler.state_dict()["epoch"] == 1


def test_an_unknown_loader_that_sends_batches_ahead_is_noticed(world):
    sampler = DistributedSampler(world, 30, 4, shuffle=False)
    share = next(iter(sampler))
    assert copy.deepcopy(share) == [0, 1, 2, 3] and sampler.last_batch.step == 0
    queue = multiprocessing.Queue()
    queue.put(share)
    assert queue.get() == [0, 1, 2, 3]
    with pytest.raises(RuntimeError, match="has read ahead"):
        sampler.state_dict()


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
    from accelerate.data_loader import prepare_data_loader
    from torch.utils.data import DataLoader

    with rankwise.Job() as job:
        with pytest.raises(ValueError, match="a batch of 1 leaves some of the 2 ranks no item"):
            next(iter(DataLoader(range(7), batch_sampler=DistributedSampler(job.world, 7, 6))))
        sampler = DistributedSampler(job.world, 40, 6)
        loader = DataLoader(range(40), batch_sampler=sampler)
        with pytest.raises(ValueError, match="leave this loader out of prepare"):
            list(prepare_data_loader(loader, num_processes=2, process_index=job.rank))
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
