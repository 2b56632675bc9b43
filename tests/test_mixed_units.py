"""Columns in very different units, whose light penalty weights defeat a first-order proof."""

from dataclasses import replace

import numpy as np
import pytest
from grids import assert_grid_is_optimal

from benchmarks import cliffs
from benchmarks.census_tables import Case
from lossreg import (
    L1,
    L2,
    Absolute,
    Cox,
    Differences,
    Huber,
    Linear,
    Linf,
    Logistic,
    Multinomial,
    Ordinal,
    SortedL1,
    lam,
)
from lossreg.clock import NO_LIMIT
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution
from lossreg.solvers.lagrangian.augmented import Augmented
from lossreg.solvers.newton_bound import with_newton_bound

FUSION = L1().of(Differences())
OBJECTIVES = {
    "linf": lambda loss, weight, p: loss + weight * Linf(),
    "slope": lambda loss, weight, p: loss + weight * SortedL1(),
    "fusion": lambda loss, weight, p: loss + weight * (FUSION + L1()),
    "smoothing": lambda loss, weight, p: loss + weight * (L2().of(Differences()) + L1()),
    "contrast": lambda loss, weight, p: (loss + weight * L1()).subject_to(Linear(np.ones(p), 0, 0)),
}


@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.parametrize(
    ("loss", "draw"),
    [(Logistic(), cliffs.labels), (Multinomial(), cliffs.classes), (Cox(), cliffs.durations)],
    ids=["logistic", "multinomial", "cox"],
)
def test_newtons_bound_on_a_face_is_of_the_second_order(loss, draw, name):
    X, y = draw(80, 10)
    objective = OBJECTIVES[name](loss, 2.0, 10)
    optimum = objective.fit(X, y, solver="CLARABEL", tol=1e-11)
    problem = objective._problem(X, y, None, True, False)
    theta = problem.from_user(optimum.coef, optimum.intercept)
    point = with_bound(Solution(problem, 0.0, (1 - 1e-6) * theta, ""))  # It keeps every tie.
    assert not point.is_within(1e-9)
    bound = with_newton_bound(point, 1e-8, NO_LIMIT).bound
    assert replace(point, bound=bound).is_within(1e-10)
    assert bound * problem.objective_unit + problem.constant <= optimum.objective * (1 + 1e-13)


@pytest.mark.parametrize(
    ("loss", "draw"), [(Logistic(), cliffs.labels), (Cox(), cliffs.durations)], ids=["rows", "cox"]
)
def test_newtons_bound_takes_a_point_that_its_constraints_fix(loss, draw):
    X, y = draw(80, 2)
    objective = (loss + L1()).subject_to(Linear([[1, 1], [1, -1]], [1, 0], [1, 0]))
    problem = objective._problem(X, y, None, False, False)
    point = Solution(problem, 0.0, problem.from_user(np.array([0.5, 0.5]), 0.0), "", bound=0.0)
    assert with_newton_bound(point, 1e-8, NO_LIMIT).is_within(1e-10)


@pytest.mark.parametrize(
    ("loss", "source", "target", "name", "weight"),
    [
        (Multinomial(), "AER/NaturalGas", "state", "linf", 3.0),
        (Logistic(), "HistData/Quarrels", "difLanguage", "linf", 0.003),
        (Multinomial(), "AER/EquationCitations", "volume", "fusion", 0.1),
        (Multinomial(), "AER/USSeatBelts", "enforce", "contrast", 0.2),
    ],
    ids=["separable classes", "light weights", "a shift of all classes", "a model that runs away"],
)
def test_a_real_table_in_its_own_units_needs_no_polish(
    loss, source, target, name, weight, monkeypatch
):
    X, y = Case(type(loss).__name__, source, (target,), ()).read()
    monkeypatch.setattr(Augmented, "minimize", None)
    fit = OBJECTIVES[name](loss, weight, X.shape[1]).fit(X, y)
    assert fit.status == "optimal" and fit.gap <= 1e-8 * fit.objective


def test_an_ordinal_fit_comes_back_from_a_step_that_goes_far_astray():
    X, y = Case("Ordinal", "Stat2Data/Hawks", ("Species",), ()).read()
    fit = (Ordinal() + 0.02 * L1().of(Differences(order=2))).fit(X, y, time_limit=30)
    assert fit.status == "optimal" and [each.solver for each in fit.attempts] == ["descent"]
    chances = fit.predict_proba(X)[np.arange(len(y)), y.astype(int)]
    penalty = 0.02 * np.abs(np.diff(fit.coef, 2)).sum()
    assert fit.objective == pytest.approx(penalty - np.log(chances).sum(), rel=1e-9)


def test_fusion_of_columns_in_different_units_matches_cvxpy():
    X, y = cliffs.regression(300, 8)
    X *= 10.0 ** np.array([0, 7, -1, 3, 0, 5, -1, 1])
    objective = Huber() + 3 * (FUSION + L1())
    fit = objective.fit(X, y)
    reference = objective.compile(X, y).problem.solve("CLARABEL")
    assert fit.status == "optimal" and fit.objective == pytest.approx(reference, rel=1e-7)


def test_hubers_default_delta_on_populations_gives_a_proven_grid():
    """Almost no row is on the curved piece, and the columns are nearly dependent."""
    X, y = Case("Huber", "openintro/world_pop", ("year_1960",), ()).read()
    lambdas = np.geomspace(100, 1e-5, 30)
    path = (Huber() + lam * L1()).path(X, y, lambdas=lambdas, standardize=True)
    assert_grid_is_optimal(path)
    assert path.at(lambdas[-1]).solver == "homotopy"


def test_hubers_default_delta_on_billions_gives_the_least_absolute_deviations():
    X, y = Case("Huber", "gt/sp500", ("volume",), ()).read()
    fit = (Huber() + 100 * L1()).fit(X, y, standardize=True)
    assert [attempt.reason for attempt in fit.attempts] == [None]
    known = (2 * Absolute() + 100 * L1()).fit(X, y, standardize=True)
    assert fit.objective == pytest.approx(known.objective, 1e-8)


def test_the_simplex_method_proves_a_max_norm_whose_level_is_dear():
    X, y = Case("Quantile", "plm/Produc", ("hwy",), ()).read()
    lambdas = np.geomspace(8e7, 1e5, 12)
    path = (Absolute() + lam * Linf()).path(X, y, lambdas=lambdas, solver="simplex", time_limit=20)
    assert path._source == "simplex"
    assert_grid_is_optimal(path, every=3)
