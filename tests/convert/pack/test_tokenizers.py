"""One tokenizer in a data set, on the field that was meant, with each special token once."""

import json
import os

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

import shardfmt
from tests.convert.inputs import packed, save
from tests.support import cli, files


def tokenizer(path="tokenizer.json", words="a b", template=None, end="</s>", pair=None):
    vocabulary = {word: number for number, word in enumerate(["<unk>", "<s>", end, *words.split()])}
    made = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    made.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if template:
        made.post_processor = processors.TemplateProcessing(template, pair, special_tokens=[("<s>", 1), (end, 2)])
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
        {"id": "a", "turns": [{"role": "user", "content": "a b"}]},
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


PAIRS = {"first": ["a b", "b"], "second": ["b", "a a"], "label": [0, 1]}


def test_a_pair_is_one_sequence_with_token_type_ids_and_other_fields_are_kept():
    path = tokenizer(template="<s> $A </s>", pair="<s> $A </s> $B:1 </s>:1")
    assert packed(PAIRS, tokenizer=path, text="first,second") == {
        "input_ids": ("uint8[*]", [[1, 3, 4, 2, 4, 2], [1, 4, 2, 3, 3, 2]]),
        "token_type_ids": ("uint8[*]", [[0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1]]),
        "label": ("int64", [0, 1]),
    }
    with pytest.raises(shardfmt.InputError, match=r'record 1, fields "first", "second": one text .* is missing'):
        packed(PAIRS | {"second": ["a", None]}, tokenizer=path, text="first,second")
    assert packed(PAIRS | {"first": [None, "a"]}, tokenizer=path, text="first,second", on_error="skip")["label"][1] == [
        1
    ]


@pytest.mark.parametrize("pair", ["<s> $A </s> </s> $B </s>", "<s> $A </s> $B </s>", "$A $B:1"])
@pytest.mark.parametrize("limit", [6, 9])
def test_pairs_with_other_special_tokens_than_berts_are_cut_as_their_tokenizer_cuts_them(pair, limit):
    path = tokenizer(template="<s> $A </s>", pair=pair)
    texts = [("a " * first + "b", "b " * second + "a") for first in range(0, 12, 2) for second in range(0, 12, 3)]
    data = shardfmt.pack([{"x": x, "y": y} for x, y in texts], "out", tokenizer=path, text="x,y")
    (batch,) = shardfmt.Loader(data, batch_size=len(texts), truncate={"input_ids": limit})
    theirs = PreTrainedTokenizerFast(tokenizer_file=str(path))
    expected = theirs(*map(list, zip(*texts, strict=True)), truncation=True, max_length=limit)["input_ids"]
    assert [row.tolist() for row in batch["input_ids"]] == expected


def test_a_source_and_its_target_are_tokenized_alone_and_labels_can_be_padded_to_be_ignored():
    save(
        "t.jsonl",
        '{"id": 7, "translation": {"de": "a b", "en": "b"}}\n{"id": 8, "translation": {"de": "a", "en": "a a"}}',
    )
    texts = ["--text", "translation.de", "--text", "labels=translation.en"]
    assert cli("pack", "t.jsonl", "--tokenizer", tokenizer(template="$A </s>"), *texts, "-o", "out").returncode == 0
    (batch,) = shardfmt.Loader("out", batch_size=2, pad={"input_ids": 0, "labels": -100})
    assert batch["id"].tolist() == [7, 8]
    assert batch["input_ids"].tolist() == [[3, 4, 2], [3, 2, 0]]
    assert batch["labels"].tolist() == [[4, 2, -100], [3, 3, 2]]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"text": ["first", "second"]}, 'makes the field "input_ids" twice. For a pair'),
        ({"text": "third"}, 'names "third", but the fields are "first"'),
        ({"text": "first,second,label"}, "takes FIELD"),
        ({"text": "label=first"}, 'has a field "label" already'),
        ({"text": "first,second", "blocks": 2}, "would mix up"),
        ({"text": "first", "tokenizer": None}, "needs tokenizer="),
        ({"text": 3}, "text must be"),
    ],
)
def test_a_text_option_that_cannot_be_meant_is_refused(options, problem):
    with pytest.raises(shardfmt.UsageError, match=problem):
        packed(PAIRS, **{"tokenizer": tokenizer()} | options)


@pytest.mark.parametrize("is_a_file", [True, False])
def test_a_transform_that_names_its_tokenizer_is_kept_apart_from_others(is_a_file):
    ours, other = (tokenizer(), tokenizer("b/tokenizer.json", "b a")) if is_a_file else ("bytes", "words")

    def by_transform(source, out, name, **options):
        types = {"input_ids": "uint8[*]"}
        tokenize = lambda batch: {"input_ids": [[3, 4]]}  # noqa: E731
        return shardfmt.pack(source, out, transform=tokenize, types=types, metadata={"tokenizer": name}, **options)

    text = {"text": ["a b"]}
    first = by_transform(text, "first", ours)
    second = by_transform(first, "second", other)
    for join in [
        lambda: by_transform(text, "first", other, append=True),
        lambda: shardfmt.concat([first, second]),
        lambda: shardfmt.merge(["first", "second"], "out"),
        lambda: shardfmt.pack(text, "first", tokenizer=tokenizer("c/tokenizer.json", "b a c"), append=True),
    ]:
        with pytest.raises(shardfmt.SchemaError, match="one id would mean"):
            join()
    assert len(by_transform(text, "first", ours, append=True)) == 2
    if is_a_file:
        assert len(shardfmt.pack(text, "first", tokenizer=ours, append=True)) == 3
