"""Running the code on a page of the manual, in the current folder."""

import re
import shlex
from pathlib import Path

from click.testing import CliRunner
from PIL import Image

from shardfmt.cli import command
from tests.support import ROOT


def blocks(page):
    """The language and the text of each block of Python or shell."""
    return re.findall(r"^```(python|sh)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.MULTILINE | re.DOTALL)


def needs_ray(block):
    return "import ray\n" in block[1]


def run(chosen, keep=None, **names):
    """Of a shell block this runs the `shardfmt` commands; the rest install or test. Gives how much was run.

    The dict `keep` gets the variables that the code made.
    """
    count = 0
    for language, text in chosen:
        if language == "python":
            exec(text, names)
            count += 1
            continue
        for line in re.findall(r"^shardfmt (.*)", text, re.MULTILINE):
            line = line.replace("tune ", "tune --seconds 0.01 ")
            last = re.search(r"--array=0-(\d+)", line)
            for task in range(int(last[1]) + 1 if last else 1):
                arguments = shlex.split(line.replace("$SLURM_ARRAY_TASK_ID", str(task)), comments=True)
                done = CliRunner().invoke(command, arguments, catch_exceptions=False)
                assert done.exit_code == 0, f"{line}\n{done.output}"
            count += 1
    if keep is not None:
        keep.update(names)
    return count


def write_photos():
    """One image in each of two classes, whose names sort differently as text and as numbers."""
    for name in ("2", "10"):
        Path("photos", name).mkdir(parents=True)
        Image.new("RGB", (40, 30), "red").save(f"photos/{name}/a.jpg")
