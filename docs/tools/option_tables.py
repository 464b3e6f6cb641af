"""Write the tables in docs/options.md from the definitions of the options.

python docs/tools/option_tables.py
"""

import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import shardfmt
from shardfmt.arguments import Option, choices_of, flag_of, options_of
from shardfmt.convert.pack_options import AllPackOptions
from shardfmt.load.options import LoaderOptions, RecordOptions
from shardfmt.sampling.order_options import OrderOptions

PAGE = Path(__file__).parents[1] / "options.md"

# Where the manual says more about an option. Its name in the table links there.
LOADER_GUIDES = {
    "fields cast": "tables.md#field-name-patterns",
    "fill": "reference.md#missing-values",
    "stack": "tables.md#many-columns-as-one-matrix",
    "image_size resize crop_fraction crop_scale flip normalize": "vision.md#image-classification",
    "flip_pairs": "vision.md#keypoints-and-pose",
    "augment": "vision.md#augmentation",
    "crops": "vision.md#multi-crop-simclr-and-dino",
    "mask_fill": "vision.md#semantic-segmentation",
    "exif": "vision.md#exif-rotation",
    "clip": "video.md#clips",
    "sample_rate": "audio.md#speech",
    "mono": "audio.md#stereo-and-more-channels",
    "transform batch_transform": "#transforms",
    "truncate pad": "language-models.md#padding-and-truncation",
    "shuffle lanes": "sampling.md#shuffling",
    "epoch": "ranks-and-resume.md#passes-and-epochs",
    "rank world_size": "ranks-and-resume.md#distributed-training",
    "weights": "sampling.md#mixtures",
    "mix_by": "sampling.md#balancing-classes",
    "epoch_size": "sampling.md#shorter-epochs",
    "bucket_by": "sampling.md#bucketing-by-length",
    "budget": "sampling.md#batches-by-token-budget",
    "state": "ranks-and-resume.md#resume-from-a-checkpoint",
    "threads prefetch": "bottlenecks.md#threads",
    "preload": "bottlenecks.md#preloading",
}
PACK_GUIDES = {
    "types": "inputs.md#declaring-types",
    "classes classes_from": "packing.md#train-and-test-splits",
    "min_count": "tables.md#rare-and-unseen-categories",
    "format per_file raw blocks": "inputs.md#file-formats",
    "resize decoded": "vision.md#image-classification",
    "exif": "vision.md#exif-rotation",
    "encoding delimiter decimal header quotes missing": "inputs.md#csv-encodings-delimiters-and-headers",
    "transform workers": "packing.md#preprocessing",
    "tokenizer": "language-models.md#tokenizing",
    "text": "language-models.md#sentence-pairs-and-translation",
    "chat_template": "language-models.md#chats",
    "shuffle": "packing.md#shuffling-the-stored-order",
    "append overwrite resume": "packing.md#append-overwrite-and-resume",
    "single_writer": "object-stores.md#writing",
    "job part": "many-writers.md",
    "storage_options": "object-stores.md#credentials",
}


def linked(name: str, guides: Mapping[str, str]) -> str:
    for names, guide in guides.items():
        if name in names.split():
            return f"[`{name}`]({guide})"
    return f"`{name}`"


def shown_default(value: Any) -> str:
    if value is inspect.Parameter.empty:
        return "required"
    if value is None or value == ():
        return ""
    return f'`"{value}"`' if isinstance(value, str) else f"`{value}`"


def shown_flag(name: str, option: Option) -> str:
    if option.metavar is None:
        return ""
    if name == "exif":
        return "`--exif`, `--no-exif`"
    return "`" + f"{flag_of(name)} {option.metavar}".strip() + "`"


def table(titles: list[str], rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(cells) + " |" for cells in [titles, *rows]]
    lines.insert(1, "|---" * len(titles) + "|")
    return "\n".join(lines)


def loader_table(options: Mapping[str, Option]) -> str:
    parameters = inspect.signature(shardfmt.Loader).parameters
    rows = [
        [linked(name, LOADER_GUIDES), shown_default(parameters[name].default), option.help]
        for name, option in options.items()
    ]
    return table(["option", "default", "meaning"], rows)


def pack_table() -> str:
    rows = []
    for name, option in options_of(AllPackOptions).items():
        meaning = option.help
        if choices := choices_of(AllPackOptions, name):
            meaning += " One of " + ", ".join(f"`{choice}`" for choice in choices) + "."
        rows.append([linked(name, PACK_GUIDES), shown_flag(name, option), shown_default(option.default), meaning])
    return table(["option", "flag", "default", "meaning"], rows)


def updated(page: str) -> str:
    """The text of the page, with a new table between each pair of marks."""
    record = options_of(RecordOptions)
    order = options_of(OrderOptions)
    batch = {name: option for name, option in options_of(LoaderOptions).items() if name not in record | order}
    tables = {
        "record": loader_table(record),
        "order": loader_table(order),
        "batch": loader_table(batch),
        "pack": pack_table(),
    }
    for name, text in tables.items():
        mark = f"<!-- {name} options: written by tools/option_tables.py -->"
        before, _, after = re.split(rf"(?s)({re.escape(mark)}.*?<!-- end -->)", page)
        page = f"{before}{mark}\n\n{text}\n\n<!-- end -->{after}"
    return page


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text("utf-8")), "utf-8")
