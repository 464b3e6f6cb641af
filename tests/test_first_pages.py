"""The README's recipes and the tutorial run as they stand, and give what they say."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from shardfmt.cli import command
from tests import chats, pages
from tests.media.videos import video
from tests.support import ROOT


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda _: None)


def write_inputs_for_the_readme():
    np.save("images", np.zeros((300, 28, 28), np.uint8))
    np.save("labels", np.arange(300) % 10)
    pages.write_photos()
    Path("chats.jsonl").write_text("".join(json.dumps({"messages": talk}) + "\n" for talk in chats.conversations(30)))
    chats.save_tokenizer(Path("model"))
    Path("clicks.csv").write_text("click,I1,I2,C1\n" + "1,3,,phone\n0,5,2,desk\n" * 10)
    for name in ("run", "walk"):
        Path("videos", name).mkdir(parents=True)
        Path("videos", name, "0.mp4").write_bytes(video(35))


def test_the_recipes_in_the_readme():
    write_inputs_for_the_readme()
    hub_name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    made = {}
    pages.run([(kind, text.replace(hub_name, "model")) for kind, text in pages.blocks("README.md")], keep=made)
    assert made["model"].bias.grad.any()
    photos, rows, clicks, clips = (next(iter(made[name])) for name in ("photos", "chats", "clicks", "clips"))
    assert photos[0].shape == (2, 3, 224, 224)
    assert rows["labels"].shape[1] == 2048
    assert 0 < (rows["labels"] != -100).sum() < (rows["segment_ids"] > 0).sum()
    assert {name: matrix.shape for name, matrix in clicks[0].items()} == {"dense": (20, 2), "cat": (20, 1)}
    assert clips[0].shape == (2, 8, 3, 224, 224)


def test_the_tutorial_learns_and_resumes():
    made = {}
    pages.run(pages.blocks("docs/tutorial.md"), keep=made)
    assert made["accuracy"]("data/shapes/test") > 0.95
    assert (made["steps_left"], len(made["loader"])) == (7, 17)
    (shown,) = re.findall(r"```text\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.DOTALL)
    printed = CliRunner().invoke(command, ["info", "data/shapes/train"]).output
    assert shown.splitlines()[1:] == printed.splitlines()[1:]  # The first line has a size, which depends on Pillow.
