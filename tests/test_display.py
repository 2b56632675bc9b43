"""Plots draw the results' own numbers, and names stay text in them and in tables."""

import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib import pyplot
from matplotlib.figure import Figure

import lossreg as lr
from lossreg import L0, L1, L2, Squared, lam

LASSO = Squared() + lam * L1()
NAMES = ["<script>alert(1)</script>", r"$\frac{$", "_low", "a\nb\x1b[31m", "R&D"]


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


def draw(n=30, p=5):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    return X, X[:, :5] @ [5, -4, 3, 2, 1] + rng.standard_normal(n)


def curves(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


@pytest.mark.parametrize("against", ["log_lam", "lam", "norm"])
@pytest.mark.parametrize("objective", [LASSO, Squared() + lam * L2(), lr.Absolute() + lam * L2()])
def test_a_path_is_drawn_where_it_is(objective, against, ax):
    path = objective.path(*draw())
    assert path.plot(ax, against=against) is ax
    assert ax.get_xscale() == ("log" if against == "log_lam" else "linear")
    points = curves(ax)["x1"]
    for x, coef in points[np.linspace(1, len(points) - 2, 4).astype(int)]:
        fit = path.at(norm=x) if against == "norm" else path.at(x)
        assert fit.coef[1] == pytest.approx(coef, abs=1e-7)
    assert sorted(text.get_text() for text in ax.texts) == [f"x{j}" for j in range(5)]


@pytest.mark.parametrize("objective", [lr.Absolute() + lam * L1(), Squared() + lam * L0()])
def test_jumps_are_upright_and_dotted_between_level_steps(objective, ax):
    path = objective.path(*draw())
    path.plot(ax)
    assert np.nanmax(np.abs(np.diff(curves(ax)["x0"][:, 1]))) < 1e-9
    dotted = next(line for line in ax.lines if line.get_linestyle() == ":").get_xydata()
    assert (dotted[0::3, 0] == dotted[1::3, 0]).all()
    assert np.sum(dotted[1::3, 1] - dotted[0::3, 1]) == pytest.approx(path.coefs[-1, 0])
    knots = {segment[0, 0] for segment in ax.collections[-1].get_segments()}
    assert knots == set(path.lambdas) - {0}


@pytest.mark.parametrize("penalty", [L1(), L2()])
def test_thousands_of_columns_get_ten_names_that_do_not_overlap(penalty, ax):
    (Squared() + lam * penalty).path(*draw(60, 5000)).plot(ax).figure.draw_without_rendering()
    heights = np.sort([text.get_position()[1] for text in ax.texts]) * ax.bbox.height
    assert len(heights) == 10 and np.diff(heights).min() > ax.texts[0].get_size() * 100 / 72
    assert {"x0", "x1"} <= curves(ax).keys()


@pytest.mark.parametrize("against", ["log_lam", "lam", "norm"])
def test_paths_in_which_nothing_happens_are_drawn(against, ax):
    X, y = draw()
    for path in [LASSO.path(X, 0 * y), LASSO.path(X, y, lambdas=[1]), LASSO.path(X, y, max_size=0)]:
        path.plot(ax, against=against).figure.draw_without_rendering()
        assert ax.get_title() == repr(LASSO) and "Path of" in repr(path)
        ax.clear()
    assert LASSO.cv(X, 0 * y, cv=2).plot(ax).get_xlabel() == "lam"


def test_the_cv_curve_has_its_band_and_both_choices(ax):
    cv = LASSO.cv(*draw(p=20), cv=3)
    curve, best, one_se = cv.plot(ax).lines
    np.testing.assert_array_equal(curve.get_xydata(), np.column_stack([cv.lambdas, cv.mean]))
    assert (best.get_xdata()[0], one_se.get_xdata()[0]) == (cv.best.lam, cv.one_se.lam)
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert set(band) == {*(cv.mean - cv.se), *(cv.mean + cv.se)}


@pytest.mark.parametrize("criterion", [None, "bic", "adjusted_r2"])
def test_subsets_draw_their_table(criterion, ax):
    subsets = lr.best_subset(*draw())
    expected = subsets.to_frame()[["size", criterion or "loss"]]
    np.testing.assert_array_equal(
        subsets.plot(ax, criterion=criterion).lines[0].get_xydata(), expected
    )


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        (lr.Quantile(0.2), lambda r: np.maximum(0.2 * r, -0.8 * r)),
        (lr.Huber(30), lambda r: np.where(abs(r) < 30, r**2, 60 * abs(r) - 900)),
        (Squared() / 2, lambda r: r**2 / 2),
        (lr.Hinge(), lambda margin: np.maximum(1 - margin, 0)),
        (lr.Poisson(), lambda f: np.exp(f) - f - 1),
    ],
)
def test_the_shape_of_a_loss(loss, formula, ax):
    x, y = curves(loss.plot(ax))[repr(loss)].T
    np.testing.assert_allclose(y, formula(x), atol=1e-12)
    assert x.max() > getattr(loss, "delta", 1)


