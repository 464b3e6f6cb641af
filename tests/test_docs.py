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
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

import shardfmt
from docs.tools import contact_sheet, option_tables
from tests import pages
from tests.support import ROOT

PAGES = [path.relative_to(ROOT).as_posix() for name in ("*.md", "docs/*.md") for path in sorted(ROOT.glob(name))]
SPEC = [path.relative_to(ROOT).as_posix() for path in sorted(ROOT.glob("spec/**/*.md"))]
# tests/adapters/ray runs the blocks that need Ray.
HAVE_OWN_TESTS = (
    "README.md",  # These two: test_first_pages.py
    "docs/tutorial.md",
    "docs/vision.md",  # These three: media/test_pages.py
    "docs/video.md",
    "docs/audio.md",
    "docs/language-models.md",  # test_language_models.py
    "docs/tables.md",  # test_tables_page.py
    "docs/trainers.md",  # adapters/torch/test_trainers.py
    "docs/object-stores.md",  # storage/remote/test_page.py
)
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


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    listed = readme[readme.index("## Manual") :]
    assert not [page for page in PAGES if page != "README.md" and f"]({page})" not in listed]


def test_the_tables_of_options_are_current():
    page = option_tables.PAGE.read_text("utf-8")
    assert page == option_tables.updated(page), "Run python docs/tools/option_tables.py"


def test_the_contact_sheet_is_what_its_script_draws(tmp_path):
    drawn = np.asarray(contact_sheet.make_sheet(tmp_path / "scenes"), float)
    with Image.open(contact_sheet.PICTURE) as picture:
        saved = np.asarray(picture.convert("RGB"), float)
    assert abs(drawn - saved).mean() < 4  # The file has only 256 colours, and fonts differ between machines.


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
    shardfmt.pack(["image=images.npy", "label=labels.npy"], "data/train")  # As the README does.
    model = keras.Sequential([keras.layers.Rescaling(1), keras.layers.Dense(1)])
    model.compile(loss="mse")
    chosen = [block for block in pages.blocks(page) if not pages.needs_ray(block)]
    chosen = [(kind, text.replace("gpt2", "tokenizer.json")) for kind, text in chosen]
    assert pages.run(chosen, model=model, strategy=tf.distribute.get_strategy())
    if page == "docs/migrating.md":
        assert shardfmt.open("data/photos").classes("label") == ["10", "2"]
