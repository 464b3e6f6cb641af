"""Decoding a clip of each video. One geometry and one draw of `augment` serve all its frames."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shardfmt.errors import CorruptError, UsageError, listing, quote
from shardfmt.format.field import Field
from shardfmt.kernel.image_twin import PLACE, SIZE
from shardfmt.load.stages.decode import Decode, value_getter
from shardfmt.load.stages.pad import LENGTH
from shardfmt.load.stages.stage import Batch, BatchContext, Schema, Setup, map_in_turn, new_stack, with_companions
from shardfmt.load.stages.undeclared import UndeclaredTargets
from shardfmt.load.stages.vision_targets import DecodedImages
from shardfmt.media.clip import Clip, VideoStart
from shardfmt.media.geometry import Size, check_size
from shardfmt.media.pictures import Canvas, Pictures
from shardfmt.media.video import decode_frames, scanned
from shardfmt.read.columns import companion
from shardfmt.sampling.keys import Keys

MAX_CLIP_PIXELS = 2**28  # Over all the frames of a clip, as decoded and as delivered.


class _DecodedClip(NamedTuple):
    length: int  # Of its real frames.
    size: Size  # As stored, upright.
    start: VideoStart | None = None


class DecodeVideo(Decode):
    """Without `clip`, a video is delivered whole."""

    MEANINGS = ("video",)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        options = setup.options
        self._clip = options.chosen_clip or Clip()
        has_sound = any(field.meaning == "audio" for field in setup.reader.schema.values())
        if self._clip.frames and (self._clip.seconds or not has_sound):  # Otherwise the sound asks for its seconds.
            self._refuse_unused("clip", "video", list(self._stored))
        if not self.is_needed:
            return
        self._recipe = options.recipe
        self._refuse_what_cannot_work(setup)
        self._undeclared = UndeclaredTargets(setup)
        are_floats = self._recipe.levels is not None and not self._recipe.is_finished_later
        shape = (self._clip.frames, *(options.height_and_width or (None, None)), options.channels)
        for name, field in self._stored.items():
            self._decoded_types[name] = Field("float32" if are_floats else "uint8", shape, field.nullable)
            setup.images[name] = self._recipe
            setup.following.append(name)
        self._lengths = {name: companion(name, LENGTH, setup.types) for name in self._stored if self._clip.frames}
        setup.owners |= {lengths: name for name, lengths in self._lengths.items()}

    def _refuse_what_cannot_work(self, setup: Setup) -> None:
        options = setup.options
        videos = listing(self._stored)
        if options.clip and not self._clip.frames:
            raise UsageError(f"clip needs frames for the video in {videos}, as in clip=dict(frames=8, stride=4).")
        if options.crops:
            raise UsageError(f"crops are made of images, and {videos} has video. Choose the image with fields=.")
        if self._recipe.has_function:
            raise UsageError(
                f"augment: a function would change each frame of {videos} in another way. Use the operations of "
                "shardfmt.augment, or a transform, which gets the whole clip."
            )
        meanings = {name: field.meaning for name, field in setup.reader.schema.items()}
        coordinates = [name for name, meaning in meanings.items() if meaning in ("boxes", "points")]
        has_leader = not {"image", "mask", "map"}.isdisjoint(meanings.values())
        if coordinates and not has_leader and (options.image_size or options.flip or self._recipe.warps):
            raise UsageError(
                f"{listing(coordinates)} follow an image, and would stay as they are while {videos} is moved. Leave "
                "them out, or move both in a transform."
            )

    def types_after(self, types: Schema) -> Schema:
        lengths = {name: {lengths: Field("int64")} for name, lengths in self._lengths.items()}
        return with_companions(super().types_after(types), lengths)

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        count = len(context.numbers)
        keys = context.record_keys if self._clip.random or self._recipe.is_random else np.zeros(count, np.uint64)
        positions = self._clip.positions(keys).tolist()
        for name, field in self._decoded_types.items():
            get_file = value_getter(name, batch, context)
            shape: Any = (count, *field.shape)
            batch[name] = [None] * count if None in shape else new_stack(name, shape, field.numpy_dtype, "clip")
            decode = partial(self._decode_row, name, get_file, keys, positions, batch, context)
            with self._timed(context):
                clips = list(context.map_rows(decode, count))
            lengths = np.array([clip.length for clip in clips], np.int64)
            rows = np.flatnonzero(lengths)
            if self._clip.sound_follows_video:
                starts = {row: clip.start for row, clip in enumerate(clips) if clip.start}
                context.video_starts = starts | context.video_starts
            if self._undeclared and len(rows):
                sizes = np.array([clip.size for clip in clips], np.int64)[rows]
                self._undeclared.check(batch, [DecodedImages(name, rows, sizes, self._recipe.draw(sizes, keys[rows]))])
            if name in self._lengths:
                batch[self._lengths[name]] = lengths
        return batch

    def _decode_row(
        self,
        name: str,
        get_file: Callable[[int], Any],
        keys: Keys,
        positions: list[float],
        batch: Batch,
        context: BatchContext,
        row: int,
    ) -> _DecodedClip:
        file = get_file(row)
        if file is None:  # `Fill` gives it a value.
            return _DecodedClip(0, (0, 0))
        try:
            return self._decode(name, file, keys[row : row + 1], positions[row], batch, row)
        except CorruptError as error:
            raise self._damage(context, row, name, error) from error

    def _decode(self, name: str, data: bytes, keys: Keys, position: float, batch: Batch, row: int) -> _DecodedClip:
        """Puts the clip into its row of the batch."""
        file = scanned(data)
        numbers, real = self._clip.choose(file.frames, position)
        draws = self._recipe.draw(np.array([file.frames.size]), keys).select(np.zeros(len(numbers), np.intp))
        height, width = draws.frames[0, SIZE].astype(int).tolist()
        check_size((height, width), "the resized video would be")
        pixels = len(numbers) * max(height * width, file.frames.height * file.frames.width)
        if pixels > MAX_CLIP_PIXELS:
            raise UsageError(
                f"Field {quote(name)}: {len(numbers):,} frames of a video have {pixels:,} pixels; the limit is "
                f"{MAX_CLIP_PIXELS:,}. Take fewer, as with clip=dict(frames=8), or pack the videos with resize."
            )
        channels = self._options.channels
        if isinstance(batch[name], list):
            batch[name][row] = np.empty((len(numbers), height, width, channels), self._decoded_types[name].numpy_dtype)
        draws.frames[:, PLACE] = np.arange(len(numbers)) * height * width * channels

        distinct, places = np.unique(numbers, return_inverse=True)
        frames = decode_frames(file, distinct)
        pictures = Pictures.of_stack(frames if len(distinct) == len(numbers) else frames[places])
        pictures.render([Canvas(self._recipe, draws, batch[name][row].reshape(-1))], keys, channels, map_in_turn)
        start = VideoStart(float(int(file.frames.times[numbers[0]]) * file.frames.tick), file.frames.seconds)
        return _DecodedClip(real, file.frames.size, start)
