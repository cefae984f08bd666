"""The arguments of `setup()` against the package's imports and data files."""

import ast
import re
import runpy
import sys
from importlib.metadata import packages_distributions
from unittest.mock import patch

import pytest

from scenes import ROOT

PACKAGE = ROOT / "projects/UTM/utmtrack"


@pytest.fixture
def setup_arguments(monkeypatch):
    monkeypatch.chdir(ROOT)
    with patch("setuptools.setup") as setup:
        runpy.run_path("setup.py")
    return setup.call_args.kwargs


def test_requirements_match_imports(setup_arguments):
    modules = {"onnx"}  # imported by torch.onnx.export
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                modules.add(node.module.split(".")[0])
    modules -= {*sys.stdlib_module_names, "utmtrack", "detectron2"}
    providers = packages_distributions()
    imported = {providers[module][0].lower().removesuffix("-headless") for module in modules}
    assert imported == {re.split("[<>=]", line)[0] for line in setup_arguments["install_requires"]}


def test_package_data_covers_all_files_outside_modules(setup_arguments):
    patterns = setup_arguments["package_data"]["utmtrack"]
    shipped = {path for pattern in patterns for path in PACKAGE.glob(pattern)}
    for package in setup_arguments["packages"]:
        shipped.update(PACKAGE.parent.joinpath(*package.split(".")).glob("*.py"))
    files = {path for path in PACKAGE.rglob("*.*") if path.suffix != ".pyc"}
    assert files - shipped == set()
