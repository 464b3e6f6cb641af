"""The kernel decodes only the part of a JPEG that it needs, and that changes no pixel of what Pillow decodes."""

import io
from random import Random

import numpy as np
import pytest
from PIL import Image, ImageFilter, _imaging

import shardfmt
from shardfmt import CorruptError, kernel
from shardfmt.kernel import image_twin
from shardfmt.media.geometry import Framing
from shardfmt.media.pictures import Pictures
from tests.media.scenes import rendered, saved
from tests.support import write

NOISE = np.random.default_rng(0).integers(0, 256, (213, 317, 3), np.uint8)
PHOTO = Image.fromarray(NOISE).filter(ImageFilter.SMOOTH)

pytestmark = pytest.mark.skipif(kernel.NAME != "c", reason="the twin leaves all decoding to Pillow")


def is_taken(data, exif=True):
    return not Pictures.of_values([data], exif).has_only_other_files


def by_pillow(monkeypatch, *arguments, **options):
    with monkeypatch.context() as patch:
        patch.setattr(kernel, "jpeg_sizes", image_twin.jpeg_sizes)
        return rendered(*arguments, **options)


def test_the_library_in_pillows_wheel_is_found():
    assert kernel.use_jpeg_library(_imaging.__file__)


@pytest.mark.parametrize(
    "settings",
    [
        *({"subsampling": number} for number in range(3)),
        {"progressive": True},
        {"restart_marker_rows": 1},
        {"keep_rgb": True},
        {"mode": "L"},
    ],
    ids=str,
)
@pytest.mark.parametrize("side", [1, 7, 30, 60, 200])
def test_leaving_out_what_is_around_a_crop_changes_no_pixel(monkeypatch, settings, side):
    data = saved(PHOTO.convert(settings.get("mode", "RGB")), "JPEG", quality=90, **settings)
    assert is_taken(data)
    for key in range(16):
        arguments = data + b"more" * (key == 0), Framing((side, side), "random_crop", crop_scale=(0.001, 1)), key
        options = {"channels": 1 if key % 4 == 3 else 3, "interpolation": "bicubic" if key % 3 else "bilinear"}
        assert np.array_equal(rendered(*arguments, **options), by_pillow(monkeypatch, *arguments, **options)), key


def test_a_rotation_in_exif_or_xmp_is_left_to_pillow_and_other_metadata_is_not():
    def xmp(value):
        return saved(PHOTO, "JPEG", xmp=b'<x:xmpmeta><rdf:Description tiff:Orientation="%d"/></x:xmpmeta>' % value)

    assert [is_taken(saved(PHOTO, "JPEG", turn)) for turn in (1, 3, 6)] == [True, False, False]
    assert [is_taken(xmp(turn)) for turn in (1, 6)] == [True, False]
    assert is_taken(saved(PHOTO, "JPEG", 6), exif=False)
    assert not is_taken(saved(PHOTO.convert("CMYK"), "JPEG"))
    assert rendered(xmp(6)).shape == (317, 213, 3)


def in_one_batch(out, files, **options):
    """On one thread, which takes them all through one decoder."""
    write(out, {"image": "bytes"}, [{"image": file} for file in files])
    data = shardfmt.open(out, types={"image": "image"})
    (batch,) = shardfmt.Loader(data, batch_size=len(files), fields="image", threads=0, **options)
    return batch


def test_a_file_without_tables_does_not_borrow_those_of_the_one_before(out):
    PHOTO.save(bare := io.BytesIO(), "JPEG", streamtype=2)
    with pytest.raises(CorruptError, match="record 1"):
        in_one_batch(out, [saved(PHOTO, "JPEG"), bare.getvalue()], image_size=32)


def test_no_file_is_changed_by_the_kind_of_file_before_it(monkeypatch, tmp_path):
    small = PHOTO.crop((0, 0, 120, 90))
    kinds = [{"subsampling": 0}, {"subsampling": 1}, {"progressive": True}, {"restart_marker_rows": 1}]
    kinds += [{"keep_rgb": True}, {"optimize": True, "quality": 30}, {}]
    files = [saved(image, "JPEG", **kind) for kind in kinds for image in (small, small.resize((33, 47)))]
    files.append(saved(small.convert("L"), "JPEG"))
    usual = saved(small, "JPEG")  # A frame of Motion JPEG has no Huffman tables, and means the usual ones.
    files.append(usual[: usual.index(b"\xff\xc4")] + usual[usual.index(b"\xff\xda") :])
    files = Random(0).choices(files, k=600)
    options = {"image_size": 20, "resize": "random_crop", "channels": 3}
    ours = in_one_batch(tmp_path / "ours", files, **options)
    monkeypatch.setattr(kernel, "jpeg_sizes", image_twin.jpeg_sizes)
    assert np.array_equal(ours, in_one_batch(tmp_path / "pillow", files, **options))


def test_a_damaged_file_gives_pillows_pixels_or_its_refusal(monkeypatch):
    def outcome(render, data):
        try:
            return render(data).tobytes()
        except CorruptError:
            return "refused"

    outcomes = []
    for seed in range(400):
        rng = Random(seed)
        data = bytearray(saved(PHOTO.crop((0, 0, 40, 24)), "JPEG", turn=1, progressive=seed % 4 == 0))
        data[rng.randrange(len(data))] = rng.randrange(256)
        data = bytes(data[: rng.randrange(len(data))] if seed % 10 == 0 else data)
        ours, theirs = outcome(rendered, data), outcome(lambda file: by_pillow(monkeypatch, file), data)
        assert ours == theirs or theirs == "refused", seed  # Pillow also parses segments that hold no pixels.
        outcomes.append(ours == "refused")
    assert 40 < sum(outcomes) < 200
