"""The inner loops: compiled C if the install built it, and otherwise the same functions from the two twins.

`SHARDFMT_KERNEL=numpy` forces the twin, and `SHARDFMT_KERNEL=c` makes it an error for the C to be missing.
"""

import importlib
import os
from types import ModuleType
from typing import TYPE_CHECKING

from shardfmt.errors import DependencyError, UsageError, quote
from shardfmt.kernel import image_twin, twin


def _compiled() -> ModuleType | None:
    wanted = os.environ.get("SHARDFMT_KERNEL", "")
    if wanted not in ("", "c", "numpy"):
        raise UsageError(f'SHARDFMT_KERNEL is "c" or "numpy", found {quote(wanted)}.')
    try:
        return None if wanted == "numpy" else importlib.import_module("shardfmt.kernel.native")
    except ImportError as error:
        if wanted:
            raise DependencyError(
                'SHARDFMT_KERNEL is "c", but the compiled kernel is not installed. '
                "Install a C compiler and Python's headers, and then install shardfmt again."
            ) from error
        return None


_native = _compiled()

NAME = "c" if _native else "numpy"
DESCRIPTION = (
    f"c, with {_native.use_instructions().upper()}" if _native else "numpy, which is slower than the compiled one"
)

if TYPE_CHECKING:
    _chosen = twin
    _for_images = image_twin
else:
    _chosen = _native or twin
    _for_images = _native or image_twin

locate = _chosen.locate
gather_heads = _chosen.gather_heads
gather_fields = _chosen.gather_fields
number_texts = _chosen.number_texts
natural_keys = _chosen.natural_keys
split_cells = _chosen.split_cells
count_byte = _chosen.count_byte
parse_integers = _chosen.parse_integers
permute = _chosen.permute
measure = _chosen.measure
gather_values = _chosen.gather_values
split = _chosen.split
pad = _chosen.pad
hash_ranges = _chosen.hash_ranges
build_heap = _chosen.build_heap
build_heads = _chosen.build_heads
feistel = _chosen.feistel
count_up = _chosen.count_up
advise = _chosen.advise
advise_file = _chosen.advise_file
read_ranges = _chosen.read_ranges
use_jpeg_library = _for_images.use_jpeg_library
jpeg_sizes = _for_images.jpeg_sizes
twister = _for_images.twister
render = _for_images.render
warp_values = _for_images.warp_values
