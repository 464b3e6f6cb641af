import pytest

from shardfmt import Field, SchemaError
from shardfmt.format.field import with_meaning


@pytest.mark.parametrize(
    ("shorthand", "dtype", "shape"),
    [
        ("mask", "bytes", ()),
        ("audio?", "bytes", ()),
        ("boxes", "float32", (None, 4)),
        ("image[*,*,3]", "uint8", (None, None, 3)),
        ("image[32,32,1]?", "uint8", (32, 32, 1)),
    ],
)
def test_a_meaning_says_how_it_is_stored(shorthand, dtype, shape):
    field = Field.parse(shorthand)
    assert (field.dtype, field.shape, str(field)) == (dtype, shape, shorthand)


@pytest.mark.parametrize(
    "shorthand", ["mask[3]", "audio[*]", "boxes[*,5]", "map[*]", "points[*,17,2]", "image[3,8,8]", "image[*,*,*]"]
)
def test_a_shape_that_a_meaning_cannot_have_is_refused(shorthand):
    with pytest.raises(SchemaError, match="is not a type"):
        Field.parse(shorthand)


def test_a_stored_field_takes_a_meaning_and_keeps_its_shape_and_its_nulls():
    cases = {
        "bytes?": "audio",
        "image": "mask",
        "uint8[8,8,3]": "image",
        "uint8[28,28]": "image",
        "float32[*,4]": "boxes",
    }
    found = [str(with_meaning(Field.parse(stored), meaning)) for stored, meaning in cases.items()]
    assert found == ["audio?", "mask", "image[8,8,3]", "image[28,28]", "boxes"]
    assert with_meaning(Field("bytes", codec="zstd"), "image") == Field.parse("image")


@pytest.mark.parametrize(
    ("stored", "wanted", "says"),
    [
        ("str", "image", "stored as bytes"),
        ("float64[*,4]", "boxes", r"stored as float32\[\*,4\]"),
        ("uint8[3,8,8]", "image", "1 or 3"),
        ("uint8[8,8,3]", "image[*,*,3]", "another shape"),
        ("int64", "int32", "not as int32"),
    ],
)
def test_a_meaning_that_does_not_fit_is_refused_with_the_cause(stored, wanted, says):
    with pytest.raises(SchemaError, match=says):
        with_meaning(Field.parse(stored), wanted)
