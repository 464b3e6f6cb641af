import io
import pickle

import av
import numpy as np
import pytest
import soundfile
from torch.utils.data import DataLoader

import shardfmt
from adapters.torch import ShardDataset, ShardLoader
from shardfmt import CorruptError, Loader, UsageError
from shardfmt.media.audio import audio_seconds, check_audio, decode_audio
from shardfmt.media.recording import open_recording, read_clip
from shardfmt.read import sounds
from shardfmt.storage.local_file import MappedFile
from tests.media.scenes import tone
from tests.media.sounds import chirps, noise, sound_file
from tests.media.videos import all_frames, numbers_of, video
from tests.support import flip, shard_paths, write

POSITIONS = (0, 0.01, 0.3, 0.55, 0.8, 0.99, 1 - 1e-9)
KINDS = [
    ({"kind": "FLAC"}, 0),
    ({"kind": "WAV", "subtype": "PCM_24"}, 0),
    ({"kind": "WAV", "subtype": "IMA_ADPCM"}, 0),
    ({"kind": "AIFF"}, 0),
    ({"kind": "MP3"}, 1e-6),
    ({"kind": "MP3", "bitrate_mode": "CONSTANT", "compression_level": 0.95}, 1e-6),
    ({"kind": "OGG", "subtype": "VORBIS"}, 0),
    ({"kind": "OGG", "subtype": "OPUS"}, 0.005),
    ({"kind": "ipod", "aac_pns": "0"}, 0),
    ({"kind": "adts", "aac_pns": "0"}, 0),
    ({"kind": "ipod", "codec": "alac"}, 0),
    ({"kind": "webm", "codec": "libopus"}, 0),
]


def assert_clips_are_parts_of_the_whole(data, tolerance, rate=None, mono=False):
    whole = decode_audio(data, rate, mono)
    recording = open_recording(lambda: io.BytesIO(data))
    for position in POSITIONS:
        start = int(position * (whole.shape[-1] - 1999))
        clip = read_clip(recording, rate or recording.rate, 2000, position, mono)
        assert abs(clip - whole[..., start : start + 2000]).max() <= tolerance


def write_sounds(out, files, **options):
    return write(out, {"audio": "audio?", "n": "int8"}, [{"audio": f, "n": n} for n, f in enumerate(files)], **options)


def counting(count, rate=8000):
    """Each sample is its own number."""
    return sound_file(np.arange(count, dtype=np.float32), rate, "WAV", subtype="FLOAT")


@pytest.mark.parametrize(("settings", "tolerance"), KINDS, ids=str)
def test_a_clip_has_the_samples_of_a_decode_from_the_start(settings, tolerance, capfd):
    data = sound_file(chirps(9, channels=2) + noise(9, channels=2) / 10, **settings)
    capfd.readouterr()
    assert_clips_are_parts_of_the_whole(data, tolerance)
    assert_clips_are_parts_of_the_whole(data, tolerance + 1e-6, 22_050, mono=True)
    assert not capfd.readouterr().err


@pytest.mark.parametrize(("stored", "wanted"), [(44_100, 16_000), (8000, 48_000), (48_000, 1000), (16_000, 16_001)])
def test_a_resampled_clip_is_a_part_of_the_resampled_whole(stored, wanted):
    assert_clips_are_parts_of_the_whole(sound_file(noise(4.0123, stored, 2), stored), 1e-5, wanted)


def test_files_that_were_streamed_or_joined_give_exact_clips():
    samples = chirps(5)
    wav = sound_file(samples, kind="WAV")
    mp3 = sound_file(samples, kind="MP3")
    with av.open(broadcast := io.BytesIO(), "w", "ogg") as container:
        stream = container.add_stream("libopus", 16_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples.T.astype(np.float32), "fltp", "mono")
        frame.sample_rate = 16_000
        frame.pts = 99_999
        container.mux(stream.encode(frame) + stream.encode(None))
    without_xing = mp3[mp3.index(mp3[:2], mp3.index(b"LAME") + 36) :]
    for data in (wav[:4] + bytes(4) + wav[8:40] + bytes(4) + wav[44:], mp3 + mp3, without_xing, broadcast.getvalue()):
        assert_clips_are_parts_of_the_whole(data, 1e-6)


@pytest.mark.parametrize("kind", ["ipod", "adts"])
def test_aac_is_decoded_and_refused_when_cut_short(kind):
    samples = chirps(3)
    data = sound_file(samples, kind=kind)
    delay = 1024 if kind == "adts" else 0  # Only a container can say that it is to be left out.
    assert abs(decode_audio(data)[delay : delay + len(samples)] - samples[:, 0]).mean() < 0.01
    assert audio_seconds(data) == check_audio(data) == (delay + 47 * 1024) / 16_000  # The last frame is whole.
    for broken in (data[:-100], data[:20]):
        with pytest.raises(CorruptError):
            check_audio(broken)


