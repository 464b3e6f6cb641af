"""One tokenizer in a data set, on the field that was meant, with each special token once."""

import json
import os

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import shardfmt
from tests.convert.inputs import packed, save
from tests.support import files


def tokenizer(path="tokenizer.json", words="a b", template=None, end="</s>"):
    vocabulary = {word: number for number, word in enumerate(["<unk>", "<s>", end, *words.split()])}
    made = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    made.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if template:
        made.post_processor = processors.TemplateProcessing(template, special_tokens=[("<s>", 1), (end, 2)])
    return save(path, made.to_str())


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (None, [[1, 3, 4, 2], [3], [1], []]),
        ("<s> $A", [[1, 3, 4, 2], [1, 3], [1], [1]]),
        ("$A </s>", [[1, 3, 4, 2], [3, 2], [1, 2], [2]]),
        ("<s> $A </s>", [[1, 3, 4, 2], [1, 3, 2], [1, 2], [1, 2]]),
    ],
)
def test_a_special_token_that_the_text_has_is_not_added_again(template, expected):
    found = packed({"text": ["<s> a b </s>", "a", "<s>", ""]}, tokenizer=tokenizer(template=template))
    assert found["input_ids"][1] == expected


@pytest.mark.parametrize(
    "record",
    [
        {"id": "a", "messages": [{"role": "user", "content": "a b"}]},
        {"title": "a", "words": ["a", "b"]},
        {"question": "a", "answer": "b"},
        {"doc_id": "a", "score": 1},
    ],
)
def test_no_field_is_tokenized_by_guess(record):
    save("t.jsonl", json.dumps(record))
    with pytest.raises(shardfmt.UsageError, match=r'needs a field "text".*rename='):
        packed("t.jsonl", tokenizer=tokenizer())
    assert not os.path.exists("out")
    assert packed("t.jsonl", tokenizer="tokenizer.json", rename={next(iter(record)): "text"})["input_ids"][1] == [[3]]


def test_the_only_field_that_can_hold_text_is_taken():
    found = packed({"sentence": ["b a"], "label": [1]}, tokenizer=tokenizer())
    assert found == {"input_ids": ("uint8[*]", [[4, 3]]), "label": ("int64", [1])}


def test_blocks_need_an_end_token_and_documents_do_not(caplog):
    with pytest.raises(shardfmt.UsageError, match="its end token is unknown"):
        packed({"text": ["a", "b"]}, tokenizer=tokenizer(end="<stop>"), blocks=2)
    assert packed({"text": ["a", "b"]}, tokenizer="tokenizer.json", blocks=2, eos=2)["input_ids"][1] == [[3, 2], [4, 2]]
    assert packed({"text": ["a"]}, tokenizer="tokenizer.json")["input_ids"][1] == [[3]]
    assert not caplog.text


def test_two_tokenizers_of_one_name_never_share_a_data_set():
    text = {"text": ["a b"]}
    shardfmt.pack(text, "first", tokenizer=tokenizer())
    parts = [shardfmt.pack(text, "parts", tokenizer="tokenizer.json", job="j", part=0)]
    second = shardfmt.pack(text, "second", tokenizer=tokenizer(words="b a"))
    parts.append(shardfmt.pack(text, "parts", tokenizer="tokenizer.json", job="j", part=1))
    late = shardfmt.pack(text, "first", tokenizer="tokenizer.json", job="k", part=0)
    before = files("first")
    for join in [
        lambda: shardfmt.pack(text, "first", tokenizer="tokenizer.json", append=True),
        lambda: shardfmt.pack(second, "first", append=True),
        lambda: shardfmt.Writer("first", mode="append", metadata=second.metadata),
        lambda: shardfmt.merge(["second"], "first", append=True),
        lambda: shardfmt.merge(["first", "second"], "out"),
        lambda: shardfmt.pack(["first", "second"], "out"),
        lambda: shardfmt.commit("parts", parts),
        lambda: shardfmt.commit("first", [late], mode="append"),
    ]:
        with pytest.raises(shardfmt.SchemaError, match="one id would mean"):
            join()
    assert files("first") == before
    assert len(shardfmt.pack(text, "second", tokenizer=tokenizer("other/name.json", "b a"), append=True)) == 2


def test_neither_a_local_folder_nor_a_password_is_shown():
    made = shardfmt.pack({"text": ["a"]}, "out", tokenizer=os.path.abspath(tokenizer("private/tokenizer.json")))
    assert made.metadata["tokenizer"] == "tokenizer.json"
    assert b"private" not in files("out")["index.msgpack"]
    with pytest.raises(shardfmt.UsageError, match="not a URL") as caught:
        packed({"text": ["a"]}, tokenizer="ftp://ann:hunter2@127.0.0.1:1/tokenizer.json")
    assert "hunter2" not in str(caught.value)
