"""The options of `pack`, defined once for Python and for the command line. Importing this file loads no reader."""

import codecs
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from shardfmt.arguments import Options, choices_of, described, option
from shardfmt.errors import UsageError, listing
from shardfmt.storage.size import SHARD_SIZE

if TYPE_CHECKING:
    from shardfmt.format.field import Field
    from shardfmt.read.dataset import PathOrDataset

Format = Literal[
    "arrays",
    "arrow",
    "coco",
    "csv",
    "hdf5",
    "images",
    "jsonl",
    "megatron",
    "parquet",
    "text",
    "tfrecord",
    "tokens",
    "webdataset",
]
Part = int | str | tuple[int, int]

EXPORT_FORMATS = ("tfrecord", "parquet", "npz")


@dataclass(frozen=True, kw_only=True)
class InputOptions(Options):
    """These decide which records are written. A resumed run, and every part of a job, must have the same."""

    types: "Mapping[str, str | Field] | None" = described(
        None, "Declare a field's type. The name may be a pattern, such as `C*`.", "NAME=TYPE"
    )
    fields: Sequence[str] | None = described(None, "Keep only these fields, in this order.", "A,B")
    rename: Mapping[str, str] | None = described(None, "Rename a field. Other options may use either name.", "OLD=NEW")
    classes: Mapping[str, Sequence[str]] | None = described(
        None, 'The class names of label fields, in order: `{"label": ["cat", "dog"]}`.'
    )
    classes_from: "PathOrDataset | None" = described(
        None, "Number classes as this data set does, and refuse other names.", "DATASET"
    )
    min_count: int | None = described(
        None, "Give rarer class names, and those that the training split lacks, the class `<unk>`.", "N"
    )
    format: Format | None = described(None, "The format of the input, if it cannot be detected.", "NAME")
    root: str | os.PathLike[str] | None = described(
        None, "The folder of the files that a table lists. For media, the default is the table's own folder.", "FOLDER"
    )
    resize: int | None = described(
        None, "Shrink larger images and their targets, or videos, to this shorter side.", "N"
    )
    decoded: bool = described(
        False, "Store images as upright RGB pixels, `image[*,*,3]`, which load with no decoding.", ""
    )
    pixels: str | Sequence[int] | None = described(
        None, "Store images as plain `uint8[H,W,3]` arrays, scaled and cropped at the centre. Not with targets.", "HxW"
    )
    exif: bool | None = described(
        None, "Whether targets were made for the image after its EXIF rotation. If not, it is stored without.", ""
    )
    per_file: bool = described(False, "Make one record of each array file or text file.", "")
    raw: bool = described(False, "Pack each record of a TFRecord file as the bytes field `record`.", "")
    blocks: int | None = described(
        None,
        "Join the tokens, and cut them into blocks of this length. Other fields and the remainder are dropped.",
        "N",
    )
    dtype: str | None = described(None, "The type of the tokens, such as `uint16`.", "TYPE")
    eos: int | None = described(None, "Put this token after each document.", "N")
    encoding: str | None = described(None, "The encoding of text files, such as `gbk` or `cp1252`.", "NAME")
    delimiter: str | None = described(None, "What separates cells, such as `;`, `::` or `tab`.", "TEXT")
    decimal: str | None = described(None, "The decimal mark: `.` or `,`.", "MARK")
    header: int | None = described(None, "The line that names the columns, or 0 if none does.", "N")
    quotes: bool = described(True, "Quotes enclose CSV cells. Switch this off if they are plain text.", "")
    missing: Sequence[str] = described((), "Read this text as a missing value. It may be repeated.", "TEXT")
    transform: Callable[[dict[str, Any]], Mapping[str, Any]] | str | None = described(
        None, "A function from a batch of columns to the batch to store.", "MODULE:FUNCTION"
    )
    tokenizer: str | os.PathLike[str] | None = described(
        None,
        "Store text or chats as `input_ids`: a name on the Hugging Face Hub, a `tokenizer.json` or its folder.",
        "NAME",
    )
    text: str | Sequence[str] = described(
        (),
        "What to tokenize: a field, `A,B` for a pair, or `NAME=FIELD` to name the result. It may be repeated.",
        "FIELD",
    )
    chat_template: str | os.PathLike[str] | None = described(
        None, "A Jinja file that replaces the tokenizer's chat template.", "FILE"
    )
    shuffle: bool = described(False, "Store the records in a random order, the same in every run.", "")
    on_error: Literal["raise", "skip"] = described(
        "raise", "Stop at a bad record, or skip it and list it with its cause.", "ACTION"
    )


