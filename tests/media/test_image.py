import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

from shardfmt import CorruptError
from shardfmt.media.geometry import Framing
from shardfmt.media.image import check_image, decode_image
from tests.media.scenes import rendered

PHOTO = Image.fromarray(load_sample_image("flower.jpg"))
SMALL = PHOTO.resize((60, 40))


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def distance(pixels, image):
    expected = np.atleast_3d(np.asarray(image))
    assert (pixels.dtype, pixels.shape) == (np.uint8, expected.shape)
    return np.abs(pixels.astype(int) - expected).mean()


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("JPEG", m) for m in ("RGB", "L", "CMYK")]
    + [("PNG", m) for m in ("RGB", "L", "P", "1", "RGBA", "LA")]
    + [("WEBP", "RGB"), ("TIFF", "RGB"), ("TIFF", "CMYK"), ("GIF", "P"), ("BMP", "RGB")],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_kind_gives_its_pixels(kind, mode, channels):
    image = SMALL.convert(mode)
    data = saved(image, kind, quality=98, subsampling=0) if kind in ("JPEG", "WEBP") else saved(image, kind)
    check_image(data)
    pixels = decode_image(data, channels=channels)
    assert distance(pixels, image.convert("RGB").convert("RGB" if channels == 3 else "L")) < 5
    assert pixels.flags.writeable
    assert rendered(data, Framing((9, 7)), channels=channels).shape == (9, 7, channels)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_and_not_clipped(kind):
    deep = Image.fromarray(np.array([[0, 257, 32896, 65535]], np.uint16))
    assert decode_image(saved(deep, kind))[0, :, 1].tolist() == [0, 1, 128, 255]


def test_what_is_transparent_is_laid_on_white():
    rgba = Image.fromarray(np.array([[[0, 0, 0, 0], [0, 0, 0, 128], [9, 9, 9, 255]]], np.uint8))
    assert decode_image(saved(rgba, "PNG"))[0, :, 0].tolist() == [255, 127, 9]
    keyed = saved(Image.fromarray(np.array([[0, 1]], np.uint8)).convert("P"), "PNG", transparency=0)
    assert decode_image(keyed)[0, :, 0].tolist() == [255, 1]


@pytest.mark.parametrize("turn", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_orientation_is_applied_once(kind, turn):
    (exif := Image.Exif())[0x0112] = turn
    data = saved(SMALL, kind, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(saved(SMALL, "PNG", exif=exif))))
    assert distance(decode_image(data), upright) < 9
    assert distance(rendered(data, Framing((10, 20))), ImageOps.fit(upright, (20, 10), Image.BILINEAR)) < 9
    if kind != "TIFF":
        assert distance(decode_image(data, exif=False), SMALL) < 9


@pytest.mark.parametrize("size", [(224, 224), (50, 80), (20, 700), (500, 500)])
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_resizing_agrees_with_pillow(size, kind):
    data, wide_first = saved(PHOTO, kind, quality=98), size[::-1]
    expected = {
        "crop": ImageOps.fit(PHOTO, wide_first, Image.BILINEAR),
        "pad": ImageOps.pad(PHOTO, wide_first, Image.BILINEAR),
        "stretch": PHOTO.resize(wide_first, Image.BILINEAR),
    }
    for resize, image in expected.items():
        assert distance(rendered(data, Framing(size, resize)), image) < 4, resize


@pytest.mark.parametrize("size", [190, 130, 70])
def test_shrinking_does_not_alias(size):
    stripes = Image.fromarray(np.tile(np.array([0, 255], np.uint8), (256, 128)))
    pillows = np.asarray(stripes.resize((size, size), Image.BILINEAR)).std()
    assert rendered(saved(stripes, "PNG"), Framing((size, size))).std() < pillows + 20


def test_a_random_crop_depends_only_on_what_is_drawn():
    def crop(seed):
        return rendered(saved(PHOTO, "JPEG"), Framing((8, 8), "random_crop"), seed)

    assert crop(1).tobytes() == crop(1).tobytes()
    assert len({crop(seed).tobytes() for seed in range(20)}) == 20


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF"])
@pytest.mark.parametrize("read", [decode_image, check_image, lambda data: rendered(data, Framing((10, 600)))])
def test_a_file_cut_short_is_refused(kind, read):
    data = saved(PHOTO, kind)
    for broken in (data[: len(data) // 2], data[:20], b""):
        with pytest.raises(CorruptError):
            read(broken)


@pytest.mark.parametrize("side", [9000, 12_000, 60_000])
def test_too_many_pixels_are_refused_before_decoding(side):
    png, jpeg = bytearray(saved(SMALL, "PNG")), bytearray(saved(SMALL, "JPEG"))
    struct.pack_into(">II", png, 16, side, side)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, side, side)
    for data in (png, jpeg):
        for read in (decode_image, rendered):
            with pytest.raises(CorruptError, match="limit of 80,000,000 pixels"):
                read(bytes(data))
