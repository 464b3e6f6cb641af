"""Chats in every usual layout give the ids of Transformers, and a mask that is right, or are refused."""

import itertools
import json
import os

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import shardfmt
from tests import chats
from tests.chats import answer, question
from tests.convert.inputs import save, warned
from tests.support import cli, files

TALK = [question("What is it?"), answer("A heron."), question("And that?"), answer("A kite, I think.")]
TALK_LEARNED = ["A heron.<|end|>", "A kite, I think.<|end|>"]
SYSTEM = {"role": "system", "content": "Be brief."}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"properties": {"city": {"type": "s"}}}}}]


def call(name, arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*calls):
    result = {"role": "tool", "content": "Rain."}
    return [question("Is it wet?"), {"role": "assistant", "content": None, "tool_calls": list(calls)}, result]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return chats.save_tokenizer(tmp_path_factory.mktemp("tokenizer"))


@pytest.fixture(scope="module")
def theirs(folder):
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def pack(folder, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("chats")
    numbers = itertools.count()

    def pack(records, template=None, **options):
        out = scratch / str(next(numbers))
        if isinstance(records, list):
            records = save(f"{out}.jsonl", "".join(json.dumps(record) + "\n" for record in records))
        if template:
            options["chat_template"] = save(f"{out}.jinja", template)
        return shardfmt.pack(records, out, tokenizer=folder, **options)

    return pack


def learned(theirs, record, prefix=""):
    """The text of each run of tokens that the mask covers."""
    pairs = zip(record[f"{prefix}input_ids"].tolist(), record[f"{prefix}loss_mask"].tolist(), strict=True)
    runs = itertools.groupby(pairs, key=lambda pair: pair[1])
    return [theirs.decode([token for token, _ in run]) for is_learned, run in runs if is_learned]


def ids_of(theirs, messages, template=None, **options):
    return theirs.apply_chat_template(messages, chat_template=template, return_dict=False, **options)


def as_sharegpt(messages):
    speakers = {"user": "human", "assistant": "gpt", "system": "system"}
    return [{"from": speakers[each["role"]], "value": each["content"]} for each in messages]


def in_parts(messages):
    return [
        each | {"content": [{"type": "text", "text": text} for text in each["content"].partition(" ")]}
        for each in messages
    ]


LAYOUTS = {
    "OpenAI": ({"messages": [SYSTEM, *TALK]}, [SYSTEM, *TALK], TALK_LEARNED),
    "typed parts": ({"messages": in_parts(TALK)}, TALK, TALK_LEARNED),
    "weights": ({"messages": [TALK[0], TALK[1] | {"weight": 0}, *TALK[2:]]}, TALK, TALK_LEARNED[1:]),
    "a last question": ({"messages": TALK[:3]}, TALK[:3], TALK_LEARNED[:1]),
    "a first answer": ({"messages": TALK[1:]}, TALK[1:], TALK_LEARNED),
    "JSON text": ({"messages": json.dumps(TALK)}, TALK, TALK_LEARNED),
    "ShareGPT": ({"conversations": as_sharegpt(TALK), "system": "Be brief."}, [SYSTEM, *TALK], TALK_LEARNED),
    "completion": ({"prompt": "What is it?", "completion": "A heron."}, TALK[:2], TALK_LEARNED[:1]),
    "completion of a chat": ({"prompt": TALK[:3], "completion": TALK[3:]}, TALK, TALK_LEARNED[1:]),
    "Alpaca": (
        {"instruction": "Name it.", "input": "Grey, tall.", "output": "A heron."},
        [question("Name it.\n\nGrey, tall."), TALK[1]],
        TALK_LEARNED[:1],
    ),
    "Alpaca, no input": ({"instruction": "What is it?", "input": "", "output": "A heron."}, TALK[:2], TALK_LEARNED[:1]),
    "Alpaca, with history": (
        {"instruction": "And that?", "output": "A kite, I think.", "history": [["What is it?", "A heron."]]},
        TALK,
        TALK_LEARNED,
    ),
}


def parquet(records):
    pq.write_table(pa.Table.from_pylist(records), "chats.parquet")
    return "chats.parquet"


SOURCES = {
    "JSON Lines": lambda records: records,
    "Parquet": parquet,
    "JSON": lambda records: save("chats.json", json.dumps(records, indent=1)),
    "Hugging Face": datasets.Dataset.from_list,
    "pandas": lambda records: pd.read_parquet(parquet(records)),
    "a generator": iter,
    "a data set": lambda records: shardfmt.pack(parquet(records), "stored"),
}


@pytest.mark.parametrize(
    ("layout", "source"),
    [
        *itertools.product(LAYOUTS, ["JSON Lines", "Parquet"]),
        *itertools.product(["typed parts", "ShareGPT", "Alpaca"], list(SOURCES)[2:]),
    ],
)
def test_every_layout_from_every_source_gives_the_ids_of_transformers_and_the_answers(pack, theirs, layout, source):
    record, messages, expected = LAYOUTS[layout]
    data = pack(SOURCES[source]([{"id": "a"} | record, {"id": "b"} | record]))
    assert {name: str(field) for name, field in data.schema.items()} == {
        "id": "str",
        "input_ids": "uint16[*]",
        "loss_mask": "uint8[*]",
    }
    assert data[1]["id"] == "b"
    assert data[1]["input_ids"].tolist() == ids_of(theirs, messages)
    assert learned(theirs, data[1]) == expected


@pytest.mark.parametrize("source", ["JSON Lines", "Parquet", "Hugging Face"])
@pytest.mark.parametrize("as_text", [False, True])
def test_tool_calls_are_learned_and_their_results_are_not(pack, theirs, source, as_text):
    arguments = [{"city": "Oslo"}, {"day": 3}]
    records = [
        {"messages": [*calling(call("weather", json.dumps(each) if as_text else each)), answer("Yes.")], "tools": TOOLS}
        for each in arguments
    ]
    data = pack(SOURCES[source]([*records, {"messages": TALK}]), chats.WITH_TOOLS)
    for record, each in zip(data, arguments, strict=False):
        messages = [*calling(call("weather", each)), answer("Yes.")]
        assert record["input_ids"].tolist() == ids_of(theirs, messages, chats.WITH_TOOLS, tools=TOOLS)
        assert learned(theirs, record) == [f"weather{json.dumps(each)}<|end|>", "Yes.<|end|>"]
    assert learned(theirs, data[2]) == TALK_LEARNED


def test_a_call_in_sharegpt_is_a_tool_call(pack, theirs):
    turns = [
        ("human", "Is it wet?"),
        ("function_call", '{"name": "weather", "arguments": {}}'),
        ("observation", "Rain."),
    ]
    record = {"conversations": [{"from": who, "value": text} for who, text in turns], "tools": json.dumps(TOOLS)}
    (found,) = pack([record], chats.WITH_TOOLS)
    assert found["input_ids"].tolist() == ids_of(theirs, calling(call("weather", {})), chats.WITH_TOOLS, tools=TOOLS)


@pytest.mark.parametrize("source", ["JSON Lines", "Parquet"])
@pytest.mark.parametrize(
    "record",
    [
        {"prompt": TALK[:3], "chosen": TALK[3:], "rejected": [answer("No idea.")]},
        {"chosen": TALK, "rejected": [*TALK[:3], answer("No idea.")]},
        {"prompt": "And that?", "chosen": TALK, "rejected": [*TALK[:3], answer("No idea.")]},
        {"prompt": TALK[:3], "chosen": "A kite, I think.", "rejected": "No idea."},
        {
            "conversations": as_sharegpt(TALK[:3]),
            "chosen": {"from": "gpt", "value": "A kite, I think."},
            "rejected": {"from": "gpt", "value": "No idea."},
        },
    ],
)
def test_chosen_and_rejected_give_a_pair_of_fields_each_that_covers_where_they_part(pack, theirs, record, source):
    (found,) = pack(SOURCES[source]([record]))
    assert list(found) == ["chosen_input_ids", "chosen_loss_mask", "rejected_input_ids", "rejected_loss_mask"]
    assert found["chosen_input_ids"].tolist() == ids_of(theirs, TALK)
    assert found["rejected_input_ids"].tolist() == ids_of(theirs, [*TALK[:3], answer("No idea.")])
    assert learned(theirs, found, "chosen_") == TALK_LEARNED[1:]
    assert learned(theirs, found, "rejected_") == ["No idea.<|end|>"]


TEXTS = st.lists(
    st.sampled_from(["A heron", " ", "\n", "it", "é", "猫", "🙂", ".", "<|end|>", "assistant"]), max_size=5
)
PADDED = st.builds(lambda before, after: f"{''.join(before)}x{''.join(after)}", TEXTS, TEXTS)


@settings(max_examples=4, phases=[Phase.generate])
@given(st.lists(st.lists(st.tuples(PADDED, PADDED), min_size=1, max_size=3), min_size=8, max_size=8), st.booleans())
@pytest.mark.parametrize("kind", chats.TRAPS)
def test_under_each_kind_of_template_the_mask_is_the_answers_and_their_end_tokens(pack, theirs, kind, talks, is_named):
    template, form = chats.TRAPS[kind]
    more = {"name": "n"} if is_named else {}  # A message with more than its text is proved on its own.
    talks = [[each | more for asked, said in talk for each in (question(asked), answer(said))] for talk in talks]
    data = pack([{"messages": talk} for talk in talks], template)
    for talk, record in zip(talks, data, strict=True):
        assert record["input_ids"].tolist() == ids_of(theirs, talk, template)
        found = learned(theirs, record)
        expected = [form(each["content"]) for each in talk[1::2]]
        # A token may hold both the whitespace that ends the header and the start of the answer.
        assert [text.lstrip() for text in found] == [text.lstrip() for text in expected]


def sentence_pieces(folder):
    """Its spaces are part of the next word, and its header swallows the whitespace after it."""
    made = Tokenizer(models.BPE(unk_token="<unk>"))
    made.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    special = ["<unk>", "<s>", "<|end|>", AddedToken("<|turn|>", rstrip=True)]
    trainer = trainers.BpeTrainer(special_tokens=special, show_progress=False)
    made.train_from_iterator(["Why? A kite. é e\u0301 猫"], trainer)
    PreTrainedTokenizerFast(tokenizer_object=made, bos_token="<s>").save_pretrained(folder)
    return folder


@pytest.mark.parametrize("make", [sentence_pieces, lambda folder: chats.save_tokenizer(folder, normalizers.NFC())])
def test_tokens_that_do_not_spell_the_text_are_masked_by_their_offsets(make):
    theirs = AutoTokenizer.from_pretrained(make("tokenizer"))
    template = (
        "{% for m in messages %}<|turn|>{{ m.content }}<|end|>{% endfor %}{{ '<|turn|>' * add_generation_prompt }}"
    )
    talks = [[question(f"Why? {text * 3}"), answer(" A kite. 猫"), question("Why?")] for text in ("e\u0301", "é")]
    records = [{"messages": talk} for talk in talks]
    data = shardfmt.pack(records, "out", tokenizer="tokenizer", chat_template=save("t.jinja", template))
    for record, talk in zip(data, talks, strict=True):
        assert record["input_ids"].tolist() == ids_of(theirs, talk, template)
        expected = theirs.encode("<|turn|> A kite. 猫<|end|>", add_special_tokens=False)[1:]
        assert record["input_ids"][record["loss_mask"] == 1].tolist() == expected


def test_generation_markers_give_the_mask_of_transformers(pack, theirs):
    (record,) = pack([{"messages": TALK}], chats.MARKED)
    expected = theirs.apply_chat_template(TALK, chat_template=chats.MARKED, return_assistant_tokens_mask=True)
    assert record["loss_mask"].tolist() == expected["assistant_masks"]
    (record,) = pack([LAYOUTS["weights"][0]], chats.MARKED)
    assert learned(theirs, record) == TALK_LEARNED[1:]


def test_a_template_that_drops_earlier_reasoning_is_masked_where_the_answers_are_left(pack, theirs):
    talk = [question("Why?"), answer("<think>Hm.</think>So."), question("Sure?"), answer("<think>Well.</think>Yes.")]
    thinking, plain = pack([{"messages": talk}, {"messages": TALK}], chats.DROPS_REASONING)
    assert thinking["input_ids"].tolist() == ids_of(theirs, talk, chats.DROPS_REASONING)
    assert learned(theirs, thinking) == ["So.<|end|>", "<think>Well.</think>Yes.<|end|>"]
    assert learned(theirs, plain) == ["A heron.<|end|>", "<think></think>A kite, I think.<|end|>"]


def test_the_last_answer_may_end_with_another_token_but_not_with_none(pack, theirs):
    (record,) = pack([{"messages": TALK}], chats.OTHER_LAST_TOKEN)
    assert learned(theirs, record) == ["A heron.<|end|>", "A kite, I think.</s>"]
    with pytest.raises(shardfmt.InputError, match="would not learn to stop"):
        pack([{"messages": TALK}], chats.ENDLESS)


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("{{ '' + a }}", '{"day":3}'),
        ("{{ a }}", '{"day":3}'),
        ("{{ a if a is string else a | tojson }}", '{"day":3}'),
        ("{% if a is string %}({{ a }}){% else %}{% for k in a %}{{ k }}={{ a[k] }}{% endfor %}{% endif %}", "day=3"),
    ],
)
def test_arguments_are_given_in_the_form_that_the_template_is_written_for(pack, theirs, form, expected):
    calls = "{% for c in m.tool_calls %}{% set a = c.function.arguments %}{{ c.function.name }}" + form + "{% endfor %}"
    (record,) = pack([{"messages": calling(call("f", '{"day":3}'))}], chats.turns("{{ m.content }}" + calls))
    assert learned(theirs, record) == [f"f{expected}<|end|>"]


