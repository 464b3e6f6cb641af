"""The manual's links lead somewhere, and its code runs."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from tokenizers import Tokenizer, models, pre_tokenizers

import shardfmt
from tests import pages
from tests.support import ROOT

PAGES = [path.relative_to(ROOT).as_posix() for name in ("README.md", "docs/*.md") for path in sorted(ROOT.glob(name))]
SPEC = [path.relative_to(ROOT).as_posix() for path in sorted(ROOT.glob("spec/**/*.md"))]
NEEDS_A_STORE = "docs/object-stores.md"  # tests/storage/remote runs it, and tests/adapters/ray its blocks for Ray.
HAVE_OWN_TESTS = (NEEDS_A_STORE, "docs/vision.md", "docs/audio.md", "docs/language-models.md", "docs/trainers.md")
HAVE_OWN_TESTS += ("docs/tables.md",)
WITH_CODE = [
    page
    for page in PAGES
    if page not in HAVE_OWN_TESTS
    and any(kind == "python" or re.search(r"^shardfmt ", text, re.MULTILINE) for kind, text in pages.blocks(page))
]


def anchors(path):
    titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", PAGES + SPEC)
def test_every_link_leads_somewhere(page):
    path = ROOT / page
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", path.read_text("utf-8")):
        target = path.parent / unquote(name) if name else path
        assert target.exists()
        assert not anchor or anchor in anchors(target), name


def write_inputs():
    np.save("images", np.zeros((300, 4), np.uint8))
    np.save("labels", np.arange(300) % 2)
    np.zeros(20_000, np.uint16).tofile("corpus.bin")
    np.zeros(256, np.float32).tofile("features.f32")
    pages.write_photos()
    Path("labels.csv").write_text("file,breed\n2/a.jpg,pug\n")
    Path("logs").mkdir()
    Path("logs/0.jsonl").write_text('{"n": 1}\n')
    Path("c4").mkdir()
    with pa.output_stream("c4/0.jsonl.zst") as file:
        file.write(b'{"text": "a b"}\n')
    for name in ("web", "code"):
        Path(f"{name}.jsonl").write_text('{"text": "a b b a"}\n' * 500)
    tokenizer = Tokenizer(models.WordLevel({"a": 0, "b": 1} | {f"w{n}": n for n in range(2, 50256)}, "a"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save("tokenizer.json")
    example = tf.train.Example()
    example.features.feature["image/encoded"].bytes_list.value.append(Path("photos/2/a.jpg").read_bytes())
    example.features.feature["image/class/label"].int64_list.value.append(1)
    with tf.io.TFRecordWriter("train-0.tfrecord") as writer:
        writer.write(example.SerializeToString())


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
@pytest.mark.parametrize("page", WITH_CODE)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    write_inputs()
    if page != "README.md":  # The other pages take up the data set that it packs.
        shardfmt.pack(["image=images.npy", "label=labels.npy"], "data/train")
    model = keras.Sequential([keras.layers.Rescaling(1), keras.layers.Dense(1)])
    model.compile(loss="mse")
    chosen = [block for block in pages.blocks(page) if not pages.needs_ray(block)]
    chosen = [(kind, text.replace("gpt2", "tokenizer.json")) for kind, text in chosen]
    assert pages.run(chosen, model=model, strategy=tf.distribute.get_strategy())
    if page == "docs/migrating.md":
        assert shardfmt.open("data/photos").classes("label") == ["10", "2"]
