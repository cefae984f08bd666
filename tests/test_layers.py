"""The packages form layers without import cycles."""

import ast

from scenes import ROOT

PACKAGE = ROOT / "projects/UTM/utmtrack"
LAYERS = [
    *("structures", "visualization", "io", "modeling", "tracking", "data", "evaluation", "export"),
    *("dman", "checkpoint", "inference", "pipeline", "engine", "cli"),
]


def test_a_layer_imports_only_those_before_it():
    edges = set()
    for path in PACKAGE.rglob("*.py"):
        *packages, _ = path.relative_to(PACKAGE).parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and packages and node.level > len(packages):
                names = [node.module] if node.module else [alias.name for alias in node.names]
                edges |= {(packages[0], name.split(".")[0]) for name in names}
    edges = {(a, b) for a, b in edges if b in LAYERS}
    assert ("inference", "tracking") in edges
    assert [(a, b) for a, b in edges if LAYERS.index(a) < LAYERS.index(b)] == []
