"""Decoding audio fields, whole or as clips."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import CorruptError, UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.options import LoaderOptions
from shardfmt.load.stages.decode import Decode, value_getter
from shardfmt.load.stages.pad import LENGTH
from shardfmt.load.stages.stage import Batch, BatchContext, Schema, Setup, new_stack, with_companions
from shardfmt.media.audio import MAX_SAMPLES, read_audio, resample
from shardfmt.media.clip import Clip
from shardfmt.media.recording import open_recording, read_clip, read_soundtrack
from shardfmt.read.columns import companion
from shardfmt.read.long_values import LongValues, raising_failure
from shardfmt.read.sounds import sampled_formats


class DecodeAudio(Decode):
    """Without `sample_rate`, all the files of a field must have one rate, because samples do not show theirs.

    A sample of the files is compared when the loader is made. That also fixes the rate and the channels for all
    threads, workers and ranks, which compare each file with them as they decode.

    For a clip, `Read` gives only the size of each file, and this stage reads what it needs of it.
    """

    MEANINGS = ("audio",)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        options = setup.options
        self._clip = options.chosen_clip or Clip()
        self._rate = options.sample_rate
        self._mono = options.mono
        self._refuse_unused("sample_rate", "audio", list(self._stored))
        if self._clip.seconds:
            self._refuse_unused("clip", "audio", list(self._stored))
        if not self._mono and not self._stored:
            raise UsageError(f"mono=False is for audio fields, and none is selected from {self._reader.view!r}.")
        if not self.is_needed:
            return
        self._first_seen: dict[str, tuple[int, int]] = {}  # For each field, its rate and a record that has it.
        self._channels: dict[str, int] = {}
        for name, field in self._stored.items():
            self._look_at_sample(name)
            length = self._clip_length(name) if self._clip.seconds else None
            shape = (length,) if self._mono else (self._channels[name], length)
            self._decoded_types[name] = Field("float32", shape, field.nullable)
        self._lengths = {name: companion(name, LENGTH, setup.types) for name in self._stored if self._clip.seconds}
        setup.owners |= {lengths: name for name, lengths in self._lengths.items()}
        self._long_values = LongValues(self._reader)
        for name in self._lengths:
            self._refuse_other_lengths(name)

    def _look_at_sample(self, name: str) -> None:
        if self._rate is not None and self._mono:
            return
        formats = sampled_formats(self._reader.view, name)
        self._channels[name] = max((each.channels for each in formats), default=1)
        for (rate, channels), number in formats.items():
            self._check_rate(name, rate, number)
            self._check_channels(name, channels, number)

    def _clip_length(self, name: str) -> int:
        if self._rate is None and name not in self._first_seen:
            raise UsageError(
                f"clip: no intact file was found in a sample of field {quote(name)}, so the rate is not known. Pass "
                "it, as in sample_rate=16_000."
            )
        rate = self._rate or self._first_seen[name][0]
        length = round(float(self._clip.seconds or 0) * rate)
        if not 1 <= length <= MAX_SAMPLES:
            raise UsageError(
                f"clip: {self._clip.seconds} seconds of field {quote(name)} are {length:,} samples. Choose seconds "
                f"that give 1 to {MAX_SAMPLES:,}."
            )
        return length

    def _refuse_other_lengths(self, name: str) -> None:
        options = self._options
        if options.transform and name in (options.pad or ()):
            raise UsageError(
                f"clip and pad would both give {quote(name + LENGTH)}. Let the transform give what is to be padded "
                "under another name."
            )
        changers = () if options.transform else ("truncate", "pad")
        given = [option for option in changers if name in (getattr(options, option) or ())]
        if isinstance(options, LoaderOptions) and options.budget is not None and options.bucket_by == name:
            given.append("budget")
        if given:
            raise UsageError(
                f"clip gives every sound of field {quote(name)} one length, with silence after a short one. Leave "
                f"out {given[0]}, or clip."
            )

    def types_after(self, types: Schema) -> Schema:
        lengths = {name: {lengths: Field("int64")} for name, lengths in self._lengths.items()}
        return with_companions(super().types_after(types), lengths)

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        count = len(context.numbers)
        for name, field in self._decoded_types.items():
            if name not in self._lengths:
                decode = partial(self._decode, name, value_getter(name, batch, context), context)
                with self._timed(context):
                    batch[name] = list(context.map_rows(decode, count))
                continue
            keys = context.record_keys if self._clip.random else np.zeros(count, np.uint64)
            shape: Any = (count, *field.shape)
            clips = new_stack(name, shape, field.numpy_dtype, "clip")
            positions = self._clip.positions(keys).tolist()
            decode_clip = partial(self._decode_clip, name, batch[name].tolist(), positions, clips, context)
            with self._timed(context):
                batch[self._lengths[name]] = np.array(list(context.map_rows(decode_clip, count)), np.int64)
            batch[name] = clips
        return batch

    def _decode(self, name: str, get_file: Callable[[int], Any], context: BatchContext, row: int) -> Any:
        file = get_file(row)
        if file is None:
            return None
        try:
            sound = read_audio(file, self._mono)
            samples = resample(sound, self._rate or sound.rate)
        except CorruptError as error:
            raise self._damage(context, row, name, error) from error
        number = int(context.numbers[row])
        self._check_rate(name, sound.rate, number)
        self._check_channels(name, len(samples), number)
        if self._mono or len(samples) == self._channels[name]:
            return samples
        return samples.repeat(self._channels[name], axis=0)

    def _decode_clip(
        self,
        name: str,
        sizes: list[int],
        positions: list[float],
        clips: NDArray[np.float32],
        context: BatchContext,
        row: int,
    ) -> int:
        """Puts the clip into its row of `clips`, and gives the number of its real samples."""
        if name in context.present and not context.present[name][row]:  # `Fill` gives it a value.
            return 0
        number = int(context.numbers[row])
        file = self._long_values.open(number, name, sizes[row])
        try:
            with raising_failure(file):
                recording = open_recording(lambda: file)
                self._check_rate(name, recording.rate, number)
                rate = self._rate or recording.rate
                if row in context.video_starts:
                    samples = read_soundtrack(recording, rate, clips.shape[-1], context.video_starts[row], self._mono)
                else:
                    samples = read_clip(recording, rate, clips.shape[-1], positions[row], self._mono)
        except CorruptError as error:
            raise self._damage(context, row, name, error) from error
        self._check_channels(name, len(samples), number)
        real: int = samples.shape[-1]
        clips[row, ..., :real] = samples
        clips[row, ..., real:] = 0
        return real

    def _check_rate(self, name: str, rate: int, number: int) -> None:
        if self._rate is not None:
            return
        expected, other_number = self._first_seen.setdefault(name, (rate, number))
        if rate != expected:
            raise UsageError(
                f"{self._reader.where(number)}, field {quote(name)}: the sound has {rate:,} samples a second, but "
                f"{self._reader.where(other_number)} has {expected:,}. Give the loader the rate that the model "
                "expects, as in sample_rate=16_000."
            )

    def _check_channels(self, name: str, channels: int, number: int) -> None:
        """A file of one channel is played on all of them. No other number has a single right reading."""
        if not self._mono and channels not in (1, self._channels[name]):
            raise UsageError(
                f"{self._reader.where(number)}, field {quote(name)}: the sound has {channels} channels, but others "
                f"have {self._channels[name]}. Leave out mono=False to get their mean, or load the two kinds apart."
            )