def test_a_template_that_takes_typed_parts_gets_them(pack, theirs):
    template = chats.turns("{% for part in m.content %}[{{ part.text }}]{% endfor %}")
    (record,) = pack([{"messages": in_parts(TALK[:2])}], template)
    assert learned(theirs, record) == ["[A][ ][heron.]<|end|>"]


@pytest.mark.parametrize(
    ("record", "template", "problem"),
    [
        ({"messages": TALK[:1]}, None, "nothing to learn from"),
        ({"messages": [TALK[0], answer(" ")]}, None, "nothing to learn from"),
        ({"messages": [TALK[0], TALK[1] | {"weight": 0}]}, None, "nothing to learn from"),
        ({"messages": []}, None, "one or more messages"),
        ({"id": 1}, None, '"messages" is missing'),
        ({"messages": "hello"}, None, "must be a list of messages"),
        ({"messages": [TALK[0], {"role": "bot", "content": "a"}]}, None, "message 2 .* the role is 'bot'"),
        ({"messages": [TALK[0], {"role": "assistant"}]}, None, "there is no content"),
        ({"messages": [question([{"type": "image_url"}]), TALK[1]]}, None, 'the type "image_url"'),
        ({"messages": [question("\ud800"), TALK[1]]}, None, "surrogate"),
        ({"messages": [SYSTEM, *TALK], "system": "Be long."}, None, '"system" has another'),
        ({"messages": calling(call("weather", {}))}, None, "leaves out the tool calls of message 2.*chat_template="),
        ({"messages": TALK, "tools": TOOLS}, None, 'leaves out the "tools"'),
        ({"messages": calling(call("weather", "{"))}, chats.WITH_TOOLS, "not JSON"),
        ({"messages": [SYSTEM, *TALK]}, chats.NO_SYSTEM, "leaves out message 1, whose role is system"),
        ({"messages": [TALK[0], answer("<think>Hm.</think>So.")]}, chats.DROPS_ALL_REASONING, "out the reasoning"),
        ({"messages": [SYSTEM, *TALK]}, chats.RAISES, "failed with TemplateError: no system"),
        (
            {"messages": [each | {"name": "n"} for each in TALK]},
            chats.COUNTS_TURNS,
            "message 2 cannot be told for sure",
        ),
    ],
)
def test_a_chat_without_a_sure_mask_is_refused_by_its_line_or_skipped(pack, theirs, caplog, record, template, problem):
    records = [{"n": 0, "messages": TALK[:2]}, {"n": 1} | record, {"n": 2, "messages": TALK[2:]}]
    with pytest.raises(shardfmt.InputError, match=rf'jsonl: line 2, field "messages": .*{problem}'):
        pack(records, template)
    data = pack(records, template, on_error="skip")
    assert [(each["n"], *learned(theirs, each)) for each in data] == [(0, TALK_LEARNED[0]), (2, TALK_LEARNED[1])]
    assert "line 2" in warned(caplog)


