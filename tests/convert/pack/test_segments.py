"""A manifest's `offset` and `duration`."""

import json
from pathlib import Path

import numpy as np
import pytest

import shardfmt
from shardfmt import InputError
from shardfmt.convert.sources.media import image_files
from shardfmt.media.audio import decode_audio
from tests.media.sounds import chirps, noise, sound_file

TYPES = {"audio": "audio"}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def recording(name="a.wav", samples=None, kind="WAV", **settings):
    data = sound_file(noise(4, channels=2) if samples is None else samples, kind=kind, **settings)
    Path(name).write_bytes(data)
    return decode_audio(data, mono=False)


def packed(times, name="a.wav", **options):
    rows = [{"audio": name, "offset": offset, "duration": duration} for offset, duration in times]
    Path("m.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return shardfmt.pack("m.jsonl", "out", types=TYPES, overwrite=True, **options)


def sounds(data):
    return [decode_audio(record["audio"], mono=False).tolist() for record in data]


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "ULAW"])
def test_each_row_stores_exactly_its_own_samples(subtype):
    whole = recording(subtype=subtype)
    data = packed([(0, 0.25), (1.5, 0.5), (3.5, None), (3.75, 0.3)])
    assert sounds(data) == [
        whole[:, a:b].tolist() for a, b in ((0, 4000), (24_000, 32_000), (56_000, None), (60_000, None))
    ]
    assert [record["offset"] for record in data] == [0, 1.5, 3.5, 3.75]


@pytest.mark.parametrize("settings", [{"kind": "MP3"}, {"kind": "OGG"}, {"kind": "ipod", "aac_pns": "0"}], ids=str)
def test_segments_of_a_lossy_file_are_only_rounded(settings):
    whole = recording("a.snd", chirps(6), **settings)
    first, second = sounds(packed([(0.5, 1), (4, 1)], "a.snd"))
    assert abs(np.hstack([first, second]) - np.hstack([whole[:, 8000:24_000], whole[:, 64_000:80_000]])).max() < 2e-5


def test_a_recording_is_read_and_stored_once_for_all_its_segments(monkeypatch):
    recording()
    reads = []
    read_file = image_files.read_file
    monkeypatch.setattr(image_files, "read_file", lambda path: reads.append(path) or read_file(path))
    data = packed([(start / 10, 0.1) for start in range(40)], workers=1)
    assert sum(len(record["audio"]) for record in data) < 1.1 * Path("a.wav").stat().st_size
    assert len(reads) == 1


def test_a_file_that_is_its_whole_segment_keeps_its_bytes():
    recording()
    data = packed([(0, 4.02), (None, 3.99), (0, None), (731.5, 4.0)])
    assert [record["audio"] for record in data] == [Path("a.wav").read_bytes()] * 4


def test_a_table_is_cut_whatever_fields_are_kept_and_is_not_cut_again():
    whole = recording()
    Path("m.csv").write_text("audio,Offset,Duration\na.wav,1,2\na.wav,,4\n")
    expected = [whole[:, 16_000:48_000].tolist(), whole.tolist()]
    assert sounds(shardfmt.pack("m.csv", "bare", types=TYPES, fields=["audio"])) == expected
    shardfmt.pack("m.csv", "once", types=TYPES)
    assert sounds(shardfmt.pack("once", "twice")) == expected
    assert sounds(shardfmt.pack("m.csv", "changed", types=TYPES, transform=dict, workers=1)) == expected


def test_the_onset_and_offset_of_an_event_cut_nothing():
    whole = recording()
    Path("m.csv").write_text("audio,onset,offset,duration\na.wav,0.5,1.5,1\n")
    assert sounds(shardfmt.pack("m.csv", "out", types=TYPES)) == [whole.tolist()]


@pytest.mark.parametrize("fields", [None, ["audio", "seconds"], ["audio", "seconds", "text"]])
def test_a_folder_with_a_manifest_gives_a_record_for_each_segment(fields):
    Path("in").mkdir()
    whole = recording("in/a.wav")
    Path("in/metadata.csv").write_text("file_name,offset,duration,text\na.wav,1,2,one\na.wav,3,0.5,two\n")
    data = shardfmt.pack("in", "out", fields=fields)
    assert sounds(data) == [whole[:, 16_000:48_000].tolist(), whole[:, 48_000:56_000].tolist()]
    assert [record["seconds"] for record in data] == [2, 0.5]


@pytest.mark.parametrize("times", [(3, 2), (1500, 250), (4, None), (1, 0), (-1, 1), (None, 1), ("0:01", 1)])
def test_times_outside_the_recording_are_refused_or_skipped(times):
    recording()
    with pytest.raises(InputError, match=r'm.jsonl: line 1, field "audio": "a.wav": .*"offset"'):
        packed([times])
    assert len(packed([times, (0, 1)], on_error="skip", fields=["audio"])) == 1
