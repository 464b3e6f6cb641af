"""Generated schemas and records."""

import math

import numpy as np
from hypothesis import strategies as st

from shardfmt import Field
from shardfmt.format.field import ELEMENT_SIZES

DTYPES = [d for d in ELEMENT_SIZES if not d.startswith("datetime")] + ["datetime64[ns]", "datetime64[D]"]
TEXT = st.text(st.characters(exclude_categories=["Cs"]), max_size=8) | st.just("la\0" * 40)
JSON = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner | st.none(), max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=4,
)
SHAPES = st.lists(st.none() | st.integers(0, 3), max_size=3).map(tuple)
OTHERS = ["str", "bytes", "json", "str[*]", "bytes[*]", "image", "label", "label[*]", "uint16[8200]", "int8[3000]"]
FIELDS = st.builds(Field, st.sampled_from(DTYPES), SHAPES, st.booleans()) | st.builds(
    lambda kind, mark: Field.parse(kind + mark), st.sampled_from(OTHERS), st.sampled_from(["", "?"])
)
SCHEMAS = st.dictionaries(TEXT, FIELDS, min_size=1, max_size=5)


@st.composite
def arrays(draw, field):
    """Any bits at all, in either byte order and any memory layout."""
    shape = [draw(st.integers(0, 3)) if n is None else n for n in field.shape]
    size = math.prod(shape) * field.numpy_dtype.itemsize
    seeds = st.binary(min_size=1, max_size=24) | st.sampled_from([b"\xff", b"\x01\0\x80\x7f", b"\x01\x7c", b"\0\x80"])
    data = np.resize(np.frombuffer(draw(seeds), np.uint8), size)
    array = (data & 1 if field.dtype == "bool" else data).view(field.numpy_dtype).reshape(shape)
    if field.meaning:
        array = np.asarray(array & 0xFF)
    if field.dtype != "bfloat16" and draw(st.booleans()):
        array = array.byteswap().view(array.dtype.newbyteorder())
    if shape:
        array = draw(st.sampled_from([array, np.asfortranarray(array), array[::-1].copy()[::-1]]))
    return array


def values(field):
    if field.is_array:
        present = arrays(field)
    else:
        item = {"str": TEXT, "bytes": st.binary(max_size=8) | st.just(bytes(99)), "json": JSON}[field.dtype]
        present = st.lists(item, max_size=3) if field.shape else item
    return st.none() | present if field.nullable else present


@st.composite
def data_sets(draw):
    """A schema, records, and options for the writer."""
    schema = draw(SCHEMAS)
    rows = draw(st.lists(st.tuples(*map(values, schema.values())), max_size=7))
    options = {"shard_size": draw(st.sampled_from([1, 100, 400, 10**6])), "compress": draw(st.booleans())}
    return schema, [dict(zip(schema, row, strict=True)) for row in rows], options