def test_a_tokenizer_without_a_template_is_refused_until_it_is_given_one(folder, theirs):
    bare = save("bare.json", (folder / "tokenizer.json").read_bytes())
    save("chats.jsonl", json.dumps({"id": "a", "messages": TALK}))
    done = cli("pack", "chats.jsonl", "--tokenizer", bare, "-o", "out")
    assert done.returncode == 1
    assert all(words in done.stderr for words in ("line 1", "has no chat template", "--chat-template"))
    assert not os.path.exists("out")
    (record,) = shardfmt.pack("chats.jsonl", "out", tokenizer=bare, chat_template=save("t.jinja", chats.PLAIN))
    assert record["input_ids"].tolist() == ids_of(theirs, TALK)
    assert record["input_ids"].tolist().count(theirs.bos_token_id) == 1


def test_fields_of_other_names_are_named_or_renamed(pack, theirs):
    (record,) = pack([{"dialog": TALK, "title": "t"}], text="dialog")
    assert (learned(theirs, record), record["title"]) == (TALK_LEARNED, "t")
    (record,) = pack([{"dialog": json.dumps(TALK)}], text="dialog")
    assert learned(theirs, record) == TALK_LEARNED
    for plain in ({"conversation": "A: Hello."}, {"sentence": "Hello.", "chosen": 1, "rejected": 0}):
        assert "loss_mask" not in pack([plain]).schema
    (record,) = pack([{"q": "What is it?", "a": "A heron."}], rename={"q": "prompt", "a": "completion"})
    assert learned(theirs, record) == TALK_LEARNED[:1]
    assert list(pack([{"id": 1, "messages": TALK, "tools": TOOLS}], fields=["messages"]).schema) == [
        "input_ids",
        "loss_mask",
    ]
    with pytest.raises(shardfmt.UsageError, match="is for chats"):
        pack([{"text": "All of it."}], chats.PLAIN)


