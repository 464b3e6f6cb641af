import io
import pickle

import numpy as np
import pytest
import soundfile
from torch.utils.data import DataLoader

import shardfmt
from adapters.torch import ShardDataset, ShardLoader
from shardfmt import CorruptError, Loader
from shardfmt.media import audio
from shardfmt.media.audio import audio_seconds, check_audio, decode_audio
from shardfmt.read import sounds
from tests.media.scenes import tone
from tests.support import flip, shard_paths, write

KINDS = [
    *({"kind": "WAV", "subtype": subtype} for subtype in ("PCM_U8", "PCM_16", "PCM_24", "FLOAT", "ULAW")),
    *({"kind": "OGG", "subtype": subtype} for subtype in ("VORBIS", "OPUS")),
    {"kind": "FLAC"},
    {"kind": "MP3"},
]


def pitch(samples, rate):
    return abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


@pytest.mark.parametrize("settings", KINDS, ids=str)
def test_every_kind_gives_the_mean_of_its_channels_at_any_rate(settings):
    data = tone(1, 48_000, channels=2, **settings)
    assert check_audio(data) == audio_seconds(data) == 1
    for rate in (None, 16_000):
        samples = decode_audio(data, rate)
        assert (samples.dtype, samples.shape, pitch(samples, rate or 48_000)) == (np.float32, (rate or 48_000,), 440)
        assert samples.std() == pytest.approx(0.25 / 2**0.5, rel=0.05)


