"""Which kernel is used, and how a user finds that out."""

import os
import subprocess
import sys

import pytest

import shardfmt

COMMAND = """
import sys
if sys.argv.pop(1) == "absent":
    sys.modules["shardfmt.kernel.native"] = None
from shardfmt.cli import main
main()
"""


def run(wanted, module, *arguments):
    command = [sys.executable, "-c", COMMAND, module, *arguments]
    return subprocess.run(command, env=os.environ | {"SHARDFMT_KERNEL": wanted}, capture_output=True, text=True)


@pytest.mark.parametrize("wanted", ["", "c"])
def test_the_version_names_the_compiled_kernel_and_its_instruction_set(native, wanted):
    expected = f"shardfmt {shardfmt.__version__}\nkernel: c, with {native.use_instructions().upper()}\n"
    assert run(wanted, "present", "--version").stdout == expected


@pytest.mark.parametrize(("wanted", "module"), [("numpy", "present"), ("", "absent")])
def test_the_twin_is_used_if_it_is_asked_for_or_nothing_was_compiled(mixed, wanted, module):
    assert "kernel: numpy" in run(wanted, module, "--version").stdout
    assert run(wanted, module, "verify", mixed).returncode == 0


@pytest.mark.parametrize(
    ("wanted", "module", "message"),
    [("c", "absent", "Install a C compiler"), ("fast", "present", 'SHARDFMT_KERNEL is "c" or "numpy", found "fast".')],
)
def test_a_kernel_that_cannot_be_had_is_an_error_of_one_line(mixed, wanted, module, message):
    for arguments in (["--version"], ["verify", mixed]):
        done = run(wanted, module, *arguments)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
        assert message in done.stderr
