import io
import random

import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset, default_collate

import shardfmt
from adapters.torch import ShardDataset
from tests.support import flip, python, shard_paths, write_ids


def plain(value):
    if isinstance(value, torch.Tensor):
        return str(value.dtype), repr(value.tolist())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


FORMS = [{}, {"target": "kind"}, {"fields": "pixels"}, {"fields": "tokens", "target": "words"}, {"fields": "extra"}]


@pytest.mark.parametrize("options", FORMS)
def test_a_stock_loader_gets_whole_batches_without_making_samples(mixed, options, monkeypatch):
    dataset = ShardDataset(mixed, **options)
    slow = list(
        DataLoader(type("Slow", (ShardDataset,), {"__getitem__": lambda _, i: dataset[i]})(mixed, **options), 6)
    )
    monkeypatch.setattr(dataset, "_samples", None)
    fast = list(DataLoader(dataset, 6))
    assert plain(fast) == plain(slow) == plain(list(DataLoader(Subset(dataset, range(20)), 6)))
    assert type(fast[0]) is type(slow[0])


def test_ragged_and_text_fields_are_lists_even_when_their_sizes_agree(mixed):
    dataset = ShardDataset(mixed)
    for source in (dataset, ConcatDataset([dataset])):
        (batch,) = DataLoader(source, batch_sampler=[[2, 2]])
        assert plain(batch["tokens"]) == [("torch.int32", "[2, 3]")] * 2
        assert (batch["words"], batch["extra"]) == ([["w0", "w1"]] * 2, [{"i": 2, "odd": []}] * 2)


def edit_first_in_place(samples):
    samples[0]["id"] += 100


def replace_in_all(samples):
    for sample in samples:
        sample["id"] = sample["id"] * 2


@pytest.mark.parametrize(
    "edit",
    [
        edit_first_in_place,
        replace_in_all,
        lambda samples: samples[0].pop("x"),
        lambda samples: samples.reverse(),
        lambda samples: samples.sort(key=lambda sample: -sample["id"]),
        lambda samples: samples.pop(),
        lambda samples: samples.__delitem__(0),
        lambda samples: samples.extend(samples),
        lambda samples: samples.append(samples[-1]),
        lambda samples: random.Random(0).shuffle(samples),
    ],
)
def test_a_collate_fn_that_edits_samples_is_obeyed(ids, edit):
    def collate(samples):
        edit(samples)
        return default_collate(samples)

    dataset = ShardDataset(ids)
    assert plain(next(iter(DataLoader(dataset, 4, collate_fn=collate)))) == plain(
        collate([dataset[i] for i in range(4)])
    )


@pytest.mark.parametrize("collate", [list, torch.stack, torch.cat, torch.nn.utils.rnn.pad_sequence])
def test_any_other_collate_fn_gets_real_samples(ids, collate):
    dataset = ShardDataset(ids, fields="x")
    (batch,) = DataLoader(dataset, batch_sampler=[[3, 1]], collate_fn=collate)
    assert plain(batch) == plain(collate([dataset[3], dataset[1]]))


def test_a_wrapper_that_edits_samples_is_obeyed(ids):
    class Doubled(Subset):
        def __getitems__(self, indices):
            return [sample * 2 for sample in super().__getitems__(indices)]

    assert next(iter(DataLoader(Doubled(ShardDataset(ids, fields="id"), [1, 2]), 2))).tolist() == [2, 4]


def test_ragged_values_that_a_collate_fn_pads_are_stacked(mixed):
    def collate(samples):
        for sample in samples:
            sample["tokens"] = torch.nn.functional.pad(sample["tokens"], (0, 5 - len(sample["tokens"])))
        return default_collate(samples)

    assert next(iter(DataLoader(ShardDataset(mixed), 4, collate_fn=collate)))["tokens"].shape == (4, 5)


def test_a_subclass_getitem_is_obeyed(mixed):
    class Doubled(ShardDataset):
        def __getitem__(self, index):
            sample = super().__getitem__(index)
            return {**sample, "id": sample["id"] * 2}

    batch = next(iter(DataLoader(Doubled(mixed), 3)))
    assert (batch["id"].tolist(), batch["words"]) == ([0, 2, 4], [[], ["w0"], ["w0", "w1"]])


def test_tensors_are_writable_and_own_no_more_than_they_show(mixed):
    dataset = ShardDataset(mixed, fields=["id", "pixels", "tokens"])
    batch = next(iter(DataLoader(dataset, 4)))
    for tensor in [
        *dataset[3].values(),
        *dataset.__getitems__([3, 4])[0].values(),
        batch["pixels"],
        batch["tokens"][3],
    ]:
        assert tensor.untyped_storage().nbytes() == tensor.nbytes
        tensor += 1
    assert dataset[3]["pixels"].max() == 3


@pytest.mark.parametrize("options", [{}, {"target": "kind"}])
def test_saved_samples_load_with_a_default_torch_load(mixed, options):
    dataset = ShardDataset(mixed, **options)
    saved = [dataset[1], dataset.__getitems__([1, 3])[:], next(iter(DataLoader(ShardDataset(mixed, fields=["id"]), 2)))]
    torch.save(saved, buffer := io.BytesIO())
    buffer.seek(0)
    assert plain(torch.load(buffer)) == plain(saved)


WORKERS = """
import sys, warnings
warnings.simplefilter("error")
from torch.utils.data import DataLoader
from adapters.torch import ShardDataset
dataset = ShardDataset(sys.argv[1])
dataset[0]
workers = {"num_workers": 2, "multiprocessing_context": sys.argv[2], "persistent_workers": True}
loader = DataLoader(dataset, 3, shuffle=True, **workers)
for epoch in range(2):
    rows = [row for b in loader for row in zip(b["id"].tolist(), b["tokens"], b["text"])]
    assert all(len(tokens) == i % 5 and text.split()[1][:-1] == str(i) for i, tokens, text in rows)
    print(sorted(i for i, *_ in rows))
"""


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_workers_deliver_every_record_with_no_warning(mixed, start, monkeypatch):
    monkeypatch.setenv("PYTHONWARNINGS", "error::UserWarning")
    assert python(WORKERS, mixed, start).splitlines() == [str(list(range(20)))] * 2


def test_damage_found_in_a_worker_reaches_the_trainer_as_our_error(out):
    flip(shard_paths(write_ids(out, 10))[0], 70)
    with pytest.raises(shardfmt.CorruptError, match="record 0: checksum"):
        list(DataLoader(ShardDataset(out), 4, num_workers=1, multiprocessing_context="spawn"))
