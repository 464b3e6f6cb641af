"""The public interface is kept for good. `interface.txt` lists it: add to that file, but change no line in it.

`python -m tests.test_interface` prints the interface as it is.
"""

import importlib
import inspect
import re
from pathlib import Path

import click

import shardfmt
from shardfmt.cli import command
from shardfmt.load.options import LoaderOptions, RecordOptions
from shardfmt.options import options_of

MODULES = ["shardfmt", "adapters.torch", "adapters.tf", "adapters.keras", "adapters.ray"]
PROTOCOLS = ("__len__", "__getitem__", "__getitems__", "__iter__", "__enter__")
MADE_BY_US = (shardfmt.Dataset, shardfmt.Receipt)  # How these are constructed is private.


def call(name, function):
    """The positional parameters on one line, for their order counts, and each keyword on its own."""
    given = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values() if p.name != "self"]
    yield f"{name}({', '.join(str(p) for p in given if p.kind != p.KEYWORD_ONLY)})"
    yield from (f"{name}(*, {p})" for p in given if p.kind == p.KEYWORD_ONLY)


def is_ours(kind):
    return kind.__module__.startswith(("shardfmt", "adapters"))


def members(name, kind):
    if issubclass(kind, Exception):
        yield f"{name} is a {', '.join(base.__name__ for base in kind.__bases__)}"
        return
    yield from [name] if kind in MADE_BY_US else call(name, kind.__init__)
    found = {key for base in kind.__mro__ if is_ours(base) for key in [*vars(base), *inspect.get_annotations(base)]}
    for key in sorted(key for key in found if not key.startswith("_") or key in PROTOCOLS):
        is_method = callable(value := getattr(kind, key, None)) and key not in PROTOCOLS
        yield from call(f"{name}.{key}", value) if is_method else [f"{name}.{key}"]


def flags(name, each):
    for parameter in each.params:
        words = [name, " ".join(parameter.opts) + "..." * (parameter.multiple or parameter.nargs == -1)]
        if isinstance(parameter.type, click.Choice):
            words.append("|".join(parameter.type.choices))
        if getattr(parameter, "is_flag", False):
            words.append("(flag)")
        elif isinstance(parameter.default, str | int | float):
            words.append(f"= {parameter.default!r}")
        yield " ".join(words + ["(required)"] * parameter.required)


def interface():
    for module in map(importlib.import_module, MODULES):
        for key in module.__all__:
            value = getattr(module, key)
            yield from (members if isinstance(value, type) else call)(f"{module.__name__}.{key}", value)
    yield "batch option batch_size"
    for name, each in options_of(LoaderOptions).items():
        yield f"{'record' if name in options_of(RecordOptions) else 'batch'} option {name}={each.default!r}"
    yield from flags("$ shardfmt", command)
    for name, each in command.commands.items():
        yield from flags(f"$ shardfmt {name}", each)


def one_choice_each(lines):
    """A flag may gain choices, on a line of their own."""
    for line in lines:
        before, choices, after = re.fullmatch(r"(.*?)((?:\w+\|)+\w+|$)(.*)", line).groups()
        yield from (before + choice + after for choice in choices.split("|"))


def test_the_public_interface_is_as_listed():
    listed = Path(__file__).with_name("interface.txt").read_text("utf-8").splitlines()
    assert sorted(one_choice_each(interface())) == sorted(one_choice_each(listed))


if __name__ == "__main__":
    print(*interface(), sep="\n")
