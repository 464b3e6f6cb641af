"""Makes short videos of a square that moves, packs them for seeking, and learns its direction from random clips.

python examples/train_video.py data/squares [--videos 24] [--epochs 12]
"""

import argparse
from pathlib import Path

import av
import numpy as np
import torch

import shardfmt
from adapters.torch import ShardLoader

DIRECTIONS = {"down": (1, 0), "left": (0, -1), "right": (0, 1), "up": (-1, 0)}
SIDE, SQUARE, FRAMES = 128, 32, 40


def write_video(path: Path, direction: tuple[int, int], rng: np.random.Generator) -> None:
    """The square leaves at one edge and comes back at the other, so a single frame says nothing of its direction."""
    picture = np.zeros((SIDE, SIDE, 3), np.uint8)
    picture[:SQUARE, :SQUARE] = rng.integers(128, 256, 3)
    start = rng.integers(0, SIDE, 2)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", 25, {"preset": "veryfast"}, width=SIDE, height=SIDE)
        for number in range(FRAMES):
            moved = np.roll(picture, tuple(start + 2 * number * np.array(direction)), (0, 1))
            file.mux(stream.encode(av.VideoFrame.from_ndarray(moved, "rgb24")))
        file.mux(stream.encode(None))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--videos", type=int, default=24, help="for each direction, of which a quarter are for testing")
parser.add_argument("--epochs", type=int, default=12)
arguments = parser.parse_args()

rng = np.random.default_rng(0)
for name, direction in DIRECTIONS.items():
    for number in range(arguments.videos):
        split = "test" if number % 4 == 3 else "train"
        write_video(arguments.folder / "videos" / split / name / f"{number}.mp4", direction, rng)
data = shardfmt.pack(arguments.folder / "videos", arguments.folder / "packed", resize=32, overwrite=True)

# No flip, which would turn left into right.
clips = {"fields": "video", "target": "label", "clip": {"frames": 8, "stride": 2}, "image_size": 32, "normalize": True}
train = ShardLoader(data["train"], batch_size=8, shuffle=True, **clips)
test = ShardLoader(data["test"], batch_size=8, **clips)

torch.manual_seed(0)
model = torch.nn.Sequential(
    torch.nn.Conv3d(3, 16, (3, 5, 5), (1, 2, 2)),
    torch.nn.ReLU(),
    torch.nn.AdaptiveMaxPool3d(1),
    torch.nn.Flatten(),
    torch.nn.Linear(16, len(DIRECTIONS)),
)
optimizer = torch.optim.Adam(model.parameters(), 0.02)
for _ in range(arguments.epochs):
    for videos, labels in train:  # [B,T,C,H,W], and Conv3d takes the channels before the frames.
        loss = torch.nn.functional.cross_entropy(model(videos.transpose(1, 2)), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

with torch.no_grad():
    correct = torch.cat([model(videos.transpose(1, 2)).argmax(1) == labels for videos, labels in test])
print(f"accuracy: {correct.float().mean():.1%}")
