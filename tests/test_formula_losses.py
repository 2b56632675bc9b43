"""Losses from formulas: they match the built-in ones, and programs that are written directly."""

import io
import pickle
from functools import reduce

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest
from direct import assert_proven, optimum
from formulas import LOSSES, noisy_data, target_for
from scipy.special import expit, xlogy

import lossreg as lr
from lossreg import L0, L1, L2, Loss, lam
from lossreg.model.formula import atoms

times, derived = cp.multiply, Loss.from_formula
X, Y = noisy_data(0, 60, 5)
COUNTS, SIGNS = target_for(lr.Poisson(), Y), target_for(lr.Hinge(), Y)
RESTATED = dict(
    zip(
        LOSSES,
        [
            lambda y, f: cp.square(y - f),
            lambda y, f: cp.abs(y - f),
            lambda y, f: cp.huber(y - f, 0.7),
            lambda y, f: cp.maximum(0.3 * (y - f), -0.7 * (y - f)),
            lambda y, f: cp.exp(f) - times(y, f) + xlogy(y, y) - y,
            lambda y, f: cp.pos(1 - times(y, f)),
            lambda y, f: cp.pos(1 - times(y, f)) ** 2,
            lambda y, f: cp.exp(-times(y, f)),
            lambda y, f: cp.logistic(-2 * times(y, f)),
            lambda y, f: cp.logistic(-times(y, f)),
        ],
        strict=False,
    )
)


def expectile(y, f):
    return 0.8 * cp.pos(y - f) ** 2 + 0.2 * cp.neg(y - f) ** 2


@pytest.mark.parametrize("loss", RESTATED, ids=repr)
def test_a_restated_loss_has_the_same_path_gap_and_cross_validation(loss):
    y, weight = target_for(loss, Y), np.arange(60) % 3
    ours = derived(RESTATED[loss], classification=loss.classification)
    built, found = ((each + lam * L1()).path(X, y, sample_weight=weight) for each in (loss, ours))
    assert (found.exact, found._source) == (built.exact, built._source)
    np.testing.assert_allclose(found.lambdas, built.lambdas, rtol=1e-9, atol=1e-10)
    between = built.lambdas[1::7] * 1.0001  # A jump may pass through any of several vertices.
    np.testing.assert_allclose(found.coefs_at(between), built.coefs_at(between), atol=1e-7)
    fit = found.at(0.37 * built.lambdas[0])
    assert_proven(fit, built.at(fit.lam).objective)
    assert fit.gap <= 1e-8 * fit.objective
    errors = found.cv(3).mean, built.cv(3).mean
    shared = min(map(len, errors))  # On a flat curve, rounding decides how deep the grid goes.
    np.testing.assert_allclose(errors[0][:shared], errors[1][:shared], rtol=1e-6)


def random_piecewise(rng):
    """A sum of a few terms, some of whose knots and weights depend on y."""

    def convex(depth):
        a, b, kind = (
            rng.choice([-2, -1, 0.5, 1]),
            rng.integers(-2, 3) / 2,
            rng.integers(5 * depth + 4),
        )
        if kind < 4:
            shape = [cp.abs, cp.pos, cp.neg, lambda r: cp.maximum(r, -r / 3, 2 * r - 1, 0)][kind]
            return lambda y, f: shape(a * (y - f) + b)
        inner, other = convex(0), convex(depth - 1)
        return [
            lambda y, f: cp.square(inner(y, f)),
            lambda y, f: cp.huber(inner(y, f), abs(a)),
            lambda y, f: cp.maximum(cp.square(y - f + b), other(y, f)),
            lambda y, f: times(1 + np.cos(y) ** 2, other(y, f)),
            lambda y, f: -cp.minimum(b - other(y, f), -inner(y / 2, f)),
        ][(kind - 4) % 5]

    terms = [convex(2) for _ in range(rng.integers(1, 4))]
    return lambda y, f: sum(term(y, f) for term in terms) + 0.1 * cp.abs(y - f) - 1