@pytest.mark.parametrize("chat", [{"messages": TALK}, {"instruction": "What is it?", "output": "A heron."}])
def test_a_text_beside_a_chat_is_refused_until_one_is_chosen(pack, chat):
    both = [chat | {"text": "All of it."}]
    with pytest.raises(shardfmt.UsageError, match=r'rename={"text": "rendered"}.*text="text"'):
        pack(both)
    assert list(pack(both, rename={"text": "rendered"}).schema) == ["input_ids", "loss_mask", "rendered"]
    assert list(pack(both, fields=list(chat)).schema) == ["input_ids", "loss_mask"]
    assert list(pack(both, chats.PLAIN).schema) == ["input_ids", "loss_mask", "text"]
    assert list(pack(both, text="text").schema) == [*chat, "input_ids"]
    assert list(pack(both, fields=["text"]).schema) == ["input_ids"]


@pytest.mark.parametrize("others", [{"conversation": "c17"}, {"messages": 3}, {"chosen": 1, "rejected": 0}])
def test_a_text_beside_fields_that_only_have_the_names_of_a_chat_is_tokenized(pack, others):
    assert list(pack([others | {"text": "All of it."}]).schema) == [*others, "input_ids"]


def test_headers_with_capitals_are_a_chat_too(pack):
    expected = pack([{"instruction": "Name it.", "input": "A bird.", "output": "A heron."}])[0]["input_ids"].tolist()
    for header in ("Instruction,Input,OUTPUT", "instruction,Input,output"):
        (record,) = pack(save("t.csv", f"{header},Topic\nName it.,A bird.,A heron.,Birds\n"))
        assert (record["input_ids"].tolist(), list(record)) == (expected, ["input_ids", "loss_mask", "Topic"])


