import json
import os
import sys

import numpy as np
import pytest

import shardfmt
from shardfmt.read.dataset import reader_of
from tests.convert.inputs import contents, image_file, packed, save, warned
from tests.support import files

VOCABULARY = {"[UNK]": 0, "a": 1, "b": 2, "</s>": 3, "far": 300}
TOKENIZER = {
    "version": "1.0",
    "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0},
    **dict.fromkeys(["padding", "normalizer", "post_processor", "decoder"]),
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "vocab": VOCABULARY, "unk_token": "[UNK]"},
}


def lines(count):
    return save("t.jsonl", "".join(json.dumps({"n": n}) + "\n" for n in range(count)))


def test_a_transform_gets_what_take_gives_and_passed_fields_keep_their_types(caplog):
    save("a.jpg", image_file())
    save("t.csv", "file,y,n,v,s\na.jpg,dog,1,1 2,x\na.jpg,cat,,3,\n")
    types = {"file": "image", "y": "label", "v": "int8[*]"}
    plain, seen = shardfmt.pack("t.csv", "plain", types=types), []

    def transform(batch):
        seen.append(batch)
        return {**batch, "again": batch["y"], "half": np.full(2, 0.5)}

    made = shardfmt.pack("t.csv", "out", types=types | {"half": "float16"}, transform=transform)
    assert repr(seen) == repr([plain.take([0, 1])])
    assert contents(made) == contents(plain) | {"again": ("label", [1, 0]), "half": ("float16", [0.5, 0.5])}
    assert made.classes("y") == made.classes("again") == ["cat", "dog"]
    assert not warned(caplog)


def test_workers_change_no_byte_and_rows_may_come_and_go():
    def transform(batch):
        return {"n": batch["n"][batch["n"] % 3 == 0].repeat(2)}

    here = shardfmt.pack(lines(5000), "here", transform=transform)
    shardfmt.pack("t.jsonl", "there", transform=transform, workers=2)
    assert here.column("n").tolist() == np.arange(0, 5000, 3).repeat(2).tolist()
    assert files("here") == files("there")


