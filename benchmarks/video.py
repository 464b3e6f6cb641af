"""Clips a second: 8 frames at stride 4 from a random start, with a random crop to 224, as batches of uint8 tensors.

The baselines are a `Dataset` that seeks in the files with PyAV, and one with torchcodec if that runs, each at
its best number of workers. shardfmt runs with its defaults.

python -m benchmarks.video [--videos FOLDER] [--count 48] [--rounds 3]

FOLDER has a folder of videos for each class. Without it, pans of 10 s over a photograph are made at 720p, with the
default settings of x264.
"""

import argparse
import random
import shutil
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

import shardfmt
from adapters.torch import ShardLoader
from benchmarks.delivery import need
from benchmarks.timing import drain, interleave, timed
from shardfmt.media.containers import VIDEO_SUFFIXES
from shardfmt.storage.machine import cores

FRAMES, STRIDE, SIDE, BATCH_SIZE = 8, 4, 224, 4
SPAN = (FRAMES - 1) * STRIDE + 1


def make_videos(folder: Path, count: int, frames: int) -> None:
    """Encoding is slow, so there are two videos, and copies of them."""
    for number, photo in enumerate(load_sample_images().images):
        canvas = np.asarray(Image.fromarray(photo).resize((1920, 1280), Image.Resampling.BICUBIC))
        original = folder / f"class{number}" / "0.mp4"
        original.parent.mkdir(parents=True)
        with av.open(original, "w") as file:
            stream = file.add_stream("libx264", 30, width=1280, height=720)
            for step in range(frames):
                view = np.ascontiguousarray(canvas[step : step + 720, 2 * step : 2 * step + 1280])
                file.mux(stream.encode(av.VideoFrame.from_ndarray(view, "rgb24")))
            file.mux(stream.encode(None))
        for copy in range(1, count // 2):
            shutil.copy(original, original.with_stem(str(copy)))


class Seeking(torch.utils.data.Dataset):
    """It trusts each file's frame rate, as is usual, and converts only the frames that it keeps."""

    def __init__(self, paths: list[Path], with_torchcodec: bool) -> None:
        self.paths = paths
        self.read = self.read_with_torchcodec if with_torchcodec else self.read_with_pyav

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> torch.Tensor:
        clip = self.read(self.paths[number])
        height, width = clip.shape[-2:]
        side = round(min(height, width) * random.uniform(0.5, 1))
        top, left = random.randint(0, height - side), random.randint(0, width - side)
        crop = clip[..., top : top + side, left : left + side]
        return torch.nn.functional.interpolate(crop, SIDE, mode="bilinear", antialias=True)

    def read_with_pyav(self, path: Path) -> torch.Tensor:
        with av.open(path) as file:
            stream = file.streams.video[0]
            count = stream.frames or int(file.duration * stream.average_rate / av.time_base)
            ticks_per_frame = 1 / (stream.average_rate * stream.time_base)
            start = (stream.start_time or 0) + int(random.randint(0, max(0, count - SPAN)) * ticks_per_frame)
            file.seek(start, stream=stream)
            later = (frame for frame in file.decode(stream) if frame.pts >= start)
            numbered = zip(range(SPAN), later, strict=False)
            # The converter that `to_ndarray` keeps has threads, and so hangs in a worker that was forked after its use.
            threads = 1 if torch.utils.data.get_worker_info() else 0
            to_rgb = partial(av.video.reformatter.VideoReformatter().reformat, format="rgb24", threads=threads)
            frames = [to_rgb(frame).to_ndarray() for number, frame in numbered if number % STRIDE == 0]
        return torch.from_numpy(np.stack(frames + frames[-1:] * (FRAMES - len(frames)))).movedim(3, 1)

    def read_with_torchcodec(self, path: Path) -> torch.Tensor:
        from torchcodec.decoders import VideoDecoder

        decoder = VideoDecoder(path, seek_mode="approximate")
        start = random.randint(0, max(0, len(decoder) - SPAN))
        return decoder.get_frames_at([min(start + n, len(decoder) - 1) for n in range(0, SPAN, STRIDE)]).data


def has_torchcodec(video: Path) -> bool:
    """It needs the system's FFmpeg libraries, and loads them only for its first file."""
    try:
        from torchcodec.decoders import VideoDecoder

        VideoDecoder(video)
    except (ImportError, OSError, RuntimeError):
        return False
    return True


def at_its_best(dataset: Seeking) -> tuple[int, Any]:
    def loader(workers: int) -> Any:
        pool = {"num_workers": workers, "persistent_workers": workers > 0}
        return torch.utils.data.DataLoader(dataset, BATCH_SIZE, shuffle=True, **pool)

    best = min((0, cores(), 2 * cores()), key=lambda workers: timed(lambda: drain(loader(workers))))
    return best, loader(best)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--videos", type=Path, metavar="FOLDER")
    parser.add_argument("--count", type=int, default=48, help="how many videos to make")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "This DataLoader will create")  # More workers than cores can be the fastest.
    with tempfile.TemporaryDirectory() as work:
        folder = arguments.videos or Path(work, "videos")
        if arguments.videos is None:
            make_videos(folder, arguments.count, 300)
        paths = sorted(path for path in folder.glob("*/*") if path.suffix.lower() in VIDEO_SUFFIXES)
        rows: dict[str, tuple[object, Any, int]] = {}
        options: Any = {"fields": "video", "clip": {"frames": FRAMES, "stride": STRIDE}, "image_size": SIDE}
        for name, resize in (("shardfmt, the files as they are", None), ("shardfmt, --resize 256", 256)):
            packed = Path(work, f"packed {resize}")
            shardfmt.pack(folder, packed, resize=resize)
            loader = ShardLoader(packed, batch_size=BATCH_SIZE, shuffle=True, resize="random_crop", **options)
            rows[name] = "default", loader, size_of(packed)
        for name in ("PyAV", "torchcodec")[: 1 + has_torchcodec(paths[0])]:
            rows[name] = *at_its_best(Seeking(paths, name == "torchcodec")), size_of(folder)
        for name, (_, loader, _) in rows.items():
            clips = torch.cat(list(loader))
            need(
                (clips.shape, clips.dtype) == ((len(paths), FRAMES, 3, SIDE, SIDE), torch.uint8), f"{name}: wrong clips"
            )
        seconds = interleave({name: lambda row=row: drain(row[1]) for name, row in rows.items()}, arguments.rounds)
    original_size = rows["PyAV"][2]
    print(f"{len(paths):,} videos of {original_size / len(paths) / 1000:,.0f} KB on average, {cores()} cores\n")
    print("| loader | workers | clips/s | against PyAV | size against the files |\n|---|---|---|---|---|")
    for name, (workers, _, size) in rows.items():
        rate, ratio = len(paths) / seconds[name], seconds["PyAV"] / seconds[name]
        print(f"| {name} | {workers} | {rate:,.1f} | {ratio:.2f} | {size / original_size:.2f} |")


if __name__ == "__main__":
    main()