def test_a_clip_is_central_and_a_short_or_missing_sound_ends_in_silence(out):
    write_sounds(out, [counting(1000), counting(30), None, counting(0)])
    (batch,) = Loader(out, batch_size=4, clip={"seconds": 0.01})
    assert batch["audio"].dtype == np.float32
    assert batch["audio"].tolist() == [list(range(460, 540)), [*range(30), *[0] * 50], [0] * 80, [0] * 80]
    assert batch["audio__length"].tolist() == [80, 30, 0, 0]
    assert batch["audio__present"].tolist() == [True, True, False, True]


def test_a_shuffle_draws_every_start_and_repeats_with_its_seed(out):
    write_sounds(out, [counting(83)] * 40)

    def starts(make=Loader, **options):
        (batch,) = make(out, batch_size=40, shuffle=True, **{"clip": {"seconds": 0.01}, **options})
        return batch["audio"][:, 0].tolist()

    assert set(starts()) == {0, 1, 2, 3}
    assert starts() == starts(ShardLoader) == starts(threads=0) != starts(epoch=1)
    assert set(starts(clip={"seconds": 0.01, "random": False})) == {2}


def test_forked_workers_give_random_clips_of_long_recordings(out):
    write_sounds(out, [counting(300_000)] * 4)
    dataset = ShardDataset(out, clip={"seconds": 0.5, "random": True}, mono=False)
    assert dataset[0]["audio"].shape == (1, 4000)
    (batch,) = DataLoader(pickle.loads(pickle.dumps(dataset)), 4, num_workers=1, multiprocessing_context="fork")
    clips = batch["audio"][:, 0]
    assert (clips.diff() == 1).all()
    assert len(set(clips[:, 0].tolist())) > 1


@pytest.mark.parametrize("io_kind", ["mmap", "pread"])
def test_clips_of_long_recordings_come_through_views(out, tmp_path, io_kind):
    plain = shardfmt.open(write_sounds(out, [counting(300_000), counting(400_000)]), io=io_kind)
    write(tmp_path / "z", {"audio": "bytes?", "n": "int8"}, [{"audio": counting(500_000), "n": 0}], compress=True)
    data = shardfmt.concat([plain[::-1], shardfmt.open(tmp_path / "z", types={"audio": "audio"})])
    for verify in (True, False):
        (batch,) = Loader(data, batch_size=3, clip={"seconds": 1}, verify=verify)
        assert batch["audio"].tolist() == [
            list(range(half - 4000, half + 4000)) for half in (200_000, 150_000, 250_000)
        ]


def test_after_its_first_clip_only_a_small_part_of_a_long_recording_is_read(out, monkeypatch):
    data = sound_file(noise(300))
    loader = Loader(write_sounds(out, [data]), batch_size=1, clip={"seconds": 1}, threads=0)
    list(loader)
    sizes = []
    read = MappedFile.read
    monkeypatch.setattr(MappedFile, "read", lambda file, offset, size: sizes.append(size) or read(file, offset, size))
    (batch,) = loader
    assert (
        batch["audio"][0].tolist() == soundfile.read(io.BytesIO(data), 16_000, 2_392_000, dtype="float32")[0].tolist()
    )
    assert 0 < sum(sizes) < len(data) / 10


