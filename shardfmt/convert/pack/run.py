"""The public function `pack`."""

import inspect
from typing import Any, Literal, overload

from typing_extensions import Unpack

from shardfmt.convert.options import AllPackOptions, PackOptions, Part
from shardfmt.convert.settings import PackSettings
from shardfmt.errors import require_pyarrow
from shardfmt.format.field import Field
from shardfmt.options import documents, options_of
from shardfmt.read.dataset import Dataset, open
from shardfmt.storage.location import Path
from shardfmt.write.parts.receipt import Receipt

Fields = dict[str, Field]


@overload
def pack(
    source: Any, out: Path, *, part: None = None, dry_run: Literal[False] = False, **options: Unpack[PackOptions]
) -> Dataset | dict[str, Dataset]: ...
@overload
def pack(source: Any, out: Path, *, part: Part, **options: Unpack[PackOptions]) -> Receipt | dict[str, Receipt]: ...
@overload
def pack(
    source: Any, out: Path, *, dry_run: Literal[True], **options: Unpack[PackOptions]
) -> Fields | dict[str, Fields]: ...
@overload
def pack(source: Any, out: Path, **options: Unpack[AllPackOptions]) -> Dataset | Receipt | dict[str, Any]: ...
@documents(AllPackOptions)
def pack(source: Any, out: Path, **options: Any) -> Any:
    """Write `source` to the folder `out`, and return the data set. If this raises, `out` is unchanged.

    `source` is one or more paths or patterns, a dict of arrays or lists, an iterable of records, a pandas frame, an
    Arrow table, or a shardfmt, PyTorch, tf.data or Hugging Face data set. `source` and `out` may be URLs. If the source
    has splits, each is written to its own folder under `out`, and the result is a dict by split. Splits share one
    class list, also if each is packed alone into a folder such as `data/test`.

    `transform` gets batches as `Dataset.take` gives them, and returns a dict of columns with any number of rows. It
    gets each record once, in this process or in `workers` others.

    With `dry_run`, the result is the schema. With `part`, it is a receipt for `shardfmt.commit`: `"K/N"` or `(K, N)`
    packs share K of N of `source`, and a bare K packs all of it as part K of `job`. See docs/many-writers.md.

    What was skipped goes to the logger "shardfmt". docs/packing.md has the details of each option.
    """
    require_pyarrow()
    # Not at the top, because these load Arrow.
    from shardfmt.convert.pack.packer import Packer, write_splits
    from shardfmt.convert.pack.part import write_parts
    from shardfmt.convert.sources.detect import sources
    from shardfmt.convert.sources.splits import split_folder

    settings = PackSettings(options)
    found, root = sources(source, settings), settings.locate(out)
    folders = {"": root} if list(found) == [""] else {split: split_folder(root, split) for split in found}
    results: dict[str, Any]
    if settings.part is not None:
        results = write_parts(found, folders, *settings.part, settings)
    elif settings.dry_run:
        results = {split: Packer(found[split], folders[split], settings).schema() for split in found}
    else:
        write_splits([Packer(found[split], folders[split], settings) for split in found], settings)
        results = {split: open(folder) for split, folder in folders.items()}
    return results.get("", results)


# For `help()` and notebooks, which do not read `Unpack`.
vars(pack)["__signature__"] = inspect.Signature(
    [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in ("source", "out")]
    + [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=each.default)
        for name, each in options_of(AllPackOptions).items()
    ]
)
