"""Promises about the project as a whole: the direction of imports, and a manual whose code runs."""

import ast
import re
import shlex
from urllib.parse import unquote

import keras
import numpy as np
import pytest
import tensorflow as tf

import adapters.tf
import shardfmt
from tests.support import ROOT, cli

LAYERS = [
    "errors",
    "order images",
    "format",
    "storage",
    "read",
    "write load",
    "convert",
    "__init__",
    "adapters",
    "cli",
    "__main__",
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names.split()}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("spec/**/*.md"))]


def layer(parts):
    return "adapters" if parts[0] == "adapters" else parts[1] if len(parts) > 1 else "__init__"


def test_imports_point_one_way():
    wrong, checked = [], 0
    for path in [*ROOT.glob("shardfmt/**/*.py"), *ROOT.glob("adapters/**/*.py")]:
        own = layer(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for parts in ((prefix + alias.name).split(".") for alias in node.names):
                    if parts[0] in ("shardfmt", "adapters") and (other := layer(parts)) != own:
                        checked += 1
                        if HEIGHT.get(other, HEIGHT["__init__"]) >= HEIGHT[own]:
                            wrong.append(f"{path.name} imports {'.'.join(parts)}")
    assert checked > 100
    assert not wrong


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / unquote(link)).exists()] == []


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
@pytest.mark.parametrize("name", ["README.md", "docs/pytorch.md", "docs/tensorflow.md", "docs/ranks-and-resume.md"])
def test_the_code_on_a_page_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("images", np.zeros((300, 4), np.uint8))
    np.save("labels", np.arange(300) % 2)
    (command,) = re.findall(r"^shardfmt (pack image=.*)$", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)
    assert cli(*shlex.split(command, comments=True)).returncode == 0
    model = keras.Sequential([keras.layers.Rescaling(1), keras.layers.Dense(1)])
    model.compile(loss="mse")
    names = {"model": model, "strategy": tf.distribute.get_strategy(), "adapters": adapters, "shardfmt": shardfmt}
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / name).read_text("utf-8"), re.MULTILINE | re.DOTALL)
    assert blocks
    for block in blocks:
        exec(block, names)
