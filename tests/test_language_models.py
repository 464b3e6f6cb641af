"""The page on language models and its example, with real Transformers and real ranks."""

import json
import random
import re
from collections import Counter

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM

import shardfmt
from adapters.torch import ShardDataset, ShardLoader
from tests import chats, pages, ranks
from tests.support import ROOT


@pytest.fixture
def corpora(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = [f"w{i}" for i in range(60)]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save("tokenizer.json")
    rng = random.Random(0)
    for name, count in {"web": 60, "code": 40, "books": 9, "math": 30}.items():
        texts = (" ".join(rng.choices(words, k=rng.randint(2, 60))) for _ in range(count))
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return tmp_path


def write_chats(folder):
    records = ({"id": number, "messages": talk} for number, talk in enumerate(chats.conversations(30)))
    (folder / "chats.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    chats.save_tokenizer(folder / "model")


def test_the_chat_example_has_the_loss_of_the_chats_one_by_one_and_learns(corpora):
    write_chats(corpora)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=400, initializer_range=0.3, **sizes)).save_pretrained("model")
    options = ["--model", "model", "--length", 128, "--learning-rate", 0.01]
    printed = ranks.run(ROOT / "examples/train_chats.py", "chats.jsonl", "-o", "run", *options)[0]
    packed, in_trainer, alone, after_loop, after_trainer = map(float, re.findall(r"^loss .*: (.*)", printed, re.M))
    assert [packed, in_trainer] == pytest.approx([alone, alone], rel=1e-5)
    assert after_trainer < after_loop < packed


@pytest.mark.filterwarnings("ignore:'pin_memory' argument is set")
def test_the_page_runs_and_the_loss_on_packed_rows_is_that_of_the_documents_one_by_one(corpora):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    model, names = LlamaForCausalLM(LlamaConfig(vocab_size=400, initializer_range=0.3, **sizes)), {}
    write_chats(corpora)
    blocks = [(kind, text.replace("gpt2", "tokenizer.json")) for kind, text in pages.blocks("docs/language-models.md")]
    blocks = [(kind, text.replace("HuggingFaceTB/SmolLM2-135M-Instruct", "model")) for kind, text in blocks]
    assert pages.run(blocks, model=model, keep=names) == 8
    assert sorted(record["id"] for record in names["records"]) == list(range(30))
    packed, documents = names["packed"], [[*record["input_ids"].tolist(), 60] for record in shardfmt.open("data/web")]
    assert len(packed) < len(documents) / 3
    (batch,) = ShardLoader(packed, batch_size=99, fields=["input_ids", "labels", "position_ids"])
    with torch.no_grad():
        alone = [model.eval()(ids := torch.tensor([d]), labels=ids).loss * (len(d) - 1) for d in documents]
        expected = pytest.approx(float(sum(alone)) / sum(len(d) - 1 for d in documents), rel=1e-5)
        assert float(model(**batch).loss) == expected
        assert float(model(**batch | {"use_cache": True}).loss) != expected
    names["trainer"].args.per_device_eval_batch_size = 99
    assert names["trainer"].evaluate(ShardDataset(packed))["eval_loss"] == expected


def test_the_example_is_killed_and_resumes_on_more_ranks_with_other_weights_and_a_new_corpus(corpora):
    script, options = ROOT / "examples/train_mixture.py", ["--tokenizer", "tokenizer.json", "--length", 16]
    with ranks.started(
        script, "lm", "web.jsonl=0.7", "code.jsonl=0.2", "books.jsonl=0.1", *options, ranks=2
    ) as running:
        assert [running[0].stdout.readline()[:8] for _ in range(2)] == ["step 10:", "step 20:"]
    saved = torch.load("lm/checkpoint.pt")["step"]
    weights = ["web.jsonl=0.2", "code.jsonl=0.2", "books.jsonl=0.1", "math.jsonl=0.5"]
    assert f"step {saved + 20}:" in ranks.run(script, "lm", *weights, *options, "--steps", saved + 20, ranks=3)[0]
    before, after = (
        [line.split() for log in corpora.glob(f"lm/rows-from-{step}-*") for line in log.read_text().splitlines()]
        for step in (0, saved)
    )
    before = [line for line in before if int(line[0]) <= saved]
    assert Counter(name for _, name, _ in before)["web"] == pytest.approx(0.7 * 8 * saved, abs=3)
    assert Counter(name for _, name, _ in after)["math"] == pytest.approx(0.5 * 12 * 20, abs=3)
    for name in ("web", "code", "books", "math"):
        found = Counter(int(row) for _, source, row in before + after if source == name)
        rows = shardfmt.concat({name: shardfmt.open(f"lm/{name}").sequences(16, eos=60)})
        unbroken = shardfmt.Loader(
            rows, batch_size=999, shuffle=True, weights={name: 1}, epoch_size=found.total(), index=True
        )
        assert found == Counter(next(iter(unbroken))["__index__"].tolist())