def test_damage_to_a_long_recording_is_found_before_and_after_its_first_clip(out):
    write_sounds(out, [counting(300_000), counting(8000)])
    options = {"batch_size": 2, "clip": {"seconds": 1}}
    used = Loader(out, **options)
    list(used)
    (shard,) = shard_paths(out)
    flip(shard, shard.read_bytes().index(np.float32([150_000, 150_001]).tobytes()))
    for loader, says in ((used, "changed"), (Loader(out, **options), "checksum")):
        with pytest.raises(CorruptError, match=f'record 0, field "audio": .*{says}'):
            list(loader)
    with pytest.warns(UserWarning, match="record 0"):
        (batch,) = Loader(out, on_corrupt="replace", **options)
    assert batch["n"].tolist() == [1, 1]


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "OGG", "MP3", "ipod"])
def test_a_clip_from_the_lost_part_of_a_file_is_an_error(out, kind):
    data = sound_file(noise(4), kind=kind)
    write_sounds(out, [data[: len(data) // 3]])
    with pytest.raises(CorruptError, match='record 0, field "audio"'):
        list(Loader(out, batch_size=1, clip={"seconds": 1}, sample_rate=16_000))


def test_channels_come_first_and_a_mono_file_fills_them_all(out):
    files = [sound_file(chirps(0.5, channels=2)), sound_file(chirps(0.25)), None]
    write_sounds(out, files)
    (batch,) = Loader(out, batch_size=3, mono=False, truncate={"audio": 6000}, pad={"audio": 0})
    assert (batch["audio"].shape, batch["audio__length"].tolist()) == ((3, 2, 6000), [6000, 4000, 0])
    assert batch["audio"][0] == pytest.approx(chirps(0.375, channels=2).T, abs=1e-4)
    assert batch["audio"][1, :, :4000] == pytest.approx(chirps(0.25).T.repeat(2, axis=0), abs=1e-4)
    (clips,) = ShardLoader(out, batch_size=3, mono=False, clip={"seconds": 0.25})
    assert clips["audio"][0].tolist() == batch["audio"][0, :, 2000:].tolist()
    assert clips["audio"][1:].tolist() == batch["audio"][1:, :, :4000].tolist()


@pytest.mark.parametrize("clip", [None, {"seconds": 0.1}])
def test_other_channels_and_rates_are_refused_also_where_the_sample_missed_them(out, monkeypatch, clip):
    stereo = sound_file(chirps(0.1, channels=2))
    write_sounds(out, [stereo, sound_file(chirps(0.1, channels=6), 8000), stereo])
    says = "channels, but others have .* mono=False"
    with pytest.raises(UsageError, match=says):
        Loader(out, batch_size=3, clip=clip, mono=False, sample_rate=8000)
    monkeypatch.setattr(sounds, "_HEADERS", 2)
    with pytest.raises(UsageError, match=says):
        list(Loader(out, batch_size=3, clip=clip, mono=False, sample_rate=8000))
    with pytest.raises(UsageError, match="sample_rate="):
        list(Loader(out, batch_size=3, clip=clip))


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"fields": ["n"]}, "clip is for audio fields"),
        ({"fields": ["n"], "clip": None, "mono": False}, "mono=False is for audio fields"),
        ({"decode": False, "clip": None, "mono": False}, "mono"),
        ({"clip": {"seconds": 1e-5}}, "are 0 samples"),
        ({"pad": {"audio": 0}}, "Leave out pad"),
        ({"pad": {"audio": 0}, "transform": lambda record, rng: record}, "under another name"),
        ({"truncate": {"audio": 9}}, "Leave out truncate"),
        ({"bucket_by": "audio", "budget": 5}, "Leave out budget"),
    ],
)
def test_options_that_cannot_work_are_refused(out, options, says):
    write_sounds(out, [counting(100)])
    with pytest.raises(UsageError, match=says):
        Loader(out, batch_size=1, **{"clip": {"seconds": 1}, **options})


def test_a_record_with_video_and_sound_gets_a_clip_of_each(out):
    write(out, {"video": "video", "audio": "audio"}, [{"video": video(8), "audio": counting(1000)}])
    (both,) = Loader(out, batch_size=1, clip={"frames": 2, "seconds": 0.01})
    assert (len(both["video"][0]), both["audio"].tolist()) == (2, [list(range(460, 540))])
    (only_video,) = Loader(out, batch_size=1, clip={"frames": 2})
    assert only_video["audio"][0].tolist() == list(range(1000))


@pytest.mark.parametrize("spacing", [{"stride": 2}, {"fps": 10}])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_sound_begins_with_the_first_frame_of_its_video(out, spacing, shuffle):
    stamps = np.cumsum([0, *[2, 6] * 25])  # In hundredths of a second, each of which has 80 samples.
    file = video(len(stamps), stamps=stamps)
    write(out, {"audio": "audio", "video": "video"}, [{"video": file, "audio": counting(16_000)}] * 12)
    (batch,) = Loader(out, batch_size=12, shuffle=shuffle, clip={"frames": 3, "seconds": 1, **spacing})
    starts = [80 * int(stamps[numbers_of(clip, all_frames(file))[0]]) for clip in batch["video"]]
    assert (len(set(starts)) > 1) == shuffle
    for start, sound, length in zip(starts, batch["audio"], batch["audio__length"], strict=True):
        assert sound[:length].tolist() == list(range(start, min(start + 8000, 16_000)))


def test_a_sound_of_another_duration_than_its_video_is_refused(out):
    write(out, {"video": "video", "audio": "audio"}, [{"video": video(50), "audio": counting(1000)}])
    with pytest.raises(CorruptError, match=r"lasts 0.1 s and its video 2.0 s"):
        list(Loader(out, batch_size=1, clip={"frames": 2, "stride": 1, "seconds": 0.01}))


def test_tensorflow_gets_clips_of_a_known_shape(out):
    import adapters.tf

    write_sounds(out, [counting(1000)] * 2)
    dataset = adapters.tf.dataset(out, batch_size=2, clip={"seconds": 0.01}, mono=False)
    assert dataset.element_spec["audio"].shape[1:] == (1, 80)
    (batch,) = dataset
    assert batch["audio"].numpy().tolist() == [[list(range(460, 540))]] * 2


def test_a_map_style_data_set_must_be_told_whether_clips_are_random(out):
    write(out, {"audio": "audio"}, [{"audio": tone(2, 8000, "FLAC")}])
    with pytest.raises(UsageError, match=r"random=True.*random=False"):
        ShardDataset(out, clip={"seconds": 0.5})
    (central,) = ShardLoader(out, batch_size=1, fields="audio", clip={"seconds": 0.5})
    dataset = ShardDataset(out, fields="audio", clip={"seconds": 0.5, "random": False})
    np.testing.assert_array_equal(dataset[0], central[0])
