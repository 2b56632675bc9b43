"""Any convex formula is a term: every atom of CVXPY, and random compositions of them."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from direct import assert_proven, optimum
from formulas import noisy_data

import lossreg as lr
from lossreg import L1, Loss, Penalty, Squared, lam
from lossreg.model.formula.curved_atoms import Log
from lossreg.model.formula.nodes import Sum, combination

X, Y = noisy_data(0, 30, 6)
BACKENDS = cp.installed_solvers()
ROOT = np.random.default_rng(0).standard_normal((4, 6))


def stacked(*rows):
    return cp.vstack([row + np.zeros(rows[0].shape) for row in rows])


def pseudo_huber(r):
    return cp.norm(stacked(r, 1), 2, axis=0) - 1


# Convex functions of each entry of r, by the atoms that they show.
ELEMENTWISE = {
    "abs power": lambda r: cp.power(cp.abs(r), 1.5),
    "exp": lambda r: cp.exp(cp.abs(r)),
    "pos neg logistic": lambda r: cp.logistic(r) + cp.neg(r - 0.3) + cp.pos(r) ** 3,
    "huber": lambda r: cp.huber(r, 0.5) ** 2 + cp.logistic(r),
    "square maximum": lambda r: cp.maximum(cp.square(r), cp.exp(r - 1), 0.2),
    "minimum log1p": lambda r: -cp.minimum(cp.log1p(r / 9), -r),
    "log": lambda r: cp.abs(r) - cp.log(r + 2),
    "sqrt": lambda r: cp.pos(r) - cp.sqrt(r + 1),
    "inv_pos scalene": lambda r: cp.inv_pos(r + 3) + cp.scalene(r, 1, 0.3),
    "entr": lambda r: -cp.entr(r + 1),
    "kl_div": lambda r: cp.kl_div(r + 2, 2),
    "rel_entr": lambda r: cp.rel_entr(r + 3, 2 - r / 2),
    "xexp": lambda r: cp.xexp(cp.abs(r) / 2),
    "loggamma": lambda r: cp.loggamma(r + 3),
    "log_normcdf": lambda r: -cp.log_normcdf(r) - cp.log_normcdf(-r),
    "norm vstack": pseudo_huber,
    "pnorm stack": lambda r: cp.pnorm(cp.stack([cp.pos(r), cp.abs(r - 1) / 2], axis=1), 2, axis=1),
    "log_sum_exp": lambda r: cp.log_sum_exp(stacked(r, -r, 0), axis=0),
    "max min ptp": lambda r: cp.ptp(stacked(r, -2 * r, 1), axis=0) ** 1.25,
    "norm1 norm_inf": lambda r: cp.norm1(s := stacked(r, r - 1), axis=0) + cp.norm_inf(s, axis=0),
    "sum mean": lambda r: cp.mean(cp.abs(r[:, None] - np.arange(3)) ** 1.5, axis=1),
    "matmul": lambda r: np.array([1, 2]) @ cp.exp(stacked(r, -r / 2)),
    "multiply": lambda r: cp.multiply(2, cp.power(r + 0.5, 3)) + cp.abs(r),  # It holds r >= -0.5.
}


def table(b):
    return cp.reshape(b, (2, 3), order="C")


def symmetric(b):
    upper = cp.vec_to_upper_tri(b)
    return upper + upper.T + 4 * np.eye(3)


# Convex functions of six coefficients that get a native solver.
NATIVE_PENALTIES = {
    "quad_form psd_wrap": lambda b: cp.quad_form(b - 1, cp.psd_wrap(ROOT.T @ ROOT)),
    "matrix_frac": lambda b: cp.matrix_frac(b, ROOT.T @ ROOT + np.eye(6)),
    "mixed_norm": lambda b: cp.mixed_norm(table(b), 2, 1) + cp.mixed_norm(table(b).T, "inf", 1),
    "barriers": lambda b: cp.sum(cp.inv_pos(b[:3]) - cp.log(-b[3:])),
    "entropy": lambda b: -cp.sum(cp.entr(b)) + cp.sum(b**1.5),
    "norm2": lambda b: cp.norm2(cp.abs(b)) + cp.mixed_norm(table(b), 2, 2),
    "sum_largest": lambda b: cp.sum_largest(cp.abs(b), 2.5),
    "dotsort": lambda b: cp.dotsort(cp.abs(ROOT @ b - 1), [1, 3]),
    "sum_squares quad_over_lin": lambda b: cp.sum_squares(b) + cp.quad_over_lin(cp.pos(b), 3),
    "var std": lambda b: cp.var(b) + cp.std(b),
    "tv diff": lambda b: cp.tv(table(b)) + cp.pnorm(cp.diff(b), 1.5) ** 1.5,
    "cumsum convolve conv": lambda b: cp.norm1(cp.convolve([1, 2], cp.cumsum(b))),
    "kron outer": lambda b: (
        cp.norm1(cp.kron(ROOT[:1, :2], table(b))) + cp.norm1(cp.outer(b, [1, 2]))
    ),
    "diag trace upper_tri": lambda b: cp.trace(cp.abs(cp.diag(b))) + cp.upper_tri(symmetric(b))[0],
    "vdot scalar_product": lambda b: cp.abs(cp.vdot(b, ROOT[0]) - cp.scalar_product(b, ROOT[1])),
    "einsum": lambda b: cp.norm1(cp.einsum("ij,j->i", ROOT, b)),
    "bmat block hstack": lambda b: cp.norm1(cp.bmat([[table(b), -table(b)[:, :1]]])),
    "concatenate vec": lambda b: cp.norm1(cp.concatenate([cp.vec(table(b), order="F"), b[:2]])),
    "reshape transpose swapaxes": lambda b: cp.norm1(cp.swapaxes(cp.transpose(table(b)), 0, 1)[0]),
    "promote broadcast_to": lambda b: cp.norm1(cp.broadcast_to(b[:3], (2, 3)) - b[5]),
    "vec_to_upper_tri partial_trace": lambda b: cp.norm1(cp.partial_trace(cp.diag(b), [2, 3])),
}
# Those that go to a backend, with the atom that sends them there.
BACKEND_PENALTIES = {
    "pnorm": lambda b: cp.pnorm(b, 3),
    "power": lambda b: cp.sum(cp.square(cp.norm1(table(b), axis=1))),
    "maximum": lambda b: cp.maximum(b[0], b[1]),
    "log_sum_exp": cp.log_sum_exp,
    "max": cp.max,
    "cummax": lambda b: cp.sum(cp.cummax(b)),
    "sum_largest sum_smallest cvar": lambda b: cp.cvar(b, 0.5) - cp.sum_smallest(b, 2),
    "geomean geo_mean": lambda b: -cp.geo_mean(b + 2),
    "pnorm harmonic_mean": lambda b: -cp.harmonic_mean(b + 2),
    "geomean inv_prod": lambda b: cp.inv_prod(b[:2] + 2),
    "quad_over_lin": lambda b: cp.quad_over_lin(b[1:], b[0] + 2),
    "normnuc normNuc": lambda b: cp.normNuc(table(b)),
    "sigma_max": lambda b: cp.sigma_max(table(b)),
    "lambda_max lambda_min": lambda b: cp.lambda_max(symmetric(b)) - cp.lambda_min(symmetric(b)),
    "lambda_sum_largest lambda_sum_smallest": lambda b: -cp.lambda_sum_smallest(symmetric(b), 2),
    "log_det": lambda b: -cp.log_det(symmetric(b)),
    "tr_inv": lambda b: cp.tr_inv(symmetric(b)),
}
# They are not convex, only move or label entries, or need complex numbers or a variable more.
OTHER_ATOMS = """ceil floor sign length prod cumprod condition_number dist_ratio gen_lambda_max
diff_pos eye_minus_inv gmatmul one_minus_pos pf_eigenvalue resolvent perspective quantum_cond_entr
quantum_rel_entr von_neumann_entr deep_flatten moveaxis permute_dims squeeze partial_transpose
real conj imag suppfunc hermitian_wrap skew_symmetric_wrap symmetric_wrap""".split()  # noqa: SIM905


def test_every_atom_of_cvxpy_is_listed():
    """A new atom goes to a backend by itself, but should then get a case here."""
    cases = [*ELEMENTWISE, *NATIVE_PENALTIES, *BACKEND_PENALTIES]
    listed = {*" ".join(cases).split(), *OTHER_ATOMS}
    exported = {name for name in dir(cp.atoms) if callable(getattr(cp, name, None))}
    assert {name for name in exported if name[0].islower()} <= listed


def check_loss(function):
    fit = (Loss.from_formula(lambda y, f: function(f - y)) + 2 * L1()).fit(X, Y)
    assert_proven(fit, optimum(X, lambda f: function(f - Y), lambda b: 2 * cp.norm1(b)))
    assert fit.solver not in BACKENDS
    return fit


def check_penalty(formula):
    fit = (Squared() + 20 * Penalty.from_formula(formula)).fit(X, Y)
    assert_proven(fit, optimum(X, lambda f: cp.square(Y - f), lambda b: 20 * formula(b)))
    assert fit.solver not in BACKENDS
    return fit


@pytest.mark.parametrize("function", ELEMENTWISE.values(), ids=ELEMENTWISE)
def test_an_elementwise_function_as_a_loss_and_as_a_penalty(function):
    assert check_loss(function).cross_check().ok
    assert check_penalty(lambda b: cp.sum(function(3 * b))).cross_check().ok


@pytest.mark.parametrize("formula", NATIVE_PENALTIES.values(), ids=NATIVE_PENALTIES)
def test_a_penalty_with_a_native_solver(formula):
    check_penalty(formula)


@pytest.mark.filterwarnings("ignore:geo_mean is being approximated")
@pytest.mark.parametrize("name", BACKEND_PENALTIES)
def test_any_other_convex_penalty_goes_to_a_backend(name):
    formula = BACKEND_PENALTIES[name]
    fit = (Squared() + 5 * Penalty.from_formula(formula)).fit(X, Y)
    expected = optimum(X, lambda f: cp.square(Y - f), lambda b: 5 * formula(b))
    assert (fit.status, fit.gap) == ("unverified", None)
    assert fit.objective == pytest.approx(expected, rel=1e-6)
    assert f"the atom {name.split()[0]} " in fit.attempts[0].reason


@pytest.mark.parametrize(
    ("function", "atom"),
    [
        (lambda r: cp.sum_largest(stacked(r, -r, 2 * r), 2, axis=0), "sum_largest"),
        (lambda r: cp.hstack([cp.pnorm(cp.hstack([x, 1]), 3) for x in r]), "hstack"),
    ],
)
def test_any_other_convex_loss_goes_to_a_backend(function, atom):
    fit = Loss.from_formula(lambda y, f: function(y - f)).fit(X[:12], Y[:12])
    assert fit.status == "unverified" and f"the atom {atom} " in fit.attempts[0].reason
    assert fit.objective == pytest.approx(optimum(X[:12], lambda f: function(Y[:12] - f)), 1e-6)


def random_function(rng, depth=2):
    """It is convex and not negative."""
    a, b = rng.choice([-1, -0.5, 0.5, 1]), rng.integers(-2, 3) / 4
    if depth == 0:
        outer = rng.choice([cp.abs, cp.pos, cp.square, cp.exp, cp.logistic, cp.huber])
        return lambda r: outer(a * r + b)
    inner, other = random_function(rng, depth - 1), random_function(rng, rng.integers(depth))
    return rng.choice(
        [
            lambda r: inner(r) + other(r),
            lambda r: cp.maximum(inner(r), other(r)),
            lambda r: inner(r) ** (1.5 + b),
            lambda r: cp.huber(inner(r), abs(a)),
            lambda r: cp.pos(inner(r) - abs(a)),
            lambda r: cp.logistic(inner(r) + a * r),
            lambda r: cp.norm(cp.vstack([inner(r), other(r)]), 2, axis=0),
        ]
    )


@pytest.mark.one_in(3)
@pytest.mark.parametrize("draw", range(16))
def test_random_compositions(draw, hard_seed):
    function = random_function(np.random.default_rng([draw, hard_seed]))
    check_loss(lambda r: function(r) + function(-r / 2))
    check_penalty(lambda b: cp.sum(function(4 * (ROOT @ b if draw % 2 else b))))


def test_the_squared_norm_of_a_stack_of_different_functions():
    check_penalty(lambda b: cp.sum(cp.norm(cp.vstack([cp.exp(b), cp.pos(b)]), 2, axis=0) ** 2))


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_scale_of_y_does_not_matter(scale):
    loss = Loss.from_formula(lambda y, f: cp.abs(y - f) ** 1.5)
    bridge = Penalty.from_formula(lambda b: cp.sum(cp.abs(b) ** 1.5))
    fit = (loss + bridge).fit(X, scale * (Y + 100))
    assert fit.status == "optimal"
    np.testing.assert_allclose(fit.coef / scale, (loss + bridge).fit(X, Y).coef, atol=1e-4)


def exponential_of_sizes(b):
    return cp.sum(cp.exp(cp.abs(b)) - 1)


def test_a_kink_at_zero_selects_columns_along_a_path():
    steep = Penalty.from_formula(exponential_of_sizes)
    path = pickle.loads(pickle.dumps((Squared() + lam * steep).path(X, Y)))
    first = (Squared() + lam * L1()).path(X, Y).lambdas[0]  # The kinks are the lasso's.
    assert not path.coefs[path.lambdas > first].any()
    assert path.coefs[path.lambdas < 0.99 * first].any(axis=1).all()
    assert 0 < np.count_nonzero(path.coefs[10]) < 6
    direct = (Squared() + lam * steep).fit(X, Y, lam=path.lambdas[10], solver="CLARABEL")
    np.testing.assert_allclose(path.coefs[10], direct.coef, atol=1e-4)


def test_a_general_formula_in_the_other_calls():
    loss = Loss.from_formula(lambda y, f: cp.abs(y - f) ** 1.5)
    weight, offset = 1 + np.arange(30) % 3, np.cos(np.arange(30))
    limit = Penalty.from_formula(lambda b: cp.sum(cp.abs(b) ** 1.25)) <= 0.5
    fit = loss.subject_to(limit, lr.Bounds(upper=0.3)).fit(
        X, Y, sample_weight=weight, offset=offset
    )
    expected = optimum(
        X,
        lambda f: cp.multiply(weight, cp.abs(Y - offset - f) ** 1.5),
        constraints=lambda b: [cp.sum(cp.abs(b) ** 1.25) <= 0.5, b <= 0.3],
    )
    assert_proven(fit, expected)
    train, test = np.arange(20), np.arange(20, 30)
    cv = (loss + lam * L1()).cv(X, Y, cv=[(train, test)] * 2, lambdas=[3])
    held_out = Y[test] - (loss + 2 * L1()).fit(X[train], Y[train]).predict(X[test])
    assert cv.mean == pytest.approx([np.mean(np.abs(held_out) ** 1.5)], rel=1e-3)
    assert lr.best_subset(X[:, :3], Y, loss=loss).at(2).status == "optimal"
    assert "coef" in fit.summary().to_frame()


def test_a_flat_tail_has_a_minimizer_and_a_falling_one_has_none():
    def classifier(function):
        return Loss.from_formula(lambda y, f: function(-cp.multiply(y, f)), classification=True)

    fit = classifier(lambda m: cp.pos(1 + m) ** 1.5).fit(X, X[:, 0] > 0)
    assert fit.status == "optimal" and fit.objective < 1e-12
    with pytest.raises(ValueError, match="separable"):
        classifier(lambda m: cp.maximum(cp.logistic(m), 2 * m)).fit(X, X[:, 0] > 0)


def test_an_even_power_that_hides_a_constraint_says_so():
    with pytest.warns(UserWarning, match="power 6 only where its argument is not negative"):
        fit = Loss.from_formula(lambda y, f: (y - f) ** 6).fit(X, Y)
    assert_proven(fit, optimum(X, lambda f: (Y - f) ** 6))


@pytest.mark.parametrize("distance", [1e-15, 1e-13, 1e-11])
def test_a_search_does_not_end_where_a_huge_curvature_makes_its_steps_short(distance):
    barrier = combination([Log((Sum(1.0, -0.3),))], [-1.0])
    start, inside = np.array([0.3 + distance]), np.array([1.0])
    found = barrier.compiled.with_slope(np.array([-2.0]), start, inside)
    assert found == pytest.approx(0.8, rel=1e-14)
