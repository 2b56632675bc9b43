"""A start changes the time of a fit, and never its answer."""

import numpy as np
import pandas as pd
import pytest

import lossreg as lr
from benchmarks.workloads import Workload
from lossreg import L1, L2, Bounds, Logistic, Poisson, Squared, lam
from lossreg.errors import AccuracyWarning

LOGIT = Logistic() + lam * L1()


@pytest.fixture(scope="module")
def table():
    X, y = Workload(200, 6, 0.5, 4, 0, "labels").draw(0)
    return pd.DataFrame(X * [1, 10, 0.1, 1, 1, 100] + 5, columns=list("abcdef")), y


@pytest.mark.parametrize(
    ("objective", "solver"),
    [
        (LOGIT, "auto"),
        (LOGIT, "CLARABEL"),
        (Poisson() + lam * L2(), "auto"),
        ((Squared() + lam * L1()).subject_to(Bounds(0, 0.1)), "descent"),
        (lr.Absolute() + lam * L1(), "auto"),
        (Squared() + lam * lr.L0(), "auto"),
        (Squared() + lam * lr.Dantzig(), "auto"),
    ],
    ids=str,
)
def test_any_start_gives_the_same_fit(objective, solver, table):
    X, y = table[0], table[1] + 1
    cold = objective.fit(X, y, lam=2, solver=solver)
    other = objective.fit(X, 2 - y, lam=2)
    for start in [cold, cold.model, other, cold.coef / 2, [1e300] * 6, -np.ones(6), {"b": 0.01}]:
        warm = objective.fit(X, y, lam=2, solver=solver, start=start)
        assert (warm.status, warm.solver) == ("optimal", cold.solver)
        np.testing.assert_allclose(warm.coef, cold.coef, rtol=1e-5)


def test_descent_starts_there_and_matches_columns_by_name(table):
    X, y = table
    options = {"lam": 0.1, "solver": "descent", "solver_options": {"max_iter": 1}}
    solved = LOGIT.fit(X, y, lam=0.1)
    with pytest.warns(AccuracyWarning):
        cold = LOGIT.fit(X, y, **options)
    assert LOGIT.fit(X.iloc[:, ::-1], y, start=solved, **options).status == "optimal"
    named = pd.Series(solved.coef, X.columns).iloc[::-1]
    with pytest.warns(AccuracyWarning):  # Coefficients bring no intercept.
        assert LOGIT.fit(X, y, start=named, **options).objective < cold.objective


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ([1, 2], "start has 2 coefficients, but X has 6 columns"),
        ([0, 0, np.nan, 0, 0, 0], "start has a missing value"),
        ({"z": 1.0}, "Unknown column 'z' in start"),
        ("warm", "start"),
    ],
)
def test_a_bad_start_is_named(start, message, table):
    with pytest.raises((ValueError, TypeError), match=message):
        LOGIT.fit(*table, lam=1, start=start)