@pytest.mark.parametrize(
    ("penalty", "formula"),
    [
        (L1(weights={"dose": 2}), lambda a, b: 2 * a + b),
        (L1(weights=[0, 1, 5]), lambda a, b: b),
        (L1() + 3 * L2(), lambda a, b: a + b + 3 * (a**2 + b**2)),
        (lr.Linf(), np.maximum),
        (lr.GroupLasso(["p", "p", "q"]), lambda a, b: 2**0.5 * np.hypot(a, b)),
        (L0(), lambda a, b: np.sign(a) + np.sign(b)),
    ],
)
def test_the_unit_ball_of_a_penalty(penalty, formula, ax):
    points = np.abs(curves(penalty.plot(ax))[repr(penalty)])
    points = points[~np.isnan(points[:, 0])]
    assert len(points) >= 4 and formula(*points.T) == pytest.approx(1)


def test_names_stay_text(ax):
    X, y = draw()
    X, objective = pd.DataFrame(X, columns=NAMES), Squared() + lam * L1(weights={NAMES[1]: 2})
    cv = objective.cv(X, y, cv=2)
    for result in [cv.best, cv.path, lr.best_subset(X, y)]:
        page = ElementTree.fromstring(result._repr_html_())
        assert {each.tag for each in page.iter()} == {"div", "p", "table", "tr", "th", "td"}
        assert "mathjax_ignore" in page.get("class")
        for text in ("".join(page.itertext()), repr(result)):
            assert NAMES[0] in text and r"a\nb\x1b[31m" in text and "R&D" in text
    cv.path.plot(ax).legend()
    L1(weights={NAMES[1]: 2}).plot(ax).figure.draw_without_rendering()  # As math it would fail.
    assert r"\$\frac{\$" in [text.get_text() for text in ax.texts]


def test_tables_stay_short():
    X, y = draw(60, 500)
    cv = LASSO.cv(X, y, cv=2)
    for result in [cv, cv.path, cv.path.at(0), lr.forward_stepwise(X, y)]:
        lines = repr(result).splitlines()
        assert 3 < len(lines) < 20 and max(map(len, lines)) < 120
    assert "59 of 500 columns" in repr(cv.path.at(0)) and "x0 enters" in repr(cv.path)
    assert f"{cv.one_se.lam:.6g}" in repr(cv) and f"{cv.best.coef[0]:.6g}" in repr(cv.best)


def test_without_an_axes_or_without_matplotlib(monkeypatch):
    figure = L1().plot().figure
    assert figure is pyplot.gcf()
    pyplot.close(figure)
    with pytest.raises(ValueError, match="no one shape"):
        LASSO.plot()
    with pytest.raises(ValueError, match="'norm'"):
        LASSO.path(*draw()).plot(against="step")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"lossreg\[plot\]"):
        L1().plot()


@pytest.mark.parametrize("seed", range(4))
def test_a_printed_table_of_subsets_shows_the_winner(seed):
    X, y = draw(80, 40)
    subsets = lr.forward_stepwise(X, y + X[:, 5 : 5 + seed].sum(axis=1))
    best = len(subsets.select("bic").selected)
    assert str(best) in [line.split()[0] for line in repr(subsets).splitlines()]
    assert f"bic is least at size {best}." in repr(subsets)


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
def test_the_named_curves_are_the_columns_that_move_the_fit_most(form, ax):
    X, y = draw(200, 20)
    X[:, :5] *= 1e4  # Their coefficients are now the smallest.
    LASSO.path(form(X), y, standardize=True).plot(ax)
    assert {f"x{j}" for j in range(5)} <= {text.get_text() for text in ax.texts}
