import numpy as np
import pytest

import shardfmt
from shardfmt import CorruptError, Loader
from shardfmt.media import audio
from shardfmt.media.audio import check_audio, decode_audio
from tests.media.scenes import tone
from tests.support import write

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
    assert check_audio(data) == 1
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


@pytest.mark.parametrize("size", [b"\xff\xff\xff\xff", b"\x24\xf0\xff\x7f"])
def test_a_wav_file_that_was_streamed_has_no_size_and_is_read(size):
    data = tone(1)
    assert check_audio(data[:4] + size + data[8:40] + size + data[44:]) == 1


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
