import numpy as np
import pytest

import shardfmt
from shardfmt import Loader
from tests.load.images import pixels_of, png, write_images
from tests.support import bits, flip, shard_paths, write, write_ids


def first(path, batch_size=4, **options):
    return next(iter(Loader(path, batch_size=batch_size, **options)))


def test_cast_changes_a_dtype_but_never_a_whole_number(mixed):
    batch = first(mixed, cast={"tokens": "int64", "pixels": np.float32, "score": "float16", "when": "int64"})
    assert [batch["tokens"][0].dtype, batch["pixels"].dtype, batch["score"].dtype] == ["int64", "float32", "float16"]
    assert batch["when"].tolist() == [0, 1000, 2000, 3000]
    for cast, says in (({"boxes": "bool"}, "turn 2.0 into True"), ({"when": "int8"}, "into -24")):
        with pytest.raises(shardfmt.UsageError, match=says):
            first(mixed, cast=cast)


def test_fill_takes_the_place_of_the_present_array(mixed):
    batch = first(mixed, fields=["score", "blob"], fill={"score": -1, "blob": b"?"})
    assert bits(batch) == bits({"score": np.array([-1, 0.25, 0.5, -1], "f4"), "blob": [b"?", b"\1\0", b"?", b"\3\0"]})
    assert first(mixed, fields="id", target="score", fill=7)[1].tolist() == [7, 0.25, 0.5, 7]


def test_pad_makes_a_dense_array_and_its_lengths(mixed):
    features, target = first(mixed, 3, fields=["tokens"], target=["boxes"], pad={"tokens": -1, "boxes": (0, 5)})
    assert features["tokens"].tolist() == [[-1, -1], [1, -1], [2, 3]]
    assert features["tokens__length"].tolist() == target["boxes__length"].tolist() == [0, 1, 2]
    assert (target["boxes"].shape, target["boxes"][2].sum()) == ((3, 5, 4), 16)
    with pytest.raises(shardfmt.UsageError, match="length 3, more than the fixed 2"):
        first(mixed, pad={"tokens": (0, 2)})


def test_images_come_as_a_list_a_stack_or_their_files(out):
    write_images(out)
    assert bits(first(out)["image"]) == bits([pixels_of(i) for i in range(4)])
    assert bits(first(out, image_size=(10, 16))["image"][[0, 2]]) == bits(np.stack([pixels_of(0), pixels_of(2)[1:11]]))
    assert first(out, image_size=5, channels=1)["image"].shape == (4, 5, 5, 1)
    assert first(out, decode=False)["image"] == [png(i) for i in range(4)]
    assert first(out, pad={"image": 0})["image__length"].tolist() == [[10, 16], [11, 16], [12, 16], [10, 16]]


def test_a_missing_image_is_blank(out):
    write(out, {"image": "image?"}, [{"image": png(0)}, {}])
    batch = first(out, image_size=4, cast={"image": "float32"})
    assert (batch["image__present"].tolist(), np.isnan(batch["image"][1]).all()) == ([True, False], True)
    assert first(out, image_size=4, fill=255)["image"][1].min() == 255
    assert first(out)["image"][1].shape == (0, 0, 3)


def test_randomness_follows_the_record_whatever_the_threads_and_batches(out):
    def by_id(**options):
        noisy = {"image_size": 6, "resize": "random_crop", "transform": lambda r, rng: r | {"noise": rng.random()}}
        batches = Loader(out, **{"batch_size": 4, "threads": 0} | noisy | options)
        return {i: (image.tobytes(), noise) for b in batches for image, i, noise in zip(*b.values(), strict=True)}

    write_images(out)
    assert by_id() == by_id(threads=3, batch_size=5, shuffle=True) == by_id(threads=1, prefetch=0)
    for other in (by_id(seed=1), by_id(epoch=1)):
        assert all(
            sum(a[part] != b[part] for a, b in zip(other.values(), by_id().values(), strict=True)) > 10
            for part in (0, 1)
        )


def test_what_a_transform_makes_is_stacked_and_what_it_leaves_keeps_its_form(mixed):
    def transform(record, _):
        return record | {"tokens": np.resize(record["tokens"], 2), "chars": np.arange(len(record["text"])), "n": 1}

    batch = first(shardfmt.open(mixed).select([2, 2]), transform=transform, pad={"chars": 0})
    assert (batch["tokens"].shape, batch["chars"].shape, batch["n"].tolist()) == ((2, 2), (2, 5), [1, 1])
    assert all(type(batch[name]) is list for name in ("boxes", "text", "words", "extra"))


