import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.support import cli, flip, python, shard_paths, write, write_mixed


@pytest.fixture(autouse=True)
def _arrays_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x", np.arange(600).reshape(300, 2))
    np.save("y", np.arange(300, dtype=np.uint8))
    np.save("short", np.arange(3))


def test_pack_info_and_verify_work_together():
    packed = cli("pack", "image=x.npy", "y.npy", "--type", "image=int16[2]", "--shard-size", "2KiB", "-o", "d")
    assert (packed.returncode, packed.stderr) == (0, "")
    assert packed.stdout == cli("info", "d").stdout
    assert packed.stdout.splitlines()[1:] == ["  image  int16[2]", "  y      uint8"]
    facts = json.loads(cli("info", "d", "--json").stdout)
    assert (facts["records"], facts["shards"], facts["fields"]["image"]["type"]) == (300, 3, "int16[2]")
    assert cli("verify", "d").stdout.startswith("d: ok, 300 records in 3 shards")
    assert "600 records" in cli("pack", "image=x.npy", "y.npy", "-o", "d", "--append").stdout
    assert "3 records" in cli("pack", "short.npy", "-o", "d", "--overwrite").stdout


def test_verify_fails_and_names_each_damaged_shard(out):
    first, second, *_ = shard_paths(write_mixed(out))
    flip(first, 30)
    second.unlink()
    done = cli("verify", out)
    assert done.returncode == 1
    assert first.name in done.stderr
    assert second.name in done.stderr


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("pack nope.npy -o d", "nope.npy: No such file"),
        ("pack x.npy short.npy -o d", '"x" has 300, "short" has 3'),
        ("pack x.npy", "--out"),
        ("pack x.npy -o y.npy", "y.npy"),
        ("pack x.npy -o d --type x=uint8[2]", "record 128"),
        ("pack x.npy -o d --type x", "NAME=TYPE"),
        ("pack x.npy -o d --type z=int8", '"z"'),
        ("pack x.npy -o d --shard-size huge", "256MiB"),
        ("pack x.npy -o d --append --overwrite", "one of"),
        ("info .", "not a data set"),
        ("verify nope", "no such folder"),
        ("frobnicate", "No such command"),
    ],
)
def test_a_mistake_gets_one_line_and_a_failing_status(arguments, says):
    done = cli(*arguments.split())
    assert done.returncode in (1, 2)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert says in done.stderr
    assert not os.path.exists("d")


@pytest.mark.parametrize("command", [[], ["pack"], ["info"], ["verify"], ["export"], ["head"], ["show"]])
def test_help_has_examples(command):
    assert "Example" in cli(*command, "--help").stdout


def test_names_reach_the_terminal_escaped(out):
    write(out, {"\x1b[2J": "label"}, [{"\x1b[2J": "\x9b\a"}], metadata={"\x1b": "\x1b"})
    assert all(line.isprintable() for line in cli("info", out).stdout.split("\n"))


def test_a_terminal_gets_a_progress_bar():
    pty = pytest.importorskip("pty")
    screen, terminal = pty.openpty()
    subprocess.run(["stty", "cols", "80", "rows", "24"], stdin=terminal, check=True)
    subprocess.run([sys.executable, "-m", "shardfmt", "pack", "x.npy", "-o", "d"], stderr=terminal, check=True)
    os.close(terminal)
    shown = os.read(screen, 4096)
    os.close(screen)
    assert b"0%|" in shown
    assert b"records/s" in shown


def test_help_loads_no_heavy_module():
    code = """
import sys
before = set(sys.modules)
from shardfmt.cli import command
for name in [[], *([name] for name in command.commands)]:
    command.main([*name, "--help"], standalone_mode=False)
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert set(python(code).splitlines()[-1].split()) == {"click", "shardfmt"}


def test_pack_runs_a_transform(tmp_path):
    (tmp_path / "t.csv").write_text("city,n\n" + "".join(f"city{n % 3},{n}\n" for n in range(1000)))
    (tmp_path / "steps.py").write_text("def drop(batch):\n    return {'n': batch['n']}\n")
    done = cli("pack", "t.csv", "-o", "b", "--transform", "steps:drop", "--workers", 2, cwd=tmp_path)
    assert ("1,000 records" in done.stdout, "city" in done.stdout, done.stderr) == (True, False, "")
