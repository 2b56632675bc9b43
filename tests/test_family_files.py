"""Files of format 3 with thresholds, strata and sorted outputs predict what their numbers say."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import lossreg as lr

SAVED = Path(__file__).parent / "saved"


def test_an_ordinal_model():
    model = lr.load(SAVED / "format_3_ordinal.json")
    assert_allclose(model.predict_proba([[0], [1]]), [[0.25, 0.5, 0.25], [0.1, 0.4, 0.5]])
    assert model.predict([[0], [1]]).tolist() == ["mid", "high"]


def test_several_quantiles():
    model = lr.load(SAVED / "format_3_quantiles.json")
    assert model.predict([[0], [3]]).tolist() == [[0, 2], [2, 3]]


def test_a_cox_model_with_strata():
    model = lr.load(SAVED / "format_3_strata.json")
    rows = pd.DataFrame({"x": [0, 1], "site": ["a", "b"]})
    assert_allclose(-np.log(model.survival(rows, [1, 5])), [[1, 2], [0, 6]])
