import numpy as np
import pytest
from PIL import Image

import shardfmt
from shardfmt import SchemaError, Writer
from shardfmt.media.mask import decode_mask
from tests.support import write


@pytest.mark.parametrize("dtype", ["float32", "int64", None])
@pytest.mark.parametrize("in_batch", [False, True])
@pytest.mark.parametrize(("box", "says"), [([10, 20, 5, 40], "x, y, width, height"), ([0, 9, 5, 8], "y2 < y1")])
def test_a_box_that_ends_before_it_begins_is_refused(out, dtype, in_batch, box, says):
    good, bad = (rows if dtype is None else np.array(rows, dtype) for rows in ([[0, 0, 1, 1]], [[0, 0, 0, 0], box]))
    with Writer(out, {"boxes": "boxes"}) as writer:
        writer.write({"boxes": good})
        with pytest.raises(SchemaError, match=f'record {1 + in_batch}, field "boxes".*{says}'):
            writer.write_batch({"boxes": [good, bad]}) if in_batch else writer.write({"boxes": bad})


def test_boxes_may_be_empty_and_are_rounded_in_silence_but_must_be_finite(out):
    write(out, {"boxes": "boxes"}, [{"boxes": rows} for rows in ([], np.array([]), [[0.1, 0, 1, 1]])])
    assert [boxes.shape for boxes in shardfmt.open(out).column("boxes")] == [(0, 4), (0, 4), (1, 4)]
    with pytest.raises(SchemaError, match="not finite"):
        write(out, None, [{"boxes": [[0, 0, np.nan, 1]]}], mode="append")


def test_a_mask_may_be_given_as_its_ids(out):
    (indexed := Image.fromarray(np.array([[3, 9]], np.uint8))).putpalette(bytes(range(48)))
    write(out, {"mask": "mask"}, [{"mask": ids} for ids in (np.array([[0, 255]]), [[7, 65535]], indexed)])
    found = [decode_mask(data).tolist() for data in shardfmt.open(out).column("mask")]
    assert found == [[[0, 255]], [[7, 65535]], [[3, 9]]]
    for ids, says in (([[-1]], "would become"), (np.zeros((2, 2, 3), int), "shape"), ("a.png", "not an image file")):
        with pytest.raises(SchemaError, match=says):
            write(out, None, [{"mask": ids}], mode="append")


def test_parts_with_decoded_images_of_two_sizes_stay_images(out):
    receipts = []
    for part in (0, 1):
        with shardfmt.PartWriter(out, {"x": f"image[2,{part + 2},3]"}, job="j", part=part) as writer:
            writer.write({"x": np.ones((2, part + 2, 3), np.uint8)})
        receipts.append(writer.receipt)
    assert str(shardfmt.commit(out, receipts).schema["x"]) == "image[2,*,3]"
