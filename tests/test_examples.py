import re

import pytest
import torch

import shardfmt
from tests import ranks
from tests.support import ROOT, cli


def example(name, *arguments, **options):
    """What the first rank prints."""
    return ranks.run(ROOT / "examples" / name, *arguments, **options)[0]


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    example("digits.py", folder := tmp_path_factory.mktemp("digits"))
    for part in ("train", "test"):
        assert cli("pack", folder / f"{part}.npz", "-o", folder / part).returncode == 0
    return folder


@pytest.mark.parametrize("script", ["train_torch.py", "train_keras.py", "train_jax.py"])
def test_an_example_learns_the_digits(digits, script):
    printed = example(script, digits / "train", digits / "test", "--epochs", 20)
    assert float(re.search(r"accuracy: ([\d.]+)%", printed)[1]) > 90


def test_ddp_resumed_in_mid_epoch_on_fewer_ranks_ends_with_the_weights_of_an_unbroken_run(digits, tmp_path):
    for name, count, steps in [("unbroken", 1, 25), ("resumed", 2, 13), ("resumed", 1, 25)]:
        assert f"step {steps}:" in example(
            "train_ddp.py", digits / "train", tmp_path / name, "--steps", steps, ranks=count
        )
    unbroken, resumed = (torch.load(tmp_path / name) for name in ("unbroken", "resumed"))
    assert resumed["loader"] == unbroken["loader"]
    torch.testing.assert_close(resumed["model"], unbroken["model"])


def test_the_token_example_packs_each_document_and_learns_what_follows_what(tmp_path, out):
    texts = {tmp_path / "a.txt": b"abc", tmp_path / "b.txt": b"0123456789" * 2000}
    for path, text in texts.items():
        path.write_bytes(text)
    printed = example("train_tokens.py", *texts, "-o", out)
    assert shardfmt.open(out)[0]["tokens"][:6].tolist() == [*b"abc", 256, *b"01"]
    assert float(re.search(r"loss: ([\d.]+)", printed)[1]) < 0.1


def test_the_video_example_learns_a_direction_that_no_single_frame_shows(tmp_path):
    assert float(re.search(r"accuracy: ([\d.]+)%", example("train_video.py", tmp_path))[1]) > 90
