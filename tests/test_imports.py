"""The layers of the code: each imports only from those before it, and the library is plain."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LIBRARY = (
    "errors sphere _runtime geometry saliency data traces tables forecasts models exports "
    "training serving streaming evaluation fitting report cli"
)
LAYERS = [*(f"fovjax.{name}" for name in LIBRARY.split()), "tfds_builders", "experiments"]
ABOVE_BUILDERS = {"ml_collections", "absl", "tensorflow"}


def nodes(layer):
    place = ROOT / layer.replace(".", "/")
    paths = list(place.rglob("*.py")) or [place.with_suffix(".py")]
    return [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]


def imports(layer):
    found = set()
    for node in nodes(layer):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            found |= {f"{node.module}.{alias.name}" for alias in node.names}
    return found


def test_every_part_of_the_library_is_a_layer():
    parts = {path.relative_to(ROOT).parts[1] for path in ROOT.glob("fovjax/**/*.py")}
    assert {part.removesuffix(".py") for part in parts} == {"__init__", *LIBRARY.split()}


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_a_layer_imports_none_after_it(layer):
    later = tuple(f"{name}." for name in LAYERS[LAYERS.index(layer) + 1 :])
    assert not [name for name in imports(layer) if f"{name}.".startswith(later)]
    assert layer == "fovjax.cli" or "fovjax" not in imports(layer)  # It has every layer's names.


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [("fovjax", ABOVE_BUILDERS | {"tensorflow_datasets"}), ("tfds_builders", ABOVE_BUILDERS)],
)
def test_what_only_experiments_need_stays_there(package, forbidden):
    imported = {name.split(".")[0] for name in imports(package)}
    assert "numpy" in imported
    assert not imported & forbidden


def test_only_commands_and_their_log_handler_print():
    def prints(layer):
        return sum(isinstance(node, ast.Name) and node.id == "print" for node in nodes(layer))

    printing = {layer: count for layer in LAYERS[:-1] if (count := prints(layer))}
    assert printing.keys() == {"fovjax._runtime", "fovjax.cli"}
    assert printing["fovjax._runtime"] == prints("fovjax._runtime.logs")
