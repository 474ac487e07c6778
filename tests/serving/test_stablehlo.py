"""The StableHLO export. The tests of the installed command run its example."""

import re

import jax
import pytest

from fovjax.exports import Description, Export
from fovjax.forecasts.spread import UNINFORMED
from fovjax.geometry.tiles import Grid
from fovjax.serving import stablehlo
from tests.helpers import random_params, tiny


@pytest.mark.parametrize(
    ("name", "settings"), [("seq2seq", {}), ("convlstm", {"dtype": "bfloat16"})]
)
@pytest.mark.slow
def test_an_export_asks_for_float32_whatever_the_default_precision(name, settings, tmp_path):
    model = tiny(name).clone(**settings)
    description = Description.of(model)
    export = Export(description, model, random_params(model), UNINFORMED)
    with jax.default_matmul_precision("bfloat16"):
        stablehlo.write(export, tmp_path, Grid(2, 4), 1.25, "tpu")
    stored = jax.export.deserialize(bytearray((tmp_path / "model.jaxexport").read_bytes()))
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", stored.mlir_module())
    assert products
    assert all("HIGHEST" in line and "bf16" not in line for line in products)
