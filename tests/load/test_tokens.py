"""Cut and padded tokens are those that the tokenizer itself would give."""

import json
import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertModel, BertTokenizer, DataCollatorWithPadding

import adapters.tf
import shardfmt
from adapters.torch import ShardDataset, ShardLoader

WORDS = [f"w{i}" for i in range(300)]
SIZING = {"truncate": {"input_ids": 12}, "pad": {"input_ids": 0}}
FIRST_BATCH = {
    "Loader": lambda data, **options: next(iter(shardfmt.Loader(data, batch_size=99, **options))),
    "ShardLoader": lambda data, **options: next(iter(ShardLoader(data, batch_size=99, **options))),
    "TensorFlow": lambda data, **options: next(iter(adapters.tf.dataset(data, batch_size=99, **options))),
    "ShardDataset": lambda data, **options: next(iter(DataLoader(ShardDataset(data, **options), 99))),
    "single samples": lambda data, **options: torch.utils.data.default_collate(list(ShardDataset(data, **options))),
}


@pytest.fixture(scope="module")
def tokenizer():
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    return BertTokenizer(vocab={name: number for number, name in enumerate(names)})


@pytest.fixture(scope="module")
def texts():
    rng = random.Random(0)
    return [" ".join(rng.choices(WORDS, k=count)) for count in range(1, 25)]


@pytest.fixture(scope="module")
def packed(tmp_path_factory, tokenizer, texts):
    folder = tmp_path_factory.mktemp("tokens")
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return shardfmt.pack(folder / "texts.jsonl", folder / "data", tokenizer=str(folder / "tokenizer.json"))


def assert_as_tokenized(batch, expected, names=("input_ids", "attention_mask")):
    for name in names:
        assert np.asarray(batch[name]).tolist() == expected[name], name


@pytest.mark.parametrize("loader", FIRST_BATCH)
def test_every_loader_keeps_the_end_token_and_masks_the_padding(packed, tokenizer, texts, loader):
    batch = FIRST_BATCH[loader](packed, **SIZING)
    assert_as_tokenized(batch, tokenizer(texts, padding=True, truncation=True, max_length=12))
    assert np.asarray(batch["input_ids"]).dtype == np.int64


@pytest.mark.parametrize("loader", FIRST_BATCH)
def test_the_end_token_of_tokens_from_elsewhere_is_seen_and_stored_masks_follow(out, tokenizer, texts, loader):
    types = dict.fromkeys(["input_ids", "token_type_ids", "attention_mask"], "int32[*]")
    data = shardfmt.pack(dict(tokenizer(texts)), out, types=types)
    expected = tokenizer(texts, padding=True, truncation=True, max_length=12)
    assert_as_tokenized(FIRST_BATCH[loader](data, **SIZING), expected, types)


@pytest.mark.parametrize("loader", FIRST_BATCH)
def test_tokens_that_a_transform_makes_are_treated_alike(out, tokenizer, texts, loader):
    data = shardfmt.pack({"text": texts}, out)
    batch = FIRST_BATCH[loader](data, transform=lambda record, *_: dict(tokenizer(record["text"])), **SIZING)
    expected = tokenizer(texts, padding=True, truncation=True, max_length=12)
    assert_as_tokenized(batch, expected, expected)


def test_labels_that_are_cut_with_the_tokens_keep_their_last_value(out):
    columns = {
        "input_ids": [[5, 6, 7, 8, 2], [5, 2], [5, 6, 7, 9]],
        "labels": [[1, 1, 1, 1, -100], [1, -100], [1, 1, 3, 4]],
    }
    with shardfmt.Writer(out, dict.fromkeys(columns, "int32[*]"), metadata={"eos": 2}) as writer:
        writer.write_batch(columns)
    batch = FIRST_BATCH["Loader"](out, truncate={"input_ids": 3, "labels": 3})
    assert [row.tolist() for row in batch["input_ids"]] == [[5, 6, 2], [5, 2], [5, 6, 7]]
    assert [row.tolist() for row in batch["labels"]] == [[1, 1, -100], [1, -100], [1, 1, 3]]


