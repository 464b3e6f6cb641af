"""The public function `pack`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, ParamSpec, Protocol, overload

from shardfmt.arguments import list_options
from shardfmt.convert.pack_options import AllPackOptions, PackOptions, Part
from shardfmt.convert.settings import PackSettings
from shardfmt.errors import require_pyarrow
from shardfmt.format.field import Field
from shardfmt.read.dataset import Dataset, open
from shardfmt.storage.location import Path
from shardfmt.write.parts.receipt import Receipt

Fields = dict[str, Field]


Whole = ParamSpec("Whole")
OnePart = ParamSpec("OnePart")
DryRun = ParamSpec("DryRun")
Either = ParamSpec("Either")


@dataclass(frozen=True, kw_only=True)
class _PartOptions(PackOptions):
    part: Part


@dataclass(frozen=True, kw_only=True)
class _DryRunOptions(PackOptions):
    dry_run: Literal[True]


class _Pack(Protocol[Whole, OnePart, DryRun, Either]):
    """For type checkers: what `pack` returns depends on its options."""

    @overload
    def __call__(
        self, source: Any, out: Path, *_: Whole.args, **options: Whole.kwargs
    ) -> Dataset | dict[str, Dataset]: ...
    @overload
    def __call__(
        self, source: Any, out: Path, *_: OnePart.args, **options: OnePart.kwargs
    ) -> Receipt | dict[str, Receipt]: ...
    @overload
    def __call__(
        self, source: Any, out: Path, *_: DryRun.args, **options: DryRun.kwargs
    ) -> Fields | dict[str, Fields]: ...
    @overload
    def __call__(
        self, source: Any, out: Path, *_: Either.args, **options: Either.kwargs
    ) -> Dataset | Receipt | dict[str, Any]: ...


def _takes(
    whole: Callable[Whole, Any],
    one_part: Callable[OnePart, Any],
    dry_run: Callable[DryRun, Any],
    either: Callable[Either, Any],
) -> Callable[[Any], _Pack[Whole, OnePart, DryRun, Either]]:
    return lambda function: list_options(function, either)


@_takes(PackOptions, _PartOptions, _DryRunOptions, AllPackOptions)
def pack(source: Any, out: Path, **options: Any) -> Any:
    """Write `source` to the folder `out`, and return the data set. If this raises, nothing was committed,
    but for any splits that the error names.

    `source` is one or more paths or patterns, a dict of arrays or lists, an iterable of records, a pandas frame, an
    Arrow table, or a shardfmt, PyTorch, tf.data or Hugging Face data set. `source` and `out` may be URLs. If the source
    has splits, each is written to its own folder under `out`, and the result is a dict by split. Splits share one
    class list, also if each is packed alone into a folder such as `data/test`.

    `transform` gets batches as `Dataset.take` gives them, and returns a dict of columns with any number of rows. It
    gets each record once, in this process or in `workers` others.

    With `dry_run`, the result is the schema. With `part`, it is a receipt for `shardfmt.commit`: `"K/N"` or `(K, N)`
    packs share K of N of `source`, and a bare K packs all of it as part K of `job`. See docs/many-writers.md.

    What was skipped goes to the logger "shardfmt". docs/packing.md is the guide, and docs/inputs.md has the rules.
    """
    require_pyarrow()
    # Not at the top, because these load Arrow.
    from shardfmt.convert.pack.all_splits import schemas, write_splits
    from shardfmt.convert.pack.mask_colours import with_mask_colours
    from shardfmt.convert.pack.packer import Packer
    from shardfmt.convert.pack.part import write_parts
    from shardfmt.convert.pack.tokenize import with_named_tokenizer
    from shardfmt.convert.sources.detect import sources
    from shardfmt.convert.sources.splits import split_folder

    settings = PackSettings.parse(options)
    splits, settings = with_named_tokenizer(sources(source, settings), settings)
    root = settings.locate(out)
    folders = {"": root} if list(splits) == [""] else {split: split_folder(root, split) for split in splits}
    settings = with_mask_colours(splits, folders, settings)
    results: dict[str, Any]
    if settings.share is not None:
        results = write_parts(splits, folders, settings.share.part, settings.share.of, settings)
        return results.get("", results)
    packers = [Packer(splits[split], folders[split], settings) for split in splits]
    if settings.dry_run:
        results = dict(zip(splits, schemas(packers, settings), strict=True))
    else:
        write_splits(packers, settings)
        results = {split: open(folder) for split, folder in folders.items()}
    return results.get("", results)
