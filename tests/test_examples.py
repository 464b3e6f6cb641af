import re
import subprocess
import sys

import pytest

from tests.support import ROOT, cli


def example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=300).stdout


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    example("digits.py", folder := tmp_path_factory.mktemp("digits"))
    for part in ("train", "test"):
        assert cli("pack", folder / f"{part}.npz", "-o", folder / part).returncode == 0
    return folder


@pytest.mark.parametrize("script", ["train_torch.py", "train_keras.py"])
def test_an_example_learns_the_digits(digits, script):
    printed = example(script, digits / "train", digits / "test", "--epochs", 20)
    assert float(re.search(r"accuracy: ([\d.]+)%", printed)[1]) > 90
