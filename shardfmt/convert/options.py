"""The options of `pack`, defined once for Python and for the command line. Importing this file loads no reader."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from shardfmt.options import Option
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


class InputOptions(TypedDict, total=False):
    """These decide which records are written. A resumed run, and every part of a job, must have the same."""

    types: Annotated[
        "Mapping[str, str | Field] | None",
        Option(None, "Declare a field's type. The name may be a pattern, such as C*.", "NAME=TYPE"),
    ]
    fields: Annotated[Sequence[str] | None, Option(None, "Keep only these fields.", "A,B")]
    rename: Annotated[Mapping[str, str] | None, Option(None, "Rename a field.", "OLD=NEW")]
    classes: Annotated[Mapping[str, Sequence[str]] | None, Option(None, "The class names of label fields, in order.")]
    classes_from: Annotated["PathOrDataset | None", Option(None, "Number classes as this data set does.", "DATASET")]
    format: Annotated[Format | None, Option(None, "The format of the input, if it cannot be detected.", "NAME")]
    root: Annotated[
        str | os.PathLike[str] | None,
        Option(
            None,
            "The folder of the files that a table lists. Images default to the table's own folder. "
            "A bytes field reads files only with this option.",
            "FOLDER",
        ),
    ]
    resize: Annotated[int | None, Option(None, "Shrink images to this shorter side, with masks and boxes.", "N")]
    decoded: Annotated[bool, Option(False, "Store images as pixels, which load with no decoding.", "")]
    pixels: Annotated[str | Sequence[int] | None, Option(None, "Store images as raw uint8[H,W,3] arrays.", "HxW")]
    per_file: Annotated[bool, Option(False, "Make one record of each array file or text file.", "")]
    raw: Annotated[bool, Option(False, "Pack each record of a TFRecord file as bytes.", "")]
    blocks: Annotated[int | None, Option(None, "Cut tokens into blocks of this length.", "N")]
    dtype: Annotated[str | None, Option(None, "The type of the tokens, such as uint16.", "TYPE")]
    eos: Annotated[int | None, Option(None, "Put this token after each document.", "N")]
    encoding: Annotated[str | None, Option(None, "The encoding of text files, such as gbk or cp1252.", "NAME")]
    delimiter: Annotated[str | None, Option(None, 'What separates cells, such as ";", "::" or "tab".', "TEXT")]
    decimal: Annotated[str | None, Option(None, 'The decimal mark: "." or ",".', "MARK")]
    header: Annotated[int | None, Option(None, "The line that names the columns, or 0 if none does.", "N")]
    quotes: Annotated[bool, Option(True, "Quotes enclose CSV cells. Switch this off if they are plain text.", "")]
    missing: Annotated[Sequence[str], Option((), "Read this text as a missing value.", "TEXT")]
    transform: Annotated[
        Callable[[dict[str, Any]], Mapping[str, Any]] | str | None,
        Option(None, "A function from a batch of columns to the batch to store.", "MODULE:FUNCTION"),
    ]
    tokenizer: Annotated[
        str | os.PathLike[str] | None,
        Option(None, "Store text as input_ids: a name on the Hugging Face Hub, or a tokenizer.json.", "NAME"),
    ]
    shuffle: Annotated[bool, Option(False, "Store the records in a random order, the same in every run.", "")]
    on_error: Annotated[
        Literal["raise", "skip"], Option("raise", "Stop at a bad record, or skip it and list it.", "ACTION")
    ]


class PackOptions(InputOptions, total=False):
    """All options but `part` and `dry_run`, which change what `pack` returns."""

    metadata: Annotated[Mapping[str, Any] | None, Option(None, "A JSON-like dict to store in the index.")]
    shard_size: Annotated[int | str, Option(SHARD_SIZE, "The size of a shard file.", "SIZE")]
    compress: Annotated[bool, Option(False, "Compress str, bytes and json fields with zstd.", "")]
    workers: Annotated[
        int | None, Option(None, "Processes for a transform or a tokenizer, and threads for images.", "N")
    ]
    append: Annotated[bool, Option(False, "Add to the data set that is already there.", "")]
    overwrite: Annotated[bool, Option(False, "Replace the data set that is already there.", "")]
    resume: Annotated[bool, Option(False, "Continue from where the same run was stopped.", "")]
    single_writer: Annotated[
        bool, Option(False, "Nobody else writes there now: change a store that cannot keep writers apart.", "")
    ]
    job: Annotated[str | None, Option(None, "A name that keeps these parts apart from those of other jobs.", "NAME")]
    progress: Annotated[bool, Option(False, "Show a progress bar, if standard error is a terminal.")]
    storage_options: Annotated[Mapping[str, Any] | None, Option(None, "Options for the driver of every URL.")]


class AllPackOptions(PackOptions, total=False):
    part: Annotated[Part | None, Option(None, "Pack share K of N, counted from 0, for a later commit.", "K/N")]
    dry_run: Annotated[bool, Option(False, "Find the schema, and write nothing.", "")]
