import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from shardfmt import CorruptError
from shardfmt.media.mask import decode_mask, encode_mask
from tests.media.scenes import COLOURS, palette, saved, scene

IDS = np.array([[0, 1, 2, 3], [3, 0, 0, 1]], np.uint8)


def png(depth, colour_type, width, row):
    """One row, at a depth that Pillow does not write."""
    chunks = b"IHDR" + struct.pack(">IIBBxxx", width, 1, depth, colour_type), b"IDAT" + zlib.compress(b"\0" + row)
    parts = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in (*chunks, b"IEND"))
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


FILES = {
    **{f"palette {kind}": (palette(IDS, kind), IDS) for kind in ("PNG", "BMP", "TIFF")},
    **{f"grey {kind}": (saved(IDS, kind), IDS) for kind in ("PNG", "BMP", "TIFF", "PPM")},
    **{f"16 bits {kind}": (saved(IDS * np.uint16(20_001), kind), IDS * np.uint16(20_001)) for kind in ("PNG", "TIFF")},
    "32 bits": (encode_mask(IDS * np.int64(70_000) - 1), IDS * np.int64(70_000) - 1),
    "floats": (saved(IDS.astype(np.float32), "TIFF"), IDS),
    "1 bit": (saved(IDS > 0), IDS > 0),
    "2 bits": (png(2, 0, 4, b"\x1b"), IDS[:1]),
    "4 bits": (png(4, 0, 4, b"\x01\x23"), IDS[:1]),
    "grey as RGB": (saved(np.dstack([IDS] * 3)), IDS),
    "grey with alpha": (saved(Image.fromarray(IDS).convert("LA")), IDS),
    "transparent id": (saved(IDS, transparency=0), IDS),
    "PGM with a low maximum": (b"P5 4 2 3\n" + IDS.tobytes(), IDS),
    "rotated": (saved(np.rot90(IDS).copy(), turn=6), IDS),
}


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file_gives_the_ids_that_it_stores(name):
    data, ids = FILES[name]
    assert decode_mask(data).tolist() == ids.astype(int).tolist()


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (saved(COLOURS[IDS]), "colours"),
        (png(16, 2, 1, b"\0\5" * 3), "colours"),
        (saved(IDS / np.float32(2), "TIFF"), "whole numbers"),
        (palette(scene(3)[0])[:-40], "broken"),
        (b"junk", "not an image"),
    ],
    ids=["colours", "16-bit colours", "fractions", "cut", "junk"],
)
def test_a_file_that_has_no_ids_is_refused(data, says):
    with pytest.raises(CorruptError, match=says):
        decode_mask(data)