def random_smooth(rng):
    def term():
        a, b = rng.uniform(-1, 1, 2)
        return [
            lambda y, f: cp.exp(a * (y - f) + b),
            lambda y, f: cp.logistic(a * f + b * y),
            lambda y, f: (a * (y - f)) ** 4 / 4,
            lambda y, f: cp.logistic(a * (f - y)) ** 1.5,
            lambda y, f: times(np.tanh(b * y), f) / 4,
            lambda y, f: -cp.log(20 + b * y - cp.exp(a * f / 4)),
            lambda y, f: cp.inv_pos(30 + a * f) - cp.sqrt(30 + b * f),
        ][rng.integers(7)]

    terms = [term() for _ in range(rng.integers(1, 4))]
    return lambda y, f: sum(term(y, f) for term in terms) + cp.logistic(2 * (y - f)) + f - y


@pytest.mark.parametrize("draw", range(12))
@pytest.mark.parametrize("make", [random_piecewise, random_smooth])
def test_random_compositions_agree_with_a_direct_program(make, draw, hard_seed):
    formula = make(np.random.default_rng([draw, hard_seed]))
    objective = derived(formula) + lam * L1()
    path = objective.path(X, Y)
    assert path.exact == (make is random_piecewise) and path._source in ("homotopy", "descent")
    for share in [0.6, 0.03]:
        k = np.argmin(np.abs(path.lambdas - share * path.lambdas[0]))
        at, coef = path.lambdas[k], path.coefs[k]
        expected = optimum(X, lambda f: formula(Y, f), lambda coef, at=at: at * cp.norm1(coef))
        losses = formula(Y, cp.Constant(path.intercepts[k] + X @ coef)).value
        assert losses.sum() + at * np.abs(coef).sum() == pytest.approx(expected, 1e-6, 1e-7)
        assert_proven(objective.fit(X, Y, lam=at), expected)
    assert path.at(at).cross_check().ok


@pytest.mark.parametrize(
    ("formula", "y"),
    [
        (lambda y, f: cp.exp(f) - times(y, f), 1000 * COUNTS),
        (lambda y, f: cp.square(f) - 2 * times(y, f), Y),
        (lambda y, f: times(y + 2, cp.logistic(f - np.log(2))) - times(y, f), COUNTS),
        (lambda y, f: times(y, cp.exp(-f)) + f, np.exp(Y - 9)),
        (lambda y, f: -cp.log(-f) - times(y, f), 1 + COUNTS),
        (lambda y, f: f - times(y, cp.log(f)), 5 + COUNTS),
        (lambda y, f: cp.abs(y - f) + times(2.0 * (y > 3), f), Y),
        (lambda y, f: sum(cp.abs(y - f - k / 20) for k in range(-40, 40)), Y),
    ],
    ids=["poisson", "squares", "neg. binomial", "gamma", "inverse", "identity", "no floor", "many"],
)
def test_negative_losses_domains_and_many_pieces(formula, y):
    scale = np.abs(y).mean() if y.max() > 1000 else 1.0
    expected = optimum(X, lambda f: formula(y, f) / scale, lambda coef: 2 * cp.norm1(coef) / scale)
    assert_proven((derived(formula) + 2 * L1()).fit(X, y), scale * expected)


def test_a_constant_in_the_loss_does_not_mislead_a_subset_search():
    loss = derived(lambda y, f: 3 * cp.square(y - f) - 7)
    ours, plain = (loss + 12 * L0()).fit(X, Y), (3 * lr.Squared() + 12 * L0()).fit(X, Y)
    assert ours.selected == plain.selected
    assert_proven(ours, plain.objective - 7 * len(Y))
    assert lr.best_subset(X, Y, loss=loss).at(2).selected == lr.best_subset(X, Y).at(2).selected


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_scale_and_level_of_y_do_not_matter(scale):
    plain = (derived(expectile) + L1()).fit(X, Y)
    fit = (derived(expectile) + scale * L1()).fit(X, scale * (Y + 1e3))
    assert fit.status == "optimal" and fit.cross_check().ok
    np.testing.assert_allclose(fit.coef / scale, plain.coef, atol=1e-9)