@pytest.mark.parametrize("settings", KINDS, ids=str)
def test_a_file_cut_short_is_refused(settings):
    data = tone(3, 48_000, **settings)
    for broken in (data[: len(data) * 3 // 4], data[:20], b""):
        with pytest.raises(CorruptError):
            check_audio(broken)


@pytest.mark.parametrize("size", [b"\xff\xff\xff\xff", b"\x24\xf0\xff\x7f", b"\0\0\0\0"])
def test_a_wav_file_that_was_streamed_has_no_size_and_is_read(size):
    data = tone(1)
    streamed = data[:4] + size + data[8:40] + size + data[44:]
    assert check_audio(streamed) == audio_seconds(streamed) == 1
    assert decode_audio(streamed).tolist() == decode_audio(data).tolist()


def test_the_tags_of_an_empty_wav_file_are_not_taken_for_samples():
    assert check_audio(tone(0) + b"LIST\4\0\0\0INFO") == 0


def test_streamed_rf64_and_flac_files_are_read():
    rf64, flac = bytearray(tone(1, kind="RF64")), bytearray(tone(1, kind="FLAC"))
    rf64[20:44] = bytes(24)
    flac[22:26] = bytes(4)
    for streamed in map(bytes, (rf64, flac)):
        assert check_audio(streamed) == audio_seconds(streamed) == 1


def mp3(samples, rate, **settings):
    soundfile.write(file := io.BytesIO(), samples, rate, format="MP3", **settings)
    return file.getvalue()


@pytest.mark.parametrize(("rate", "channels"), [(44_100, 1), (48_000, 2), (16_000, 1), (22_050, 2), (8000, 1)])
@pytest.mark.parametrize("tag", [b"", b"ID3\4\0\0\0\0\1\0" + bytes(128)], ids=["bare", "tagged"])
def test_an_mp3_of_variable_bit_rate_with_no_xing_header_is_read_to_its_end(rate, channels, tag):
    samples = np.zeros((4 * rate, channels))
    samples[: rate // 2] = np.random.default_rng(0).uniform(-0.5, 0.5, (rate // 2, channels))
    samples[-rate // 2 :] = 0.1
    data = mp3(samples, rate, bitrate_mode="VARIABLE", compression_level=0)
    second_frame = data.index(data[:2], data.index(b"LAME") + 36)
    bare = tag + data[second_frame:]
    delay = 1105  # Of the encoder and the decoder. Only the header says that it is to be cut off.
    assert decode_audio(bare)[delay : delay + 4 * rate] == pytest.approx(decode_audio(data), abs=1e-6)
    assert audio_seconds(bare) == check_audio(bare) < 4.3
    for trailer in (b"TAG" + bytes(125), b"APETAGEX" + b"text" * 999, bytes(5000)):
        assert check_audio(bare + trailer) == audio_seconds(bare + trailer) == check_audio(bare)


def test_an_mp3_of_a_low_bit_rate_has_no_glitch_where_a_piece_ends(monkeypatch):
    data = tone(4, kind="MP3", bitrate_mode="CONSTANT", compression_level=0.95)
    expected, _ = soundfile.read(io.BytesIO(data), dtype="float32")
    monkeypatch.setattr(audio, "_PIECE", 5000)
    assert abs(decode_audio(data) - expected).max() < 1e-6


@pytest.mark.parametrize("settings", [KINDS[5], KINDS[6], KINDS[8]], ids=str)
def test_files_that_were_joined_end_to_end_are_all_read(settings):
    files = [tone(1, 48_000, **settings), tone(0.5, 48_000, channels=2, **settings), tone(2, 48_000, **settings)]
    assert decode_audio(b"".join(files)).tolist() == np.concatenate(list(map(decode_audio, files))).tolist()
    two_rates = tone(1, 16_000, **settings) + files[0]
    assert (len(decode_audio(two_rates)), audio_seconds(two_rates)) == (96_000, 2)
    with pytest.raises(CorruptError):
        check_audio(b"".join(files)[:-300])


def test_audio_past_the_limit_is_refused_before_and_after_resampling(monkeypatch):
    monkeypatch.setattr(audio, "MAX_SAMPLES", 20_000)
    for seconds, rate in ((2, None), (1, 48_000)):
        with pytest.raises(CorruptError, match="limit of 20,000 samples"):
            decode_audio(tone(seconds), rate)


def test_a_loader_resamples_truncates_and_pads(out):
    files = [tone(0.5, 44_100, "FLAC"), None, tone(2, 8000), tone(0)]
    write(out, {"audio": "audio?"}, [{"audio": data} for data in files])
    options = {"sample_rate": 16_000, "truncate": {"audio": 16_000}, "pad": {"audio": 0}}
    (batch,) = Loader(out, batch_size=4, **options)
    assert (batch["audio"].shape, batch["audio__length"].tolist()) == ((4, 16_000), [8000, 0, 16_000, 0])
    assert batch["audio__present"].tolist() == [True, False, True, True]
    assert pitch(batch["audio"][2], 16_000) == 440
    assert next(iter(Loader(out, batch_size=1, decode=False)))["audio"] == files[:1]


def test_a_broken_file_is_named_or_replaced(out):
    write(out, {"audio": "audio"}, [{"audio": data} for data in (tone(0.1), b"junk")])
    with pytest.raises(shardfmt.CorruptError, match='record 1, field "audio": it is not an intact WAV'):
        list(Loader(out, batch_size=2))
    with pytest.warns(UserWarning, match="record 1"):
        (batch,) = Loader(out, batch_size=2, on_corrupt="replace", index=True)
    assert batch["__index__"].tolist() == [0, 0]


@pytest.mark.parametrize("settings", KINDS[4:], ids=str)
def test_mixed_rates_are_refused_when_a_loader_is_made(out, settings):
    files = [tone(0.1, rate, **settings) for rate in (16_000, 16_000, 8000, 16_000)]
    write(out, {"audio": "audio?", "n": "int8"}, [{"audio": data, "n": 0} for data in [None, *files]])
    says = r'record 3, field "audio": the sound has 8,000 .* record 1 has 16,000.* sample_rate='
    for make in (Loader, ShardLoader, lambda path, batch_size, **options: ShardDataset(path, **options)):
        with pytest.raises(shardfmt.UsageError, match=says):
            make(out, batch_size=1)
        for options in ({"sample_rate": 8000}, {"decode": False}, {"fields": ["n"]}):
            assert len(make(out, batch_size=1, **options)) == 5
    assert len(list(Loader(shardfmt.open(out)[:3], batch_size=1))) == 3


def test_a_rate_that_the_sample_missed_is_refused_in_a_worker_and_is_not_replaced(out, monkeypatch):
    monkeypatch.setattr(sounds, "_HEADERS", 2)
    write(out, {"audio": "audio"}, [{"audio": tone(0.1, rate)} for rate in (16_000, 8000, 16_000)])
    in_worker = pickle.loads(pickle.dumps(ShardDataset(out)))
    for loader in (DataLoader(in_worker, sampler=[1]), Loader(out, batch_size=1, on_corrupt="replace")):
        with pytest.raises(shardfmt.UsageError, match=r"record 1, .* sample_rate="):
            list(loader)


def test_a_damaged_header_is_not_taken_for_another_rate(out):
    write(out, {"audio": "audio"}, [{"audio": tone(0.1)}] * 2)
    (shard,) = shard_paths(out)
    flip(shard, shard.read_bytes().index(b"RIFF") + 25)
    with pytest.warns(UserWarning, match="record 0"):
        assert len(list(Loader(out, batch_size=1, on_corrupt="replace"))) == 2
