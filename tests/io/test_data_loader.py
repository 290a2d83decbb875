import sys
import tracemalloc

import numpy as np
import pytest

import graphc
from graphc import io, static


class Squares(io.Dataset):
    def __init__(self, sample=lambda i: (np.full(2, i, "float32"), i * i)):
        self.sample = sample

    def __len__(self):
        return 7

    def __getitem__(self, index):
        return self.sample(index)


class Shards(io.IterableDataset):
    first = 0

    def __iter__(self):
        worker = io.get_worker_info()
        return iter(range(self.first, 7, worker.num_workers if worker else 1))


def labels(loader):
    return [batch[1].tolist() for batch in loader]


@pytest.mark.parametrize("workers", [0, 3])
def test_batches_come_in_order(workers):
    loader = io.DataLoader(Squares(), batch_size=3, num_workers=workers)
    assert labels(loader) == labels(loader()) == [[0, 1, 4], [9, 16, 25], [36]] and len(loader) == 3
    loader = io.DataLoader(Squares(), batch_size=3, num_workers=workers, drop_last=True)
    assert len(labels(loader)) == len(loader) == 2


@pytest.mark.parametrize("workers", [0, 2])
def test_numpys_seed_fixes_the_shuffle(workers):
    np.random.seed(3)
    loader = io.DataLoader(Squares(), batch_size=7, shuffle=True, num_workers=workers)
    (first,), (second,) = labels(loader), labels(loader)
    expected = np.random.RandomState(3)
    expected.randint(sys.maxsize, size=bool(workers) * 1)  # As in Paddle, the workers' seed is drawn first.
    assert first == (expected.permutation(7) ** 2).tolist() != second


def test_fields_are_stacked_through_dicts_and_lists():
    dataset = Squares(lambda i: {"text": str(i), "pair": [graphc.full([3], i), i / 2]})
    batch = next(iter(io.DataLoader(dataset, batch_size=2)))
    assert batch["text"] == ["0", "1"] and batch["pair"][0].shape == [2, 3] and batch["pair"][1].tolist() == [0, 0.5]
    assert list(io.DataLoader(dataset, batch_size=4, collate_fn=len)) == [4, 3]
    assert [x.shape for x, _ in io.DataLoader(Squares(), batch_size=None)] == [[2]] * 7


def test_each_worker_runs_its_own_copy_of_a_stream():
    def shard(number):
        io.get_worker_info().dataset.first = number

    loader = io.DataLoader(Shards(), batch_size=2, num_workers=2, worker_init_fn=shard)
    assert [batch.tolist() for batch in list(loader)] == [[0, 2], [1, 3], [4, 6], [5]]
    assert [batch.tolist() for batch in io.DataLoader(Shards(), batch_size=4, drop_last=True)] == [[0, 1, 2, 3]]


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_feed_a_program(workers):
    dataset = io.Subset(io.TensorDataset([graphc.arange(6.0)]), [5, 0, 2])
    graphc.enable_static()
    x = static.data("x", [-1])
    loader = io.DataLoader(dataset, [x], static.cpu_places(), return_list=False, batch_size=2, num_workers=workers)
    total = x.sum()
    assert [static.Executor().run(feed=feed[0], fetch_list=[total])[0] for feed in loader] == [5, 2]


def test_tensor_datasets_and_splits():
    dataset = io.TensorDataset([graphc.arange(7.0), np.arange(7) * 2])
    assert labels(io.DataLoader(dataset, batch_sampler=[[6, 1], [0]])) == [[12, 2], [0]]
    parts = io.random_split(dataset, [0.5, 0.5])
    assert [len(part) for part in parts] == [4, 3] and sorted(parts[0].indices + parts[1].indices) == list(range(7))
    seeded = [io.random_split(range(50), [40, 10], graphc.Generator().manual_seed(n))[1].indices for n in (1, 1, 2)]
    assert seeded[0] == seeded[1] != seeded[2]


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: io.DataLoader(Squares(), batch_size=0), "batch_size"),
        (lambda: io.DataLoader(Squares(), num_workers=1.5), "num_workers must be an integer"),
        (lambda: io.DataLoader(Shards(), shuffle=True), "neither shuffle"),
        (lambda: list(io.DataLoader(Squares(np.zeros), batch_size=2)), "differ in shape"),
        (lambda: io.RandomSampler(Squares(), num_samples=8), "replacement=True"),
        (lambda: io.TensorDataset([np.ones(2), np.ones(3)]), r"\[2, 3\]"),
        (lambda: io.random_split(Squares(), [3, 3]), "7 samples"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stray_stop_iteration_does_not_end_the_epoch(workers):
    def stop(_):
        raise StopIteration

    for dataset, collate in ((Squares(stop), None), (Squares(), stop), (Shards(), stop)):
        with pytest.raises(RuntimeError, match="StopIteration"):
            list(io.DataLoader(dataset, collate_fn=collate, num_workers=workers))


def test_a_batch_of_tensors_costs_its_own_rows():
    dataset = io.TensorDataset([graphc.to_tensor(np.full((10_000, 100), 1.5)).astype("bfloat16")])
    batches = iter(io.DataLoader(dataset, batch_size=2))
    tracemalloc.start()
    (batch,) = next(batches)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    assert batch.dtype == graphc.bfloat16 and batch.tolist() == [[1.5] * 100] * 2