def test_a_fill_value_in_y_is_clipped_as_for_a_built_in_loss():
    y = np.where(np.arange(60) == 7, 9.97e36, Y)
    fit = (derived(RESTATED[lr.Huber(0.7)]) + L1()).fit(X, y)
    np.testing.assert_allclose(fit.coef, (lr.Huber(0.7) + L1()).fit(X, y).coef, atol=1e-9)


@pytest.mark.parametrize(
    ("objective", "y", "cause"),
    [
        (derived(RESTATED[lr.Logistic()], classification=True), X[:, 0] > 0, "separable"),
        (derived(lambda y, f: cp.exp(f - y)) + L2(), Y, "intercept"),
        (derived(lambda y, f: cp.abs(y - f) + 2 * f) + L1(), Y, "unbounded"),
        (derived(lambda y, f: cp.logistic(f) - times(y, f)), 3 * (X[:, 0] > 0) - 1, "unbounded"),
        (derived(lambda y, f: cp.exp(f) - times(y, f)), (X[:, 0] == X[:, 0].max()), "separable"),
    ],
)
def test_a_loss_without_a_minimizer_says_so(objective, y, cause):
    with pytest.raises(ValueError, match=f"no minimizer.*{cause}"):
        objective.fit(X, y)


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        (lambda y, f: cp.sqrt(cp.abs(y - f)), "not convex.*power"),
        (lambda y, f: cp.abs(y - f) - cp.exp(f), "not convex.*exp"),
        (lambda y, f: times(y, cp.exp(f)), "not convex"),
        (lambda y, f: cp.abs(y - cp.cumsum(f)), "other rows of f.*cumsum"),
        (lambda y, f: cp.square(y - f[::-1]), "other rows of f.*index"),
        (lambda y, f: cp.square(y - f - cp.sum(f)), "other rows of f"),
        (lambda y, f: cp.abs(y - f) + cp.max(f), "other rows of f"),
        (lambda y, f: cp.norm2(y - f), "one value for each row"),
        (lambda y, f: cp.huber(y - f, np.std(y)), "other rows of y"),
        (lambda y, f: cp.abs(y - f - cp.Variable()), "variable"),
        (lambda y, f: y, "no CVXPY expression"),
    ],
)
def test_refusals_name_the_cause(formula, reason):
    with pytest.raises(ValueError, match=reason):
        derived(formula).fit(X, Y)


@pytest.mark.parametrize(
    ("atom", "member", "wrong", "formula"),
    [
        (atoms.Exp, "at", lambda self, x: np.exp(1.01 * x), RESTATED[lr.Exponential()]),
        (
            atoms.Huber,
            "quadratics",
            lambda self: self.args[0].quadratics().square(),
            RESTATED[lr.Huber(0.7)],
        ),
    ],
)
def test_a_fact_that_disagrees_with_cvxpy_is_not_used(atom, member, wrong, formula, monkeypatch):
    monkeypatch.setattr(atom, member, wrong)
    fit = derived(formula).fit(X, SIGNS)
    assert fit.status == "unverified" and "disagrees with the values" in fit.attempts[0].reason
    assert fit.objective == pytest.approx(optimum(X, lambda f: formula(SIGNS, f)))


class Counts(Loss):
    link = "log"

    def expr(self, y, f):
        return cp.exp(f) - times(y, f)


@pytest.mark.parametrize(
    ("loss", "y", "inverse"),
    [
        (derived(RESTATED[lr.Poisson()], link="log", name="counts"), COUNTS, np.exp),
        (derived(lambda y, f: cp.logistic(f) - times(y, f), link="logit"), expit(Y), expit),
        (Counts(), COUNTS, np.exp),
    ],
    ids=["log", "logit", "subclass"],
)
def test_the_link_decides_the_prediction_and_is_saved(loss, y, inverse):
    fit, file = loss.fit(X, y), io.StringIO()
    np.testing.assert_allclose(fit.predict(X), inverse(fit.intercept + X @ fit.coef))
    fit.save(file)
    assert np.array_equal(lr.load(io.StringIO(file.getvalue())).predict(X), fit.predict(X))