@dataclass(frozen=True, kw_only=True)
class PackOptions(InputOptions):
    """All options but `part` and `dry_run`, which change what `pack` returns."""

    metadata: Mapping[str, Any] | None = described(None, "A JSON-like dict to store in the index.")
    shard_size: int | str = described(SHARD_SIZE, "The size of a shard file: bytes, or text such as `1GB`.", "SIZE")
    compress: bool = described(False, "Compress each `str`, `bytes` and `json` value with zstd.", "")
    workers: int | None = described(
        None, "Processes for a transform or a tokenizer, and threads for media. The files written are the same.", "N"
    )
    append: bool = described(
        False, "Add to the data set that is already there, with its types. New classes follow the stored ones.", ""
    )
    overwrite: bool = described(False, "Replace the data set that is already there.", "")
    resume: bool = described(
        False, "Keep the shards that the same run finished before it was stopped, and continue.", ""
    )
    single_writer: bool = described(
        False, "Promise that nobody else writes there now. Some stores need that for an append or an overwrite.", ""
    )
    job: str | None = described(None, "A name that keeps these parts apart from those of other jobs.", "NAME")
    progress: bool = described(False, "Show a progress bar, if standard error is a terminal.")
    storage_options: Mapping[str, Any] | None = described(None, "Options for the driver of every URL.")


@dataclass(frozen=True, kw_only=True)
class AllPackOptions(PackOptions):
    part: Part | None = described(None, "Pack share K of N, counted from 0, for a later commit.", "K/N")
    dry_run: bool = described(
        False, "Read the input and show the schema, but write nothing. Images are not checked.", ""
    )

    def check(self) -> None:
        for name in ("format", "decimal", "on_error"):
            choices = choices_of(InputOptions, name) or (".", ",")
            self._need(name, getattr(self, name) in (None, *choices), f"one of {listing(choices)}")
        for name, least in {"resize": 1, "blocks": 1, "min_count": 1, "header": 0}.items():
            value = getattr(self, name)
            if value is not None:
                self._need(name, isinstance(value, int) and value >= least, f"a whole number of at least {least}")
        self._need("workers", self.workers is None or self.workers >= 1, "a whole number of at least 1")
        self._need_booleans("exif", "shuffle", "per_file", "single_writer")
        if self.delimiter is not None:
            is_valid = isinstance(self.delimiter, str) and re.fullmatch(r"[^\r\n]+", self.delimiter)
            self._need("delimiter", is_valid, 'one or more characters on one line, or "tab"')
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise UsageError(f"There is no encoding {self.encoding!r}. Try utf-8, cp1252 or gbk.") from None
        texts = [self.text] if isinstance(self.text, str) else self.text or ()
        are_texts = isinstance(texts, Sequence) and all(isinstance(text, str) for text in texts)
        self._need("text", are_texts, 'a field\'s name, "A,B", or a list such as ["source", "labels=target"]')
        self._need("chat_template", isinstance(self.chat_template, str | os.PathLike | None), "the path of a file")
        self._check_combinations()

    def _check_combinations(self) -> None:
        for name in ("text", "chat_template"):
            if getattr(self, name) and not self.tokenizer:
                raise UsageError(f"{option(name)} needs {option('tokenizer')}.")
        if self.part is None and self.job is not None:
            raise UsageError(f"{option('job')} names a set of parts, so it needs {option('part')}.")
        if self.part is not None and (self.overwrite or self.dry_run):
            other = option("overwrite" if self.overwrite else "dry_run", True)
            raise UsageError(f"{option('part')} cannot be used with {other}. To overwrite, pass that to commit.")
        if self.part is not None and self.shuffle:
            raise UsageError(
                f"{option('shuffle', True)} cannot be used with {option('part')}, because a part holds only "
                f"its share of the records. Commit the parts, and pack that data set with {option('shuffle', True)}."
            )
        if (self.resize or self.decoded) and self.pixels is not None:
            other = option("resize") if self.resize else option("decoded", True)
            raise UsageError(f"Choose one of {other} and {option('pixels')}.")
        if not (self.blocks or self.tokenizer) and (self.dtype or self.eos is not None or self.format == "tokens"):
            others = f"{option('dtype')}, {option('eos')} and {option('format', 'tokens')}"
            raise UsageError(f"{others} need {option('blocks')}, the length of a block.")