def test_a_field_that_only_later_records_have_still_counts(pack, theirs, small_chunks):
    data = pack([{"messages": TALK}] * 5 + [{"messages": TALK, "system": "Be brief."}])
    assert data[5]["input_ids"].tolist() == ids_of(theirs, [SYSTEM, *TALK])


def test_workers_and_a_transform_give_the_same_records(pack, small_chunks):
    records = [{"messages": talk} for talk in chats.conversations(30)]
    expected = [(each["input_ids"].tolist(), each["loss_mask"].tolist()) for each in pack(records)]
    for options in ({"workers": 1}, {"transform": lambda batch: batch}):
        assert [
            (each["input_ids"].tolist(), each["loss_mask"].tolist()) for each in pack(records, **options)
        ] == expected


@pytest.mark.parametrize("length", [16, 32, 50])
def test_an_end_token_inside_a_chat_is_no_boundary_also_in_blocks(pack, small_chunks, length):
    records = [{"id": "a", "messages": talk} for talk in chats.conversations(20)]
    documents = pack(records)
    blocks = pack(records, blocks=32)
    assert {name: str(field) for name, field in blocks.schema.items()} == {
        "input_ids": "uint16[32]",
        "loss_mask": "uint8[32]",
        "position_ids": "int32[32]",
    }
    rows = blocks.sequences(length, labels=True)
    of_documents = documents.sequences(length, labels=True)[: len(rows)]
    for name in ("input_ids", "labels", "position_ids", "segment_ids"):
        assert np.array_equal(rows.column(name), of_documents.column(name))
    whole = documents.sequences(512, whole=True, labels=True)
    assert whole.column("segment_ids").max(axis=1).sum() == 20
    assert np.count_nonzero(whole.column("segment_ids")) == sum(map(len, documents.column("input_ids")))


