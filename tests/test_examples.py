import os
import re
import subprocess
import sys

import pytest
import torch

import shardfmt
from tests.loopback import free_port
from tests.support import ROOT, cli

ON_THE_CPU = {"JAX_PLATFORMS": "cpu", "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}


def example(name, *arguments, ranks=1):
    """What the first rank prints. Each has the environment that torchrun would give it, which is slow to start."""
    command = [sys.executable, ROOT / "examples" / name, *map(str, arguments)]
    shared = os.environ | ON_THE_CPU | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    environments = [
        shared | {"RANK": str(rank), "WORLD_SIZE": str(ranks), "OMP_NUM_THREADS": "1"} for rank in range(ranks)
    ]
    running = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=each) for each in environments]
    try:
        printed = [process.communicate(timeout=300)[0] for process in running]
    finally:
        for process in running:
            process.kill()
    assert [process.returncode for process in running] == [0] * ranks
    return printed[0]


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
    for name, ranks, steps in [("unbroken", 1, 25), ("resumed", 2, 13), ("resumed", 1, 25)]:
        assert f"step {steps}:" in example(
            "train_ddp.py", digits / "train", tmp_path / name, "--steps", steps, ranks=ranks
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
