"""The manual is what later releases keep, so it must show everything that is public."""

import importlib
import re

import pytest

from shardfmt.arguments import flag_of, options_of
from shardfmt.convert.pack_options import AllPackOptions
from shardfmt.load.options import LoaderOptions
from tests.support import ROOT

MANUAL = "\n".join(path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])


def is_shown(name):
    return re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", MANUAL)


@pytest.mark.parametrize("module", ["shardfmt", "adapters.torch", "adapters.tf", "adapters.keras", "adapters.ray"])
def test_the_manual_shows_every_public_name(module):
    assert not [name for name in importlib.import_module(module).__all__ if not is_shown(name)]


@pytest.mark.parametrize("definition", [LoaderOptions, AllPackOptions])
def test_the_manual_shows_every_option(definition):
    assert not [name for name in options_of(definition) if not (is_shown(name) or is_shown(flag_of(name)))]