def test_estimators_and_pickles_take_a_formula():
    loss = derived(RESTATED[lr.Logistic()], classification=True, link="logit")
    ours, built = (lr.LossClassifier(each + L1()).fit(X, SIGNS) for each in (loss, lr.Logistic()))
    np.testing.assert_allclose(ours.predict_proba(X), built.predict_proba(X), atol=1e-7)
    path = pickle.loads(pickle.dumps((derived(expectile) + lam * L1()).path(X, Y)))
    assert path.at(1).status == "optimal" and "from_formula(expectile)" in repr(path)


@pytest.mark.parametrize("margin", [0, 1])
@pytest.mark.parametrize("family", ["identity poisson", "log binomial"])
def test_an_atom_without_weight_still_limits_the_fitted_values(family, margin):
    """Without a margin, the minimizer lies on the edge of the domain."""
    rng = np.random.default_rng(3)
    X, offset, weight = rng.random((200, 3)), rng.random(200) / 50, rng.integers(1, 3, 200)
    if family == "identity poisson":
        y, edge = 1.0 * rng.poisson(2 * margin + 3 * X[:, 0] ** 2), np.min

        def formula(y, f):
            return f - cp.multiply(y, cp.log(f))
    else:
        y, edge = 1.0 * (rng.random(200) < np.exp(-margin - 2 * X[:, 0] ** 2)), np.max

        def formula(y, f):
            return -cp.multiply(y, f) - cp.multiply(1 - y, cp.log(1 - cp.exp(f)))

    fit = (derived(formula) + L1()).fit(X, y, offset=offset, sample_weight=weight)
    coef, level = cp.Variable(3), cp.Variable()
    value = weight @ formula(y, offset + level + X @ coef) + cp.norm1(coef)
    with np.errstate(invalid="ignore"):  # The backend's point may be just beyond the edge.
        (program := cp.Problem(cp.Minimize(value))).solve("CLARABEL")
    assert fit.status == "optimal" and fit.cross_check().ok
    assert fit.objective == pytest.approx(program.solution.opt_val, 1e-7)
    assert (abs(edge(fit.decision_function(X, offset=offset))) < 1e-9) == (margin == 0)
    assert abs(fit.duals.rows.sum()) < 1e-6 and np.abs(fit.duals.rows @ X).max() < 1 + 1e-6


def weighted_squares(weight_of):
    return derived(lambda y, f: times(weight_of(y), cp.square(y - f)))


def test_weights_from_y_count_in_every_call():
    """They are 1 at any target but a few of the real ones."""
    y = np.round(Y) + 0.25
    weight = np.where(y == 2.25, 10.0, 1.0)
    ours = weighted_squares(lambda y: np.where(y == 2.25, 10, 1)) + lam * L1()
    plain = lr.Squared() + lam * L1()
    expected = plain.fit(X, y, lam=5, sample_weight=weight).coef
    for table in [X, da.from_array(X, chunks=(25, -1))]:
        np.testing.assert_allclose(ours.fit(table, y, lam=5).coef, expected, atol=1e-4)
    train, test = np.arange(60) >= 20, np.arange(60) < 20
    folds = [(np.flatnonzero(train), np.flatnonzero(test))] * 2
    fit = plain.fit(X[train], y[train], lam=5, sample_weight=1.5 * weight[train])
    held_out = np.mean(weight[test] * (y[test] - fit.predict(X[test])) ** 2)
    assert ours.cv(X, y, cv=folds, lambdas=[5]).mean == pytest.approx([held_out])
    with pytest.raises(ValueError, match="not a likelihood"):
        ours.path(X, y).select("bic")


def test_a_formula_is_never_read_at_targets_that_stand_in_for_the_real_ones():
    """On these targets it is least squares, whose rows cv could replace by fewer, larger ones."""
    X, y = noisy_data(0, 300, 2)
    ours = weighted_squares(lambda y: np.where(np.abs(y) > 8, 50, 1)) + lam * L1()
    assert np.abs(y).max() < 8
    found, built = (
        each.cv(X, y, cv=3, lambdas=[50, 5]) for each in (ours, lr.Squared() + lam * L1())
    )
    np.testing.assert_allclose(found.mean, built.mean)