@pytest.mark.parametrize("loader", FIRST_BATCH)
@pytest.mark.parametrize(("side", "shape"), [("right", "26"), ("left", "26"), ("right", "*")])
def test_rows_that_were_stored_with_padding_are_cut_as_the_tokenizer_cuts(out, tokenizer, texts, loader, side, shape):
    stored = dict(tokenizer(texts, padding=True, padding_side=side))
    data = shardfmt.pack(stored, out, types=dict.fromkeys(stored, f"int64[{shape}]"))
    expected = tokenizer(texts, padding=True, padding_side=side, truncation=True, max_length=12)
    batch = FIRST_BATCH[loader](data, truncate={"input_ids": 12})
    assert {name: [np.asarray(row).tolist() for row in batch[name]] for name in expected} == dict(expected)


def test_tokens_of_one_width_with_no_mask_keep_the_end_token_before_their_padding(out):
    cut = {
        (5, 6, 7, 8, 9, 2): [5, 6, 2],
        (5, 6, 7, 8, 2, 0): [5, 6, 2],
        (5, 6, 7, 2, 2, 2): [5, 6, 2],
        (5, 2, 0, 0, 0, 0): [5, 2, 0],
        (5, 6, 7, 8, 2, 9): [5, 6, 7],
    }
    data = shardfmt.pack({"input_ids": np.array(list(cut))}, out, metadata={"eos": 2})
    assert FIRST_BATCH["Loader"](data, truncate={"input_ids": 3})["input_ids"].tolist() == list(cut.values())


def test_a_padding_collator_does_not_take_the_padding_for_text(packed, tokenizer, texts):
    (batch,) = DataLoader(ShardDataset(packed, **SIZING), 99, collate_fn=DataCollatorWithPadding(tokenizer))
    assert_as_tokenized(batch, tokenizer(texts, padding=True, truncation=True, max_length=12))


def test_bert_gives_what_it_gives_for_the_tokenizers_batches(packed, tokenizer, texts):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = BertModel(BertConfig(vocab_size=len(tokenizer), **sizes)).eval()
    for batch in ShardLoader(packed, batch_size=8, shuffle=True, bucket_by="input_ids", index=True, **SIZING):
        chosen = [texts[number] for number in batch.pop("__index__")]
        expected = tokenizer(chosen, padding=True, truncation=True, max_length=12, return_tensors="pt")
        assert torch.equal(model(**batch).pooler_output, model(**expected).pooler_output)


@pytest.mark.parametrize("limit", [3, 8, 11])
@pytest.mark.parametrize("kind", FIRST_BATCH)
def test_pairs_are_cut_as_the_tokenizer_cuts_them(tokenizer, tmp_path, kind, limit):
    rng = random.Random(0)
    texts = {name: [" ".join(rng.choices(WORDS, k=rng.randint(1, 12))) for _ in range(60)] for name in "ab"}
    tokenizer.save_pretrained(tmp_path / "bert")
    data = shardfmt.pack(texts, tmp_path / "pairs", tokenizer=tmp_path / "bert", text="a,b")
    batch = FIRST_BATCH[kind](data, truncate={"input_ids": limit}, pad={"input_ids": 0})
    expected = tokenizer(texts["a"], texts["b"], padding=True, truncation=True, max_length=limit)
    assert {name: np.asarray(batch[name]).tolist() for name in expected} == dict(expected)


@pytest.mark.parametrize("kind", FIRST_BATCH)
def test_each_side_of_a_preference_is_cut_and_padded_with_its_own_mask_and_gets_no_false_end(tmp_path, kind):
    record = {"chosen_input_ids": [5, 6, 7, 2], "chosen_loss_mask": [0, 0, 1, 1]}
    short = {"chosen_input_ids": [5, 2], "chosen_loss_mask": [0, 1]}
    metadata = {"eos": 2, "vocab_size": 9, "chat_template_hash": "0"}
    data = shardfmt.pack([record, short], tmp_path / "d", types={"chosen_*": "uint8[*]"}, metadata=metadata)
    batch = FIRST_BATCH[kind](data, truncate={"chosen_input_ids": 3}, pad={"chosen_input_ids": 1})
    assert np.asarray(batch["chosen_input_ids"]).dtype == np.int64
    assert np.asarray(batch["chosen_input_ids"]).tolist() == [[5, 6, 7], [5, 2, 1]]
    assert np.asarray(batch["chosen_loss_mask"]).tolist() == [[0, 0, 1], [0, 1, 0]]
    assert np.asarray(batch["chosen_attention_mask"]).tolist() == [[1, 1, 1], [1, 1, 0]]
