"""A long list of classes costs nothing until it is used."""

import pickle
import tracemalloc

import numpy as np
import pytest

import shardfmt
from tests import forge
from tests.support import cli, write

NAMES = [f"user {number}" for number in range(50_000)]


@pytest.fixture
def many(out):
    classes = {"few": ["a", "b"], "item": NAMES[::-1], "user": NAMES}
    return write(out, dict.fromkeys(classes, "label"), [dict.fromkeys(classes, 1)], classes=classes)


def test_opening_loading_and_pickling_make_no_object_for_a_name(many):
    size = (many / "index.msgpack").stat().st_size
    next(iter(shardfmt.Loader(many, batch_size=1)))
    tracemalloc.start()
    views = shardfmt.concat({"a": many, "b": many}).with_columns({"z": np.zeros(2)})
    loader = pickle.loads(pickle.dumps(shardfmt.Loader(views, batch_size=2)))
    assert next(iter(loader))["user"].tolist() == [1, 1]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 5 * size  # Four copies of the file. A name as an object takes six times its bytes there.
    assert views.classes("user") == NAMES


def test_the_lists_survive_a_pickle_and_an_append(many):
    write(many, None, [{"few": "c", "item": "user 0", "user": "new"}], mode="append")
    ds = pickle.loads(pickle.dumps(shardfmt.open(many)))
    assert [ds.classes(name) for name in ds.schema] == [["a", "b", "c"], NAMES[::-1], [*NAMES, "new"]]
    assert ds[1] == {"few": 2, "item": 49_999, "user": 50_000}


@pytest.mark.parametrize("name", ["user 1", 7, [[]] * 9, {"a": 1}, b"bytes"])
def test_a_bad_name_in_a_long_list_is_refused_when_the_list_is_used_and_by_verify(many, name):
    forge.edit_index(many, lambda body: body["classes"]["user"].append(name))
    with pytest.raises(shardfmt.CorruptError, match=r"index\.msgpack: the index is damaged"):
        shardfmt.open(many).classes("user")
    if name == 7:
        assert cli("verify", many).returncode == 1
