"""Storing records in a random order, and never passing another order off as the origin's."""

import os
import sys

import numpy as np
import pytest

import shardfmt
from tests.convert.inputs import contents, image_file, save
from tests.support import bits, cli, files, python, write_mixed


def table(count=3000):
    return save("t.csv", "n,y\n" + "".join(f"{n},c{n * 10 // count}\n" for n in range(count)))


def test_packed_data_in_class_order_gets_every_class_in_every_shard():
    old = shardfmt.pack(table(), "data/old", types={"y": "label"}, metadata={"a": 1})
    done = cli("pack", "data/old", "--shuffle", "--shard-size", "12000", "-o", "data/new")
    assert (done.returncode, done.stderr) == (0, "")
    new = shardfmt.open("data/new")
    assert sorted(new.column("n")) == list(range(3000))
    assert (new.column("y") == new.column("n") // 300).all()
    assert (new.classes("y"), new.metadata["a"]) == (old.classes("y"), 1)
    assert all(len(set(stretch)) == 10 for stretch in new.column("y").reshape(-1, 150))
    assert not [name for name in os.listdir("data/new") if name.startswith(".stage")]


@pytest.mark.parametrize("compress", [False, True])
def test_every_type_keeps_every_bit(compress):
    old = shardfmt.open(write_mixed("old", 50))
    new = shardfmt.pack(old, "new", shuffle=True, compress=compress)
    order = new.column("id")
    assert order.tolist() != sorted(order)
    assert bits(list(new)) == bits([old[number] for number in order])
    assert sorted(order) == list(range(50))


def test_the_order_depends_on_the_number_of_records_alone():
    shardfmt.pack(table(), "a", shuffle=True)
    shardfmt.pack("t.csv", "b", shuffle=True)
    assert files("a") == files("b")
    streamed = shardfmt.pack(({"n": n} for n in range(3000)), "c", shuffle=True, shard_size=999)
    assert streamed.column("n").tolist() == shardfmt.open("a").column("n").tolist()


def test_splits_transforms_and_types_that_widen_are_shuffled():
    for split in ("train", "test"):
        for number in range(12):
            save(f"d/{split}/{'ab'[number // 6]}/{number}.jpg", image_file(number))
    made = shardfmt.pack("d", "out", shuffle=True)
    for split in made.values():
        assert split.column("label").tolist() != sorted(split.column("label"))
        assert all(record["image"] == image_file(int(record["path"][2:-4])) for record in split)

    def halve_the_late(batch):
        return {"m": [n / 2 if n >= 2000 else n for n in batch["n"].tolist()]}

    widened = shardfmt.pack(table(), "wide", shuffle=True, transform=halve_the_late)
    assert sorted(widened.column("m")) == sorted([*range(2000), *np.arange(2000, 3000) / 2])


def test_an_append_shuffles_the_new_records_and_a_data_set_can_be_shuffled_in_place():
    shardfmt.pack({"n": np.arange(50)}, "out")
    numbers = shardfmt.pack({"n": np.arange(50, 100)}, "out", shuffle=True, append=True).column("n").tolist()
    assert numbers[:50] == list(range(50))
    assert numbers[50:] != sorted(numbers[50:]) == list(range(50, 100))
    numbers = shardfmt.pack("out", "out", shuffle=True, overwrite=True).column("n").tolist()
    assert sorted(numbers) == list(range(100))
    assert max(numbers[:50]) >= 50


def test_a_failure_leaves_nothing_and_parts_are_refused():
    with pytest.raises(shardfmt.SchemaError):
        shardfmt.pack(table(), "deep/out", shuffle=True, types={"n": "int8"})
    with pytest.raises(shardfmt.UsageError, match="Commit the parts, and pack that data set with shuffle=True"):
        shardfmt.pack("t.csv", "deep/out", shuffle=True, part="0/2")
    assert os.listdir() == ["t.csv"]


KILLED = """
import os, sys, shardfmt
from shardfmt.write.shard_file import ShardFile

finish, done = ShardFile.finish, []
def dying(shard):
    if len(done) == int(sys.argv[2]):
        os._exit(0)
    done.append(shard)
    return finish(shard)
ShardFile.finish = dying
shardfmt.pack(sys.argv[1], "out", shuffle=True, shard_size=20_000)
sys.exit("it was not killed")
"""


@pytest.mark.parametrize(("source", "shards"), [("t.csv", 3), ("t.csv", 12), ("packed", 12)])
def test_a_killed_shuffle_resumes_to_the_files_of_an_unbroken_one(source, shards, caplog):
    caplog.set_level("INFO")
    shardfmt.pack(table(), "packed")
    python(KILLED, source, shards)
    shardfmt.pack(source, "out", shuffle=True, shard_size=20_000, resume=True)
    assert caplog.text.count("resuming after") == 1 + (shards > 3)
    shardfmt.pack(source, "whole", shuffle=True, shard_size=20_000)
    assert files("out") == files("whole")
    assert sorted(os.listdir("out")) == sorted(os.listdir("whole"))


PEAK = """
import sys, numpy as np, shardfmt
records = ({"x": np.full(2**15, n, np.int32)} for n in range(int(sys.argv[1])))
shardfmt.pack(records, "out" + sys.argv[1], shuffle=True)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_memory_does_not_grow_with_the_input():
    small, large = (int(python(PEAK, count)) for count in (300, 1900))  # 200 MiB more.
    assert large - small < 40 * 1024


@pytest.fixture
def origin():
    rng = np.random.default_rng(0)
    ids = np.arange(2500)
    return shardfmt.pack({"id": ids, "y": rng.integers(0, 2, 2500), "name": [f"r{n}" for n in ids]}, "origin")


def by_label(batch):
    return np.argsort(batch["y"], kind="stable")


@pytest.mark.parametrize(
    "transform",
    [
        lambda batch: {"id": batch["id"][by_label(batch)], "f": batch["id"][by_label(batch)] * 0.5},
        lambda batch: {"y": np.sort(batch["y"])},
        lambda batch: {"key": batch["id"][::-1].astype(np.int32).tolist()},
        lambda batch: {"name": sorted(batch["name"], key=lambda name: -len(name))},
        lambda batch: batch["y"].sort() or {"y": batch["y"]},
        lambda batch: {"f": np.zeros(len(batch["id"]) + {0: -1, 1000: 1}.get(batch["id"][0], 0))},
    ],
    ids=["sorted", "labels alone", "renamed and cast", "text", "in place", "a row lost and one gained"],
)
@pytest.mark.parametrize("workers", [None, 1])
def test_a_transform_that_moves_rows_is_not_lined_up_with_its_origin(origin, transform, workers):
    made = shardfmt.pack(origin, "made", transform=transform, workers=workers)
    with pytest.raises(shardfmt.UsageError, match="order"):
        origin.with_columns(made)
    more = shardfmt.pack(made, "more", transform=lambda batch: {"one": np.ones(len(next(iter(batch.values()))))})
    assert len(made.with_columns(more)) == 2500


@pytest.mark.parametrize(
    "transform",
    [
        lambda batch: {"id": batch["id"], "partner": np.roll(batch["id"], 1)},
        lambda batch: {"predicted": np.roll(batch["y"], 1)},
        lambda batch: {"y": 1 - batch["y"]},
        lambda batch: {"rank": by_label(batch)},
    ],
    ids=["a partner", "predictions", "flipped labels", "ranks"],
)
def test_a_transform_that_keeps_its_rows_is_lined_up(origin, transform):
    made = shardfmt.pack(origin, "made", transform=transform)
    assert contents(made).items() <= contents(origin.with_columns(made)).items()


def test_parts_of_which_one_moved_its_rows_are_not_lined_up(origin):
    def late_reversed(batch):
        return {"id": batch["id"][::-1] if batch["id"][0] < 1250 else batch["id"]}

    receipts = [shardfmt.pack(origin, "made", part=(part, 2), transform=late_reversed) for part in range(2)]
    with pytest.raises(shardfmt.UsageError, match="order"):
        origin.with_columns(shardfmt.commit("made", receipts))


def test_records_packed_again_in_another_order_are_not_lined_up(origin):
    made = shardfmt.pack(origin, "made", transform=lambda batch: {"f": batch["id"] * 2})
    backwards = np.arange(2500)[::-1]
    others = [
        shardfmt.pack(made, "shuffled", shuffle=True),
        shardfmt.pack(origin, "shuffled origin", shuffle=True),
        shardfmt.pack(made.select(backwards), "backwards"),
        shardfmt.pack([origin[1000:], origin[:1000]], "swapped"),
        shardfmt.pack({"f": np.arange(2500) * 2}, "shuffled array", shuffle=True),
    ]
    for other in others:
        with pytest.raises(shardfmt.UsageError, match="order"):
            origin.with_columns(other)
    for records, columns in [(others[1], others[0]), (origin.select(backwards), others[2])]:
        both = records.with_columns(columns)
        assert (both.column("f") == both.column("id") * 2).all()


def by_merge(pieces, out):
    return shardfmt.merge(pieces, out)


def by_append(pieces, out):
    shardfmt.pack(pieces[0], out)
    return shardfmt.pack(pieces[1], out, append=True)


def by_parts(pieces, out):
    return shardfmt.commit(out, [shardfmt.pack(piece, out, job="j", part=k) for k, piece in enumerate(pieces)])


@pytest.mark.parametrize("join", [by_merge, by_append, by_parts, shardfmt.pack])
def test_columns_that_are_joined_from_pieces_are_lined_up_only_in_their_order(origin, join):
    for name, piece in {"a": origin[:1250], "b": origin[1250:]}.items():
        shardfmt.pack(piece, name, transform=lambda batch: {"f": batch["id"] * 2})
    assert origin.with_columns(join(["a", "b"], "same")).column("f").tolist() == list(range(0, 5000, 2))
    with pytest.raises(shardfmt.UsageError, match="order"):
        origin.with_columns(join(["b", "a"], "other"))
