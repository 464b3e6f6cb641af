import numpy as np
import pytest
import tensorflow as tf

import shardfmt
from tests.convert.inputs import image_file, packed, save
from tests.support import python


def feature(items):
    if items and isinstance(items[0], bytes):
        return tf.train.Feature(bytes_list={"value": items})
    kind = "float_list" if items and isinstance(items[0], float) else "int64_list"
    return tf.train.Feature(**{kind: {"value": items}})


def example(**features):
    return tf.train.Example(features={"feature": {n: feature(v) for n, v in features.items()}}).SerializeToString()


def write(path, records, compression=""):
    with tf.io.TFRecordWriter(path, compression) as writer:
        for record in records:
            writer.write(record)
    return path


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_features_keep_their_values_and_absent_is_not_empty(compression):
    common = {"image": [image_file()], "name": ["é".encode()], "blob": [b"\xff\0"], "v": [0.5, 1.5]}
    write("t-00000-of-00002", [example(**common, id=[-(2**63)], box=[1])] * 40, compression)
    write("t-00001-of-00002", [example(**common, id=[1], box=[]), example(**common, id=[2])], compression)
    for pattern in ("t@2", "t-*", "t"):
        assert {name: (kind, values[39:]) for name, (kind, values) in packed(pattern).items()} == {
            "blob": ("bytes", [b"\xff\0"] * 3),
            "box": ("int64[*]?", [[1], [], None]),
            "id": ("int64", [-(2**63), 1, 2]),
            "image": ("image", [image_file()] * 3),
            "name": ("str", ["é"] * 3),
            "v": ("float32[2]", [[0.5, 1.5]] * 3),
        }


def test_a_sequence_example_keeps_its_lists():
    lists = {"xy": [[0.5, 1.0], [2.0, 3.0]], "word": [[b"a"], [b"b"]], "odd": [[1], [2, 3]]}
    record = tf.train.SequenceExample(
        context={"feature": {"id": feature([7])}},
        feature_lists={"feature_list": {n: {"feature": list(map(feature, steps))} for n, steps in lists.items()}},
    )
    assert packed(write("t", [record.SerializeToString()])) == {
        "id": ("int64", [7]),
        "odd": ("json", [[[1], [2, 3]]]),
        "word": ("str[*]", [["a", "b"]]),
        "xy": ("float32[*,2]", [lists["xy"]]),
    }


def test_raw_bytes_become_an_array_or_both_sizes_are_named():
    pixels = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    write("t", [example(image=[pixels.tobytes()])])
    assert packed("t", types={"image": "uint8[2,2,3]"})["image"][1] == [pixels.tolist()]
    with pytest.raises(shardfmt.SchemaError, match=r"t: record 0.*3,072 bytes.*has 12"):
        packed("t", types={"image": "uint8[32,32,3]"})


@pytest.mark.parametrize("record", [b"\xff\xfe", b"\x18\x01", b"\x0a\x02\x18\x01"])
def test_other_records_are_refused_with_the_option_that_packs_them(record):
    with pytest.raises(shardfmt.InputError, match="raw=True"):
        packed(write("t", [record]))
    assert packed("t", raw=True) == {"record": ("bytes", [record])}


def test_damage_is_found(tmp_path):
    data = (tmp_path / write("t", [example(x=[n]) for n in range(3)])).read_bytes()
    for damaged, says in [
        (data[:-6] + b"\7" + data[-5:], "record 2: it fails its CRC"),
        (data[:-1], "ends in the mid"),
    ]:
        with pytest.raises(shardfmt.InputError, match=says):
            packed(save("bad", damaged))
        assert packed("bad", on_error="skip") == {"x": ("int64", [0, 1])}


def test_tensorflow_is_not_needed():
    write("t", [example(x=[5])])
    code = "import sys; sys.modules['tensorflow'] = None; import shardfmt; print(shardfmt.pack('t', 'out')[0]['x'])"
    assert python(code) == "5\n"


@pytest.mark.usefixtures("small_chunks")
def test_a_tf_data_pipeline_runs_once():
    calls = []

    def generate():
        for number in range(100):
            calls.append(number)
            yield {"t": np.ones(1 + number // 99, np.int32), "s": b"\xff"}, number

    specs = {"t": tf.TensorSpec([None], tf.int32), "s": tf.TensorSpec([], tf.string)}, tf.TensorSpec([], tf.uint8)
    found = packed(tf.data.Dataset.from_generator(generate, output_signature=specs))
    assert {name: (kind, values[-1]) for name, (kind, values) in found.items()} == {
        "t": ("int32[*]", [1, 1]),
        "s": ("bytes", b"\xff"),
        "y": ("uint8", 99),
    }
    assert calls == list(range(100))
    with pytest.raises(shardfmt.UsageError, match="never ends"):
        packed(tf.data.Dataset.range(3).repeat())
