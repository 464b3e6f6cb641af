import pytest

from shardfmt import Field, SchemaError


@pytest.mark.parametrize(
    "shorthand",
    ["bool", "uint8[28,28]", "float32[*,4]?", "datetime64[ns][3]", "str[*]", "json?", "image", "label[*]?", "int8[0]"],
)
def test_shorthand_survives_parsing(shorthand):
    assert str(Field.parse(shorthand)) == shorthand


def test_a_field_says_how_it_is_stored():
    assert Field.parse("label?") == Field("int64", (), nullable=True, meaning="label")
    assert Field.parse(" uint8[*, 3] ") == Field("uint8", (None, 3))
    assert [Field.parse(t).placement for t in ("int8[2]", "int8[*]", "str")] == ["record", "heap", "heap"]


@pytest.mark.parametrize(
    "shorthand",
    ["", "int", "complex64", "uint8[]", "uint8[-1]", "str[3]", "json[*]", "image[3]", "label[2]", "datetime64", 5],
)
def test_a_malformed_type_is_refused(shorthand):
    with pytest.raises(SchemaError, match="is not a type"):
        Field.parse(shorthand)


def test_arrays_cannot_be_compressed():
    with pytest.raises(SchemaError, match="zstd, for str"):
        Field("int32", (None,), codec="zstd")