@pytest.mark.parametrize("threads", [0, 2])
def test_a_damaged_record_is_replaced_alike_every_time_counted_and_warned_of(out, threads):
    flip(shard_paths(write_images(out, broken=[5]))[0], 30)

    def run(**options):
        loader = Loader(out, batch_size=4, image_size=4, on_corrupt="replace", **options)
        with pytest.warns(UserWarning, match="stands in for a damaged one.*record [05]"):
            found = [i for batch in loader for i in batch["id"].tolist()]
        assert loader.stats()["replaced"] == 2
        return found

    found = run(threads=threads)
    assert [i for i in range(12) if found[i] != i] == [0, 5]
    assert not {0, 5} & set(found)
    assert found == run(threads=1)


@pytest.mark.filterwarnings("ignore:Another record")
def test_replacing_is_capped(out):
    with pytest.raises(shardfmt.CorruptError, match="More than 16 records are damaged"):
        list(Loader(write_images(out, 40, broken=range(20)), batch_size=4, on_corrupt="replace"))


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"cast": {"text": "int8"}}, "cannot be cast"),
        ({"cast": {"id": "huge"}}, "cannot be cast"),
        ({"fill": {"score": "x"}}, "not a value"),
        ({"fill": 0}, 'not a value for field "blob"'),
        ({"pad": {"id": 0}}, r"with a \* axis"),
        ({"pad": {"tokens": 0.5}}, "not a value"),
        ({"pad": ["tokens"]}, "pad must be"),
        ({"image_size": 8}, "for image fields"),
        ({"resize": "pad"}, "image_size must be given"),
        ({"rank": 2, "world_size": 2}, "rank is a whole number from 0 to 1"),
        ({"on_corrupt": "skip"}, "on_corrupt must be"),
        ({"transform": {}}, "transform must be"),
    ],
)
def test_a_bad_option_is_refused_at_once(mixed, options, says):
    with pytest.raises(shardfmt.UsageError, match=says):
        Loader(mixed, batch_size=2, **options)


def test_stats_account_for_every_stage(out):
    loader = Loader(write_images(out), batch_size=5, transform=lambda record, _: record)
    list(loader)
    stats = loader.stats()
    assert (stats["batches"], stats["records"]) == (3, 12)
    assert 0 < stats["wait_share"] < 1
    assert all(
        stats[f"{stage}_seconds"] > 0 for stage in ("waiting", "reading", "checking", "decoding", "transforming")
    )


def test_blocks_keep_few_shards_in_use_and_machines_apart(out):
    write_ids(out, 6400, shard_size=32 * 50)
    per_shard = shardfmt.open(out)._source.blocks()[0]

    def shards(**options):
        return [
            set(batch // per_shard) for batch in Loader(out, batch_size=8, shuffle="blocks", fields="id", **options)
        ]

    steps = shards()
    spans = [[n for n, step in enumerate(steps) if shard in step] for shard in set().union(*steps)]
    assert sum(span[-1] - span[0] >= per_shard for span in spans) < 8  # Only those that two lanes share.
    for machine in (range(4), range(4, 8)):
        assert len(set().union(*(s for rank in machine for s in shards(rank=rank, world_size=8)))) <= len(spans) / 2 + 2


@pytest.mark.parametrize(("value", "dtype"), [(np.datetime64("9999-01-01"), "datetime64[ns]"), (2**53 + 1, "float64")])
def test_a_cast_that_numpy_calls_safe_is_checked_too(out, value, dtype):
    with pytest.raises(shardfmt.UsageError, match="would turn"):
        first(write(out, None, [{"x": value}]), cast={"x": dtype})


def test_lists_of_numbers_from_a_transform_are_arrays_and_padding_keeps_their_values(ids):
    def made(*rows, **options):
        return bits(first(ids, 2, transform=lambda record, _: {"k": rows[record["id"]]}, **options)["k"])

    assert made([1, 2], [3, 4]) == bits(np.array([[1, 2], [3, 4]]))
    assert made([0], [0.5], pad={"k": 0}) == bits(np.array([[0], [0.5]]))
    assert made([], [7], pad={"k": 0}) == bits(np.array([[0], [7]]))
    with pytest.raises(shardfmt.UsageError, match="axes"):
        made(1, 2, pad={"k": 0})


@pytest.mark.parametrize("target", ["id", ["id"]])
def test_a_transform_must_keep_the_target(ids, target):
    with pytest.raises(shardfmt.UsageError, match='must return "id"'):
        first(ids, target=target, transform=lambda record, _: {"x": record["x"]})
