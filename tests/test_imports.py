"""Imports run one way: experiments -> tfds_builders -> fovjax."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ABOVE_BUILDERS = {"experiments", "ml_collections", "absl", "tensorflow"}


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("fovjax", ABOVE_BUILDERS | {"tfds_builders", "tensorflow_datasets"}),
        ("tfds_builders", ABOVE_BUILDERS),
    ],
)
def test_imports_run_one_way(package, forbidden):
    imported = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.split(".")[0])
    assert "numpy" in imported
    assert not imported & forbidden
