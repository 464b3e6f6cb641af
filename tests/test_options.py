"""Options have one definition, which type checkers, `help()` and messages all follow."""

import inspect
import pickle
import pydoc
import subprocess
import sys

import numpy as np
import pytest

import adapters.tf
import adapters.torch
import shardfmt
from shardfmt.arguments import options_of
from shardfmt.convert.pack_options import AllPackOptions
from shardfmt.load.options import LoaderOptions, RecordOptions
from shardfmt.sampling.order_options import OrderOptions
from tests.support import ROOT, cli

PROGRAM = """
import adapters.tf, shardfmt
from adapters.torch import ShardDataset, ShardLoader, ShardSampler

shardfmt.Loader("x", batch_size=1, shuffle="blocks", image_size=(3, 4), pad={"x": 0})
ShardLoader("x", batch_size=1, device="cpu", rank=None, world_size=None)
data: shardfmt.Dataset | dict[str, shardfmt.Dataset] = shardfmt.pack("x", "y", types={"x": "str"})
receipt: shardfmt.Receipt | dict[str, shardfmt.Receipt] = shardfmt.pack("x", "y", part="0/2")
shardfmt.Loader("x", batch_size=1, shufle=True)  # wrong
ShardLoader("x", batch_size=1, decode="no")  # wrong
ShardDataset("x", shuffle=True)  # wrong
ShardSampler("x", fields="x")  # wrong
adapters.tf.dataset("x", resize="zoom")  # wrong
shardfmt.pack("x", "y", on_error="ignore")  # wrong
"""


def test_mypy_finds_wrong_options_and_accepts_right_ones(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    done = subprocess.run([sys.executable, "-m", "mypy", program], capture_output=True, text=True, cwd=ROOT)
    found = {int(line.split(":")[1]) for line in done.stdout.splitlines() if ": error:" in line}
    assert found == {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}


@pytest.mark.parametrize(
    ("target", "definition"),
    [
        (shardfmt.Loader, LoaderOptions),
        (adapters.torch.ShardLoader, LoaderOptions),
        (adapters.tf.dataset, LoaderOptions),
        (adapters.torch.ShardDataset, RecordOptions),
        (adapters.torch.ShardSampler, OrderOptions),
        (shardfmt.pack, AllPackOptions),
    ],
)
def test_help_lists_every_option_with_its_default(target, definition):
    text = pydoc.render_doc(target)
    parameters = inspect.signature(target).parameters
    for name in options_of(definition):
        default = parameters[name].default
        assert (f" {name}: " if default is inspect.Parameter.empty else f" {name}={default!r}: ") in text


@pytest.mark.parametrize("name", ["decode", "exif", "verify", "drop_last"])
def test_a_switch_takes_booleans_and_refuses_text_and_lists(ids, name):
    for value in (0, 1, np.False_, np.True_):
        assert bool(getattr(LoaderOptions.parse({"batch_size": 1, name: value}), name)) == value
    for value in ("no", ["image"]):
        with pytest.raises(shardfmt.UsageError, match=f"{name} must be True or False"):
            shardfmt.Loader(ids, batch_size=1, **{name: value})


def test_options_survive_pickling_and_cannot_be_changed():
    options = LoaderOptions.parse({"batch_size": 3, "image_size": 5})
    assert pickle.loads(pickle.dumps(options)) == options
    with pytest.raises(AttributeError):
        options.batch_size = 4


def test_python_is_told_the_argument_and_the_command_line_the_flag(tmp_path, out):
    (table := tmp_path / "t.csv").write_text("x,y\n1,a\n300,b\n")
    with pytest.raises(shardfmt.SchemaError) as caught:
        shardfmt.pack(table, out, types={"x": "int8"})
    assert 'pass types={"x": "int64"}. To leave such records out, pass on_error="skip".' in str(caught.value)
    said = cli("pack", table, "-o", out, "--type", "x=int8").stderr
    assert 'pass --type "x=int64". To leave such records out, pass --on-error skip.' in said