def test_a_subclass_is_never_read_at_shifted_targets():
    class Odd(Loss):
        def expr(self, y, f):
            return times(np.where((y > 0.3) & (y < 0.7), 50, 1), cp.square(y - f))

    np.testing.assert_allclose(Odd().fit(X, Y + 100).coef, lr.Squared().fit(X, Y).coef, atol=1e-6)


def test_a_fill_value_does_not_hide_what_the_formula_does_to_other_targets():
    y = np.where(np.arange(60) == 7, 1e17, Y)
    loss = derived(lambda y, f: times(y < 1e6, cp.square(np.round(y) * (y < 1e6) - f)))
    expected = lr.Squared().fit(np.delete(X, 7, 0), np.round(np.delete(Y, 7)))
    np.testing.assert_allclose(loss.fit(X, y).coef, expected.coef)


def frequencies(y):
    _, place, counts = np.unique(y, return_inverse=True, return_counts=True)
    return counts[place]


@pytest.mark.parametrize(
    "weight_of",
    [
        lambda y: 1 / y.max(),
        lambda y: 1 / y.std(),
        lambda y: 1 / len(y),
        lambda y: 1 + np.any(y == 9),
        lambda y: 1 + (y == np.median(y)),
        lambda y: 1 + np.arange(len(y)) % 2,
        lambda y: np.roll(y, 1),
        lambda y: np.arange(1, 8),
        frequencies,
    ],
)
def test_mixing_rows_is_refused_in_any_order_of_the_rows(weight_of):
    for turn in range(7):
        with pytest.raises(ValueError, match="other rows"):
            weighted_squares(weight_of).fit(X[:7, :2], np.roll([9, 1, 2, 4, 4, 12, 6], turn))


@pytest.mark.parametrize("scale", [1e-9, 1e-3, 1, 200, 1e9])
@pytest.mark.parametrize("level", [0, 1e6])
def test_the_insensitive_loss_is_accepted_at_any_scale(scale, level):
    def tube(width):
        return derived(lambda y, f: cp.pos(cp.abs(y - f) - width))

    expected = tube(0.1).fit(X, Y).objective
    fit = tube(0.1 * scale).fit(X, scale * (Y + level))
    assert fit.status == "optimal" and fit.objective / scale == pytest.approx(expected, rel=1e-7)
    for seed in range(5):  # Rounded targets put the values that are checked on the kinks.
        y = scale * (np.round(noisy_data(seed, 9)[1]) + level)
        assert tube(0.1).fit(X[:9, :1], y).status == "optimal"


@pytest.mark.parametrize("spread", [1, 200])
def test_a_loss_that_overflows_far_from_its_minimum_is_accepted(spread):
    linex = derived(lambda y, f: cp.exp(f - y) - (f - y) - 1)
    fit = linex.fit(X, Y + spread * X[:, 0])
    assert_proven(fit, optimum(X, lambda f: cp.exp(f - Y) - (f - Y) - 1))


def nested(step, depth):
    return derived(lambda y, f: reduce(lambda e, _: step(e), range(depth), cp.abs(y - f)))


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (derived(lambda y, f: cp.abs(y - f) / 0), "divides by zero"),
        (derived(lambda y, f: cp.abs(y - f) / y), "divides by zero"),
        (derived(lambda y, f: times(1 / y, cp.abs(y - f))), "division by zero"),
        (nested(lambda e: 0.5 * e, 3000), "nested too deeply"),
        (nested(lambda e: cp.maximum(e, e - 1), 40), "nested too deeply"),
    ],
)
def test_a_formula_that_cannot_be_read_says_why(loss, message):
    with pytest.raises(ValueError, match=message):
        loss.fit(X, COUNTS)


@pytest.mark.parametrize(("step", "depth"), [(cp.abs, 60), (cp.pos, 150), (lambda e: e / 1, 150)])
def test_a_deep_formula_within_the_limits_is_solved_and_checked(step, depth):
    fit = nested(step, depth).fit(X, Y)
    assert_proven(fit, lr.Absolute().fit(X, Y).objective)
    assert fit.cross_check().ok
