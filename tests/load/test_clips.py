"""Clips of video, in every loader."""

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader

import adapters.tf
import shardfmt
from adapters.torch import ShardDataset, ShardLoader
from shardfmt import Loader, UsageError
from shardfmt.augment import Erase, RandAugment
from shardfmt.load.stages import video as stage
from tests.load.test_vision import first
from tests.media.scenes import saved
from tests.media.videos import all_frames, numbers_of, picture, video
from tests.support import bits, write

VIDEO = video(40, bf="2")
FRAMES = all_frames(VIDEO)


def copies(path, count, data=VIDEO):
    return shardfmt.open(write(path, {"video": "video"}, [{"video": data}])).select([0] * count)


@pytest.mark.parametrize(
    ("clip", "numbers", "real"),
    [
        ({"frames": 4, "stride": 3}, [15, 18, 21, 24], 4),
        ({"frames": 4}, [5, 15, 25, 35], 4),
        ({"frames": 1}, [20], 1),
        ({"frames": 4, "fps": 5}, [12, 17, 22, 27], 4),
        ({"frames": 4, "fps": 60}, [19, 19, 20, 20], 4),
        ({"frames": 5, "stride": 16}, [0, 16, 32, 39, 39], 3),
        ({"frames": 4, "fps": 1}, [0, 25, 39, 39], 2),
        ({"frames": 42}, [*range(40), 39, 39], 40),
    ],
    ids=str,
)
def test_without_shuffle_a_clip_is_central_and_a_short_video_repeats_its_last_frame(out, clip, numbers, real):
    batch = first(copies(out, 1), clip=clip)
    assert (numbers_of(batch["video"][0], FRAMES), batch["video__length"].tolist()) == (numbers, [real])


def test_fps_goes_by_the_times_of_a_variable_rate(out):
    data = video(9, stamps=[500, 501, 502, 510, 519, 522, 530, 531, 540])
    assert numbers_of(first(copies(out, 1, data), clip={"frames": 5, "fps": 10})["video"][0], all_frames(data)) == [
        1,
        3,
        5,
        7,
        8,
    ]


def test_with_shuffle_every_start_comes_and_a_seed_repeats_it(out):
    def starts(**options):
        clips = first(data, 120, fields="video", **{"clip": {"frames": 4, "stride": 10}, "shuffle": True} | options)
        assert all(np.diff(numbers_of(clip, FRAMES)).tolist() == [10] * 3 for clip in clips)
        return [numbers_of(clip[:1], FRAMES)[0] for clip in clips]

    data = copies(out, 120)
    assert set(starts()) == set(range(10))
    assert starts() == starts(threads=0) != starts(seed=1)
    assert set(starts(clip={"frames": 4, "stride": 10, "random": False})) == {5}


def test_without_clip_a_video_is_whole_up_to_a_limit(out, monkeypatch):
    assert np.array_equal(first(copies(out, 1), fields="video")[0], FRAMES)
    assert first(out, fields="video", decode=False) == [shardfmt.open(out)[0]["video"]] == [VIDEO]
    monkeypatch.setattr(stage, "MAX_CLIP_PIXELS", 10**5)
    with pytest.raises(UsageError, match="clip=dict"):
        first(out)


OPTIONS = {"clip": {"frames": 3, "stride": 2}, "image_size": 16, "resize": "random_crop", "flip": True}
OPTIONS |= {"augment": [RandAugment(), Erase()], "normalize": True}


@pytest.mark.parametrize("transform", [None, lambda record, rng: record], ids=["alone", "with a transform"])
def test_all_frames_get_the_geometry_and_the_draws_of_their_records_image(out, transform):
    still = video(8, make=lambda _: picture(0), qp="0")
    write(out, {"video": "video", "image": "image"}, [{"video": still, "image": saved(all_frames(still)[0])}] * 12)
    batch = first(out, shuffle=True, transform=transform, **OPTIONS)
    assert np.array_equal(batch["video"], np.stack([batch["image"]] * 3, axis=1))
    assert len({clip.tobytes() for clip in batch["video"]}) == 12


