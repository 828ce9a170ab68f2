"""The rules of `docs/architecture.md` that a change could break in silence."""

import ast

import pytest
from support import ROOT

LAYERS = ["config", "optim", "dialects", "easyrec", "space", "search"]
MAY_IMPORT = {
    **{package: set(LAYERS[:index]) for index, package in enumerate(LAYERS)},
    "replay": {"easyrec", "engine", "optim"},
    "readings": {"config"},
    "data": {"space"},
    "engine": {"config", "optim", "dialects", "data"},
    "trainers": {*LAYERS[:5], "readings", "data", "engine", "replay"},
    "execute": {*LAYERS, "readings", "trainers"},
    "study": {*LAYERS, "readings", "trainers"},
    "views": {*LAYERS, "study"},
}
TABLE_OF_DIALECTS = {"hpo.dialects", "hpo.dialects.base"}


def trees(package):
    files = sorted((ROOT / "hpo" / package).rglob("*.py"))
    assert files
    return {str(file.relative_to(ROOT)): ast.parse(file.read_text()) for file in files}


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module == "hpo":
            yield from (f"hpo.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    forbidden = {f"hpo.{name}" for name in MAY_IMPORT.keys() - MAY_IMPORT[package] - {package}}
    found = [
        (file, module)
        for file, tree in trees(package).items()
        for module in imports(tree)
        if ".".join(module.split(".")[:2]) in forbidden and module not in TABLE_OF_DIALECTS
    ]
    assert found == []


def test_the_search_has_no_clock_and_no_process():
    used = {module for tree in trees("search").values() for module in imports(tree)}
    assert used.isdisjoint({"time", "datetime", "os", "shutil", "subprocess", "threading"})