@pytest.mark.parametrize("options", [{}, {"blocks": 32}])
def test_a_run_that_was_stopped_resumes_with_its_template_and_with_no_other(folder, small_chunks, monkeypatch, options):
    talks = chats.conversations(40)
    talks[3] = talks[3][:1]
    save("chats.jsonl", "".join(json.dumps({"messages": talk}) + "\n" for talk in talks))
    options = options | {"tokenizer": folder, "shard_size": 900, "on_error": "skip", "chat_template": "t.jinja"}
    save("t.jinja", chats.PLAIN)
    unbroken = shardfmt.pack("chats.jsonl", "unbroken", **options)
    write_batch = shardfmt.Writer.write_batch

    def stopping(writer, columns):
        if writer.records > len(unbroken) // 2:
            raise KeyboardInterrupt
        write_batch(writer, columns)

    with monkeypatch.context() as patch:
        patch.setattr(shardfmt.Writer, "write_batch", stopping)
        with pytest.raises(KeyboardInterrupt):
            shardfmt.pack("chats.jsonl", "out", **options)
    save("t.jinja", chats.TRAPS["trims"][0])
    with pytest.raises(shardfmt.ConflictError):
        shardfmt.pack("chats.jsonl", "out", resume=True, **options)
    save("t.jinja", chats.PLAIN)
    resumed = shardfmt.pack("chats.jsonl", "out", resume=True, **options)
    assert [each.tolist() for each in resumed.column("input_ids")] == [
        each.tolist() for each in unbroken.column("input_ids")
    ]
    assert len(files("out")) == len(files("unbroken"))


@pytest.mark.parametrize("written", [json.dumps, repr, lambda messages: str(np.array(messages))])
def test_messages_that_a_table_holds_as_text_are_read_as_messages(pack, theirs, written):
    sides = {"prompt": TALK[:3], "chosen": TALK[3:], "rejected": [answer("No idea.")]}
    completion = {"prompt": TALK[:3], "completion": TALK[3:]}
    for record, prefix in ((sides, "chosen_"), (completion, ""), ({"messages": TALK}, "")):
        pd.DataFrame([{name: written(value) for name, value in record.items()}]).to_csv("chats.csv", index=False)
        (found,) = pack("chats.csv")
        assert found[f"{prefix}input_ids"].tolist() == ids_of(theirs, TALK)
        assert learned(theirs, found, prefix)[-1] == TALK_LEARNED[1]


@pytest.mark.parametrize("text", ['[{"value": 3}]', '{"role": "admin", "content": "a"}', '{"role": "user"}'])
def test_an_answer_in_json_that_is_no_message_stays_text(pack, theirs, text):
    (found,) = pack([{"prompt": "What is it?", "completion": text}])
    assert found["input_ids"].tolist() == ids_of(theirs, [TALK[0], answer(text)])


@pytest.mark.parametrize("prompt", [[SYSTEM], [SYSTEM, TALK[0]]])
def test_the_part_of_a_prompt_that_the_sides_do_not_repeat_is_kept(pack, theirs, prompt):
    (found,) = pack([{"prompt": prompt, "chosen": TALK[:2], "rejected": [TALK[0], answer("No idea.")]}])
    assert found["chosen_input_ids"].tolist() == ids_of(theirs, [SYSTEM, *TALK[:2]])
    assert learned(theirs, found, "rejected_") == ["No idea.<|end|>"]


@pytest.mark.parametrize("header", ["prompt,completion", "instruction,output"])
def test_answers_that_are_all_numbers_are_learned(pack, theirs, header):
    data = pack(save("sums.csv", f"{header}\nOne and one?,2\nHalf of one?,0.5\n"))
    assert [learned(theirs, record) for record in data] == [["2<|end|>"], ["0.5<|end|>"]]