def test_every_loader_gives_the_same_clips_each_in_its_layout(out):
    data = copies(out, 4)
    expected = first(data, 4, shuffle=True, **OPTIONS)
    (tensors,) = ShardLoader(data, batch_size=4, shuffle=True, **OPTIONS)
    (in_tf,) = adapters.tf.dataset(data, batch_size=4, shuffle=True, **OPTIONS)
    assert tensors["video"].shape == (4, 3, 3, 16, 16)
    assert np.array_equal(tensors["video"].movedim(2, 4), expected["video"])
    assert bits({name: values.numpy() for name, values in in_tf.items()}) == bits(expected)
    assert next(iter(adapters.tf.dataset(data, batch_size=1, decode=False)))["video"][0].numpy() == VIDEO


def test_forked_workers_decode_after_their_parent_has(out):
    dataset = ShardDataset(copies(out, 8), fields="video", clip={"frames": 2, "stride": 7})
    assert numbers_of(dataset[0].movedim(1, 3), FRAMES) == [16, 23]
    for clips in DataLoader(dataset, 2, num_workers=2, multiprocessing_context="fork"):
        assert all(torch.equal(clip, dataset[0]) for clip in clips)
    training = ShardDataset(out, fields="video", clip={"frames": 1, "stride": 1, "random": True})
    assert len({numbers_of(training[0].movedim(1, 3), FRAMES)[0] for _ in range(12)}) > 3


def test_a_file_that_fails_is_named_or_replaced_and_bytes_can_be_read_as_video(out):
    write(out, {"x": "bytes?"}, [{"x": VIDEO}, {"x": VIDEO[:900]}, {}])
    data, options = shardfmt.open(out, types={"x": "video"}), {"clip": {"frames": 1}, "image_size": (48, 64)}
    with pytest.raises(shardfmt.CorruptError, match=r'record 1, field "x".*cut short'):
        first(data, **options)
    with pytest.warns(UserWarning, match="stands in"):
        batch = first(data, on_corrupt="replace", **options)
    assert numbers_of(batch["x"][0], FRAMES) == [20]
    assert (batch["x__length"][::2].tolist(), batch["x__present"][::2].tolist()) == ([1, 0], [True, False])


def test_memory_and_descriptors_stay_flat_over_thousands_of_videos(out):
    process, sizes = psutil.Process(), []
    for step, _ in enumerate(Loader(copies(out, 2500, video(2)), batch_size=50, clip={"frames": 1}, threads=0)):
        if step in (9, 49):
            sizes.append((process.memory_info().rss, process.num_fds()))
    assert sizes[1][0] - sizes[0][0] < 2**23
    assert sizes[1][1] <= sizes[0][1]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"clip": {"frames": 8, "stride": 2, "fps": 3}}, "clip must be"),
        ({"clip": {"stride": 2}}, "clip must be"),
        ({"clip": {"frame": 2}}, "clip must be"),
        ({"clip": 8}, "clip must be"),
        ({"clip": {"frames": 0}}, "frames"),
        ({"clip": {"frames": 2, "fps": -1}}, "positive"),
        ({"clip": {"seconds": 2}}, "needs frames"),
        ({"clip": {"frames": 2}, "fields": "boxes"}, "clip is for video"),
        ({"augment": [abs], "fields": "video"}, "each frame"),
        ({"crops": {"a": {"image_size": 4}}, "fields": "video"}, "has video"),
        ({"flip": True}, "would stay"),
    ],
    ids=str,
)
def test_options_that_cannot_work_are_refused(out, options, says):
    with pytest.raises(UsageError, match=says):
        Loader(
            write(out, {"video": "video", "boxes": "boxes"}, [{"video": VIDEO, "boxes": []}]), batch_size=1, **options
        )


@pytest.mark.parametrize("move", [{"flip": True}, {"image_size": 16}], ids=str)
@pytest.mark.parametrize(
    ("name", "field", "value"),
    [("boxes", "float32[*,4]", [[4, 5, 20, 30]]), ("ids", "uint8[*,*,*]", np.ones((40, 48, 64), np.uint8))],
    ids=["boxes", "masks"],
)
def test_a_plain_array_that_describes_a_video_is_not_left_behind(out, name, field, value, move):
    data = write(out, {"video": "video", name: field}, [{"video": VIDEO, name: value}])
    assert np.array_equal(first(data, clip={"frames": 2})[name][0], value)
    with pytest.raises(UsageError, match=f'"{name}" .* while the video is moved'):
        first(data, clip={"frames": 2}, **move)