@pytest.mark.parametrize("workers", [None, 2])
def test_an_error_names_the_input_record_or_it_is_skipped(workers):
    options = {"transform": lambda batch: {"n": [n + 0 // (n - 1234) for n in batch["n"].tolist()]}, "workers": workers}
    with pytest.raises(shardfmt.InputError, match=r"t\.jsonl: line 1,235: the transform raised ZeroDivisionError"):
        shardfmt.pack(lines(1500), "out", **options)
    assert not os.path.exists("out")
    assert packed("t.jsonl", on_error="skip", **options)["n"][1] == [n for n in range(1500) if n != 1234]


def test_a_worker_that_dies_gives_an_error():
    with pytest.raises(shardfmt.InputError, match="a worker process died"):
        shardfmt.pack(lines(3000), "out", transform=lambda batch: os._exit(1) if batch["n"][0] else batch, workers=2)
    assert not os.path.exists("out")


@pytest.mark.parametrize("result", [None, {"a": [1], "b": [1, 2]}, {"a": 1}])
def test_a_result_that_is_no_batch_is_refused(result):
    with pytest.raises(shardfmt.SchemaError, match=r"line 1 .*the transform's result"):
        shardfmt.pack(lines(3), "out", transform=lambda _: result)


@pytest.mark.parametrize("blocks", [None, 7])
def test_a_resumed_run_skips_the_batches_that_are_done(blocks):
    def transform(batch):
        with open("calls", "a") as file:
            print(batch["n"][0], file=file)
        if batch["n"][0] > 7000 and not os.path.exists("go on"):
            raise KeyboardInterrupt
        return {"t": [np.full(n % 5, n) for n in batch["n"] if n % 4]}

    options = {"transform": transform, "shard_size": 20_000, "blocks": blocks}
    with pytest.raises(KeyboardInterrupt):
        shardfmt.pack(lines(9000), "out", **options)
    with pytest.raises(shardfmt.ConflictError):
        shardfmt.pack("t.jsonl", "out", resume=True, **options | {"transform": lambda b: {"t": [[1], [1, 2]]}})
    save("calls", "")
    save("go on", "")
    shardfmt.pack("t.jsonl", "out", resume=True, **options)
    calls = np.loadtxt("calls", int).tolist()
    assert calls[0] == 0  # It shows the types.
    assert calls[1] > 4000
    assert len(set(calls)) == len(calls)
    shardfmt.pack("t.jsonl", "whole", **options)
    assert files("out") == files("whole")


def test_a_transform_is_imported_by_name(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    save("steps_of_mine.py", "def double(batch):\n    return {'n': batch['n'] * 2}\n")
    assert packed(lines(2), transform="steps_of_mine:double", workers=1) == {"n": ("int64", [0, 2])}
    with pytest.raises(shardfmt.UsageError, match="Cannot import"):
        packed("t.jsonl", transform="steps_of_mine:absent")


def test_only_a_data_set_made_row_for_row_remembers_its_source():
    source = shardfmt.pack({"n": np.arange(2500)}, "source")
    made_from = {"shardfmt": {"made_from": {"fingerprint": reader_of(source).rows_fingerprint, "records": 2500}}}
    made = shardfmt.pack(source, "made", transform=lambda batch: {"m": batch["n"] + 1})
    assert made.metadata == made_from
    assert shardfmt.pack(made, "copy").metadata == made_from
    assert shardfmt.pack(source, "plain copy").metadata == {}
    assert shardfmt.pack(made, "fewer", transform=lambda batch: {"m": batch["m"][batch["m"] < 2500]}).metadata == {}
    receipts = [shardfmt.pack(source, "parts", part=(k, 2), transform=lambda b: {"m": b["n"] + 1}) for k in range(2)]
    joined = shardfmt.commit("parts", receipts)
    assert (joined.metadata, contents(joined)) == (made_from, contents(made))


def test_a_generator_is_transformed_as_it_runs():
    assert packed(({"n": n} for n in range(3000)), transform=lambda b: {"m": -b["n"]})["m"][1] == list(
        range(0, -3000, -1)
    )


@pytest.mark.parametrize("workers", [None, 2])
def test_a_tokenizer_replaces_the_text(workers):
    save("t.jsonl", '{"text": "a b a far", "id": 1}\n{"text": null, "id": 2}\n{"text": "b", "id": 3}\n')
    made = shardfmt.pack("t.jsonl", "out", tokenizer=save("tokenizer.json", json.dumps(TOKENIZER)), workers=workers)
    assert contents(made) == {"input_ids": ("uint16[*]?", [[1, 2, 1, 300], None, [2]]), "id": ("int64", [1, 2, 3])}
    assert (made.metadata["tokenizer"], made.metadata["eos"]) == ("tokenizer.json", 3)


def test_blocks_of_tokens_have_the_end_token_between_texts():
    options = {"tokenizer": save("model/tokenizer.json", json.dumps(TOKENIZER)), "blocks": 3}
    assert packed(save("t.txt", "a b\nb a\n"), **options) == {"input_ids": ("uint16[3]", [[1, 2, 3], [2, 1, 3]])}
    save("model/tokenizer_config.json", '{"eos_token": {"content": "far"}}')
    found = packed("t.txt", **options, dtype="int32", transform=lambda batch: {"t": [t[::-1] for t in batch["text"]]})
    assert found == {"input_ids": ("int32[3]", [[2, 1, 300], [1, 2, 300]])}


@pytest.mark.parametrize(("tokenizer", "says"), [("absent.json", "no such file"), ("t.csv", "not a tokenizer")])
def test_a_bad_tokenizer_is_refused(tokenizer, says):
    with pytest.raises(shardfmt.Error, match=says):
        packed(save("t.csv", "text\na\n"), tokenizer=tokenizer)
