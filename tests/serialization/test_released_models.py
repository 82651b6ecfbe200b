from pathlib import Path

import numpy as np
import pytest
from saved_models.make import MODELS, PARTS, compute_predictions
from sklearn.base import clone

import preshape as ps
from preshape.serialization.container import FORMAT_VERSION

MODEL_PATHS = sorted((Path(__file__).parents[1] / "saved_models").glob("format-*/*.nc"))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_each_format_has_a_fixture_for_every_model(version):
    assert {path.stem for path in MODEL_PATHS if path.parent.name == f"format-{version}"} == set(MODELS)


@pytest.mark.filterwarnings("error:.*not declared state")
@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_released_model_loads_saves_again_and_predicts_as_before(path, tmp_path):
    ps.load(path, PARTS).save(tmp_path / "model.nc")
    model = ps.load(tmp_path / "model.nc", PARTS)
    assert clone(model).get_params().keys() == MODELS[path.stem][0].get_params().keys()
    # A device's rounding moves a new outline's mode by 1e-5, and this tight mixture's log density by 1 in 120.
    rtol = 0.03 if path.stem == "outline_mixture" else 0.01
    expected = np.loadtxt(path.with_suffix(".txt"))
    np.testing.assert_allclose(compute_predictions(model, path.stem), expected, rtol=rtol, atol=0.02)
