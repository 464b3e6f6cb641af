"""Small videos in which every frame differs, and what a plain decode from the start gives."""

import io
from fractions import Fraction

import av
import numpy as np

HEIGHT, WIDTH = 48, 64
NOISE = np.random.default_rng(0).integers(0, 256, (12, 200, 3), np.uint8).repeat(4, 0).repeat(4, 1)


def picture(number):
    """A pan, with the frame's number as the level of a corner."""
    pixels = NOISE[:, number : number + WIDTH].copy()
    pixels[:16, :16] = 2 * number % 256
    return pixels


def video(count=60, container="mp4", codec="libx264", stamps=None, turn=0, make=picture, colours=None, **options):
    """`stamps` are in hundredths of a second. Without them, there are 25 frames a second."""
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, 25, {"g": "12", **options})
        stream.height, stream.width, _ = make(0).shape
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        tick = Fraction(1, 25 if stamps is None else 100)
        stream.codec_context.time_base, stream.codec_context.thread_count = tick, 1
        if turn:
            stream.set_display_rotation(turn)
        if colours:
            stream.codec_context.colorspace, stream.codec_context.color_range = colours[1:]
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(make(number), "rgb24")
            if colours:
                frame = frame.reformat(format="yuv420p", dst_colorspace=colours[0], dst_color_range=colours[2])
            frame.pts, frame.time_base = number if stamps is None else int(stamps[number]), tick
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def with_sound(data):
    """The same MP4 with a second of silence."""
    file = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(file, "w", "mp4") as output:
        pictures = output.add_stream_from_template(source.streams.video[0])
        sound = output.add_stream("aac", 8000, layout="mono")
        for packet in source.demux():
            if packet.size:
                packet.stream = pictures
                output.mux(packet)
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        frame.pts = 0
        output.mux([*sound.encode(frame), *sound.encode(None)])
    return file.getvalue()


def all_frames(data):
    with av.open(io.BytesIO(data)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def numbers_of(clip, frames):
    """Which frames of a video these are, exactly."""
    known = {frame.tobytes(): number for number, frame in enumerate(frames)}
    return [known[np.ascontiguousarray(frame).tobytes()] for frame in np.asarray(clip)]
