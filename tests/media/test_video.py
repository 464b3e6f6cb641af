"""A frame is the one that a decode from the start gives at its number, however the file was made."""

import dataclasses
from random import Random

import numpy as np
import pytest
from PIL import Image

import shardfmt
from shardfmt import CorruptError
from shardfmt.format import video as stored
from shardfmt.format.canonical import Malformed
from shardfmt.media import video as module
from shardfmt.media.shrink_video import shrink_video
from shardfmt.media.video import decode_frames, scanned
from tests.media.videos import all_frames, video
from tests.support import ROOT

UNEVEN = np.cumsum(np.random.default_rng(0).integers(1, 12, 60))
B_FRAMES = {"bf": "3", "x264-params": "b-adapt=0:scenecut=0"}
KINDS = {
    "B-frames": B_FRAMES,
    "open groups": {"bf": "3", "x264-params": "b-adapt=0:scenecut=0:open-gop=1"},
    "gradual refresh": {"x264-params": "intra-refresh=1"},
    "variable rate": {"stamps": UNEVEN, **B_FRAMES},
    "a late start": {"stamps": 900 + 4 * np.arange(60), **B_FRAMES},
    "a start cut off by an edit": {"stamps": 4 * np.arange(60) - 20, **B_FRAMES},
    "MOV": {"container": "mov", **B_FRAMES},
    "MKV": {"container": "matroska", "stamps": UNEVEN + 500, **B_FRAMES},
    "WebM": {"container": "webm", "codec": "libvpx-vp9", "deadline": "realtime"},
    "HEVC": {"codec": "libx265", "x265-params": "log-level=none:keyint=12:pools=none:frame-threads=1"},
    "AVI": {"container": "avi", "codec": "mpeg4", "bf": "2"},
    "AVI with H.264": {"container": "avi", **B_FRAMES},
    "Motion JPEG": {"container": "avi", "codec": "mjpeg"},
}


@pytest.mark.parametrize("kind", KINDS)
def test_any_frames_are_those_of_a_decode_from_the_start(kind, monkeypatch):
    data = video(**KINDS[kind])
    expected, file = all_frames(data), stored.decode(stored.encode(scanned(data)))
    assert (file, len(file.frames)) == (data, len(expected))
    assert len(file.frames.key_frames) > 3 or kind in ("gradual refresh", "AVI with H.264")
    monkeypatch.setattr(module, "_from_the_start", None)  # Seeking alone must get there.
    rng = np.random.default_rng(0)
    for start in range(len(expected)):
        numbers = np.arange(start, len(expected), rng.choice([1, 2, 4, 17]))[:5]
        assert np.array_equal(decode_frames(file, numbers), expected[numbers]), numbers


@pytest.mark.parametrize("has_own_times", [False, True])
def test_if_seeking_leads_elsewhere_the_file_is_decoded_from_the_start(has_own_times):
    file, numbers = scanned(video(**B_FRAMES)), np.array([3, 30, 50])
    file.frames = dataclasses.replace(file.frames, stamps=file.frames.stamps + 1, has_own_times=has_own_times)
    assert np.array_equal(decode_frames(file, numbers), all_frames(file)[numbers])


@pytest.mark.parametrize("turn", [90, 180, -90])
def test_a_rotation_tag_is_applied_as_a_player_does(turn):
    data = video(3, turn=turn)
    assert np.array_equal(decode_frames(scanned(data), np.arange(3)), np.rot90(all_frames(data), turn // 90, (1, 2)))
    shrunk = decode_frames(shrink_video(data, 100), np.arange(3)).astype(int)
    assert abs(shrunk - np.rot90(all_frames(data), turn // 90, (1, 2))).mean() < 20


@pytest.mark.parametrize("colours", [("ITU601", 6, 1), ("ITU709", 1, 1), ("ITU709", 1, 2), ("ITU601", 6, 2)], ids=str)
def test_colours_follow_the_files_matrix_and_range(colours):
    for colour in ((220, 40, 30), (30, 200, 60), (20, 20, 20)):
        data = video(2, make=lambda _, colour=colour: np.full((32, 32, 3), colour, np.uint8), colours=colours, crf="1")
        for file in (scanned(data), shrink_video(data, 16)):
            assert abs(decode_frames(file, np.array([1])).astype(int) - colour).max() <= 5


@pytest.mark.parametrize("kind", ["variable rate", "a late start", "AVI", "WebM"])
def test_shrinking_keeps_every_frame_and_its_time(kind):
    data = video(**KINDS[kind])
    before, after = scanned(data).frames, shrink_video(data, 25)
    assert (after.frames.size, after.frames.key_frames[:2].tolist()) == ((26, 34), [0, 16])
    assert (after.frames.times.tolist(), after.frames.tick) == (before.times.tolist(), before.tick)
    assert scanned(bytes(after)).frames.seconds == pytest.approx(before.seconds, abs=0.01)
    originals = np.stack([Image.fromarray(frame).resize((34, 26)) for frame in all_frames(data)]).astype(int)
    distances = [abs(originals - frame).sum(axis=(1, 2, 3)) for frame in decode_frames(after, np.arange(60))]
    assert np.argmin(distances, axis=1).tolist() == list(range(60))
    assert shrink_video(data, 25) == after


@pytest.mark.parametrize("kind", ["B-frames", "MKV", "WebM", "AVI"])
def test_a_file_cut_short_is_refused(kind):
    data = video(**KINDS[kind])
    for broken in (data[: len(data) * 3 // 4], data[:40], b""):
        with pytest.raises(CorruptError):
            scanned(broken)


def test_a_playlist_is_never_followed(tmp_path):
    (tmp_path / "a.mp4").write_bytes(video(3))
    with pytest.raises(CorruptError, match="not an MP4"):
        scanned(f"ffconcat version 1.0\nfile {tmp_path}/a.mp4\n".encode())


@pytest.mark.parametrize(
    ("limit", "value", "says"), [("MAX_FRAMES", 9, "9 frames"), ("MAX_FRAME_PIXELS", 3000, "64 by 48")]
)
@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_a_video_past_a_limit_is_refused(monkeypatch, container, limit, value, says):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(CorruptError, match=says):
        scanned(video(10, container))


def test_a_damaged_file_or_index_gives_frames_or_our_error():
    outcomes = set()
    values = [stored.encode(scanned(video(14, **KINDS[kind]))) for kind in ("B-frames", "WebM", "AVI")]
    for seed in range(240):
        rng, value = Random(seed), bytearray(values[seed % 3])
        value[rng.randrange(len(value) - 400 * (seed % 2), len(value)) if seed % 2 else rng.randrange(len(value))] ^= (
            1 << seed % 8
        )
        try:
            file = stored.decode(bytes(value))
            decode_frames(file if seed % 4 else scanned(bytes(file)), np.array([0, 9]))
            outcomes.add("frames")
        except (CorruptError, Malformed) as error:
            outcomes.add(type(error).__name__)
    assert outcomes == {"frames", "CorruptError", "Malformed"}


def test_the_conformance_case_keeps_its_index_and_its_frames():
    file = shardfmt.open(ROOT / "spec/conformance/valid/video")[0]["clip"]
    assert (file.frames.size, file.frames.seconds, file.frames.key_frames.tolist()) == ((32, 16), 0.8, [0, 11])
    assert decode_frames(file, np.array([3, 15])).mean(axis=(1, 2, 3)).tolist() == pytest.approx([36, 180], abs=3)
