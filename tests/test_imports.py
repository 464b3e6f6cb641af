"""Imports point one way, down the layers of docs/architecture.md."""

import ast

from tests.support import ROOT

LAYERS = [
    "errors",
    "order images kernel",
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
