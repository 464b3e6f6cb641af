"""Recordings in which no two moments are alike."""

import io

import av
import numpy as np
import soundfile


def chirps(seconds, rate=16_000, channels=1):
    times = np.arange(round(seconds * rate))[:, None] / rate
    return np.sin(2 * np.pi * (200 * (1 + np.arange(channels)) + 30 * times) * times) / 2


def noise(seconds, rate=16_000, channels=1, seed=0):
    return np.random.default_rng(seed).uniform(-0.4, 0.4, (round(seconds * rate), channels))


def sound_file(samples, rate=16_000, kind="FLAC", **settings):
    if kind in ("ipod", "adts", "webm"):
        return _with_pyav(samples, rate, kind, **settings)
    soundfile.write(file := io.BytesIO(), samples, rate, format=kind, **settings)
    return file.getvalue()


def _with_pyav(samples, rate, kind, codec="aac", **options):
    layout = "mono" if samples.shape[1] == 1 else "stereo"
    with av.open(file := io.BytesIO(), "w", kind) as container:
        stream = container.add_stream(codec, rate, options, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples.T, np.float32), "fltp", layout)
        frame.sample_rate = rate
        frame.pts = 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()
