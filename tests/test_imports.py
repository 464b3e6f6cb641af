"""Imports point one way, down the layers of docs/architecture.md."""

import ast
from graphlib import TopologicalSorter

from tests.support import ROOT

LAYERS = [
    "errors",
    "ahead arguments arrays progress callers kernel",
    "sampling",
    "format",
    "media",
    "storage",
    "read",
    "write load augment",
    "convert",
    "__init__",
    "adapters",
    "cli",
    "__main__",
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names.split()}
PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in [*ROOT.glob("shardfmt/**/*.py"), *ROOT.glob("adapters/**/*.py")]
}
TREES = {module: ast.parse(path.read_text("utf-8")) for module, path in PATHS.items()}


def imported(module):
    """The full name of each thing of ours that a module imports, even inside a function."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = list(PATHS[module].relative_to(ROOT).parts[:-1]) if getattr(node, "level", 0) else []
            start += filter(None, [getattr(node, "module", None)])
            names = (".".join([*start, alias.name]) for alias in node.names)
            yield from (name for name in names if name.startswith(("shardfmt", "adapters")))


GRAPH = {module: {name if name in PATHS else name.rpartition(".")[0] for name in imported(module)} for module in PATHS}


def layer(module):
    return "adapters" if module.startswith("adapters") else f"{module}.__init__".split(".")[1]


def test_imports_point_down():
    pairs = {(layer(module), layer(other)) for module, others in GRAPH.items() for other in others}
    assert len(pairs) > 20
    assert not [(upper, lower) for upper, lower in pairs if upper != lower and HEIGHT[lower] >= HEIGHT[upper]]


def test_there_is_no_circle_of_imports():
    assert set(TopologicalSorter(GRAPH).static_order()) == set(PATHS)


def test_no_module_uses_the_private_names_of_another():
    wrong = [name for module in PATHS for name in imported(module) if name.rpartition(".")[2].startswith("_")]
    defined = {
        module: {getattr(node, "name", None) or node.attr for node in ast.walk(tree) if is_definition(node)}
        for module, tree in TREES.items()
    }
    ours = {name for names in defined.values() for name in names if name.startswith("_") and not name.endswith("__")}
    for module, tree in TREES.items():
        used = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and node.attr in ours)
        wrong += [ast.unparse(n) for n in used if n.attr not in defined[module] and ast.unparse(n.value) != "self"]
    assert not wrong


def is_definition(node):
    is_assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    return is_assigned or isinstance(node, ast.FunctionDef | ast.ClassDef)
