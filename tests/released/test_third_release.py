"""The data, orders, states and draws of release 0.3.0 go on. Run with that release, this file made them."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from xxhash import xxh3_64_hexdigest

import shardfmt
from shardfmt.augment import Affine, ColorJitter, Erase, RandAugment, Shift
from tests.support import bits

SAVED = Path(__file__).with_name("files") / "0.3.0"
ROWS = 600
ORDERS = {
    f"{name}-{shuffle}": options | {"shuffle": shuffle, "seed": 5} | ({"lanes": 3} if shuffle == "blocks" else {})
    for shuffle in (False, True, "blocks")
    for name, options in {
        "budget": {"bucket_by": "tokens", "budget": 60, "epoch_size": 90},
        "mixed-budget": {"bucket_by": "tokens", "budget": 60, "mix_by": "kind", "epoch_size": 90},
    }.items()
}


def row(i):
    return {
        "id": i,
        "price": i * 7 % 1000 / 100,
        "day": np.datetime64("2026-01-01") + i % 30,
        "city": None if i % 9 == 0 else ["Accra", "Kyōto", "Lima"][i % 3],
        "note": f"n{i}",
        "kind": i % 4,
        "tokens": np.arange(1 + i * 5 % 17, dtype=np.int32),
    }


def loader(name, **options):
    return shardfmt.Loader(SAVED / "table", **{"batch_size": 16, "fields": "id"} | ORDERS[name] | options)


def two_epochs(batches):
    return [[batch.tolist() for batch in batches] for _ in range(2)]


def resumed(name, state):
    return two_epochs(loader(name, state=state, budget=40, rank=1, world_size=2))


def digests(name):
    """Of each stored value."""
    return [
        [xxh3_64_hexdigest(repr(bits(value)).encode()) for value in each.values()]
        for each in shardfmt.open(SAVED / name)
    ]


def draws():
    """What shows the random choices, but does not depend on a decoder's or a kernel's rounding."""
    shuffled = {"batch_size": 4, "shuffle": True, "seed": 5}
    moves = {"image_size": 24, "resize": "random_crop", "flip": True}
    (scenes,) = shardfmt.Loader(SAVED / "scenes", augment=[RandAugment(), Affine(20), Shift(3)], **moves, **shuffled)
    (crops,) = shardfmt.Loader(
        SAVED / "scenes",
        fields="image",
        crops={"a": {"count": 2}},
        augment=[ColorJitter(0.5), Erase()],
        **moves,
        **shuffled,
    )
    (clips,) = shardfmt.Loader(
        SAVED / "clips", fields="video", clip={"frames": 2, "stride": 3}, image_size=16, **shuffled
    )
    (sounds,) = shardfmt.Loader(SAVED / "clips", fields="audio", clip={"seconds": 0.01}, **shuffled)
    return {
        "boxes": np.concatenate(scenes["boxes"]).ravel().tolist(),
        "points": np.concatenate(scenes["points"]).ravel().tolist(),
        "crop levels": crops["a"].mean(axis=(2, 3)).ravel().tolist(),
        "frames": (clips.mean(axis=(2, 3, 4)) / 12).round().ravel().tolist(),
        "samples": (sounds[:, 0] * 2**15).tolist(),
    }


@pytest.fixture(scope="module")
def expected():
    return json.loads((SAVED / "expected.json").read_bytes())


def test_a_compact_table_opens_whole_and_takes_an_append(out):
    assert shardfmt.verify(SAVED / "table").ok
    shutil.copytree(SAVED / "table", out)
    with shardfmt.Writer(out, mode="append") as writer:
        writer.write(row(ROWS))
    for number, found in enumerate(shardfmt.open(out)):
        assert {name: np.asarray(value).tolist() for name, value in found.items()} == {
            name: np.asarray(value).tolist() for name, value in row(number).items()
        }
    assert number == ROWS


@pytest.mark.parametrize("name", ["scenes", "clips"])
def test_the_new_types_open_whole(expected, name):
    assert digests(name) == expected["digests"][name]


@pytest.mark.parametrize("name", ORDERS)
def test_a_seed_gives_the_same_steps_by_budget_and_a_state_the_same_rest(expected, name):
    assert two_epochs(loader(name)) == expected[name]["order"]
    assert resumed(name, expected[name]["state"]) == expected[name]["rest"]


def test_a_seed_gives_the_same_augmentations_crops_and_clips(expected):
    for name, values in draws().items():
        assert values == pytest.approx(expected["draws"][name], abs=1 if name == "crop levels" else 1e-3), name


if __name__ == "__main__":
    import io

    import soundfile

    from tests.load.test_vision_targets import SCHEMA, record
    from tests.media.videos import video
    from tests.support import write

    SAVED.mkdir()
    types = {"id": "int64", "price": "float64", "day": "datetime64[D]", "city": "str?", "note": "str", "kind": "label"}
    write(
        SAVED / "table",
        types | {"tokens": "int32[*]"},
        map(row, range(ROWS)),
        shard_size=40_000,
        classes={"kind": list("abcd")},
    )
    scenes = [
        record(i) | {"depth": record(i)["depth"].astype(np.uint16), "views": [record(i)["image"]] * 2} for i in range(4)
    ]
    write(SAVED / "scenes", SCHEMA | {"views": "image[*]"}, scenes, metadata={"flip_pairs": [[0, 1]]})
    soundfile.write(ramp := io.BytesIO(), np.arange(2000, dtype=np.int16), 8000, format="FLAC")
    steps = video(20, make=lambda n: np.full((16, 16, 3), 12 * n, np.uint8), bf="2")
    write(SAVED / "clips", {"video": "video", "audio": "audio"}, [{"video": steps, "audio": ramp.getvalue()}] * 4)
    answers = {"digests": {name: digests(name) for name in ("scenes", "clips")}, "draws": draws()}
    for name in ORDERS:
        list(itertools.islice(first := loader(name), 3))
        state = first.state_dict()
        answers[name] = {"order": two_epochs(loader(name)), "state": state, "rest": resumed(name, state)}
    (SAVED / "expected.json").write_text(json.dumps(answers) + "\n")
