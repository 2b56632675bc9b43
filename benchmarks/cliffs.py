"""Scan every family of objective for cliffs: ``python -m benchmarks.cliffs [WORD ...]``.

A ``fit`` is a cliff if it is slower than the same objective typed into CVXPY. A ``cv`` is one if it
takes over ten times the lasso's ``cv`` with the same loss. Each runs at a usual size, and with ten
times the rows or the columns. Times are CPU seconds on one thread, and a run is stopped at the cap,
by a signal that only Unix has. With ``--census``, each penalty is cross-validated on the real
tables instead, whose columns are correlated.
"""

import argparse
import signal
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

import lossreg as lr
from benchmarks.census import UNNOTICED
from benchmarks.census_tables import CASES
from lossreg import L1, L2, Differences, lam
from lossreg.arrays import Matrix, Table
from lossreg.errors import AccuracyWarning

SIZES = {"usual": (1, 1), "rows": (10, 1), "columns": (1, 10)}
_CV_RATIO = 10
_REPEATED_BELOW = 1.5  # In seconds. The first time may include an import.

Draw = Callable[[int, int], tuple[Matrix, Table]]


def regression(n: int, p: int) -> tuple[Matrix, Table]:
    """The coefficients are constant over ten runs of columns, half of which are zero."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    coef = np.array([0, 1, 0, -1, 0, 0.5, 0, 2, 0, -0.5])[10 * np.arange(p) // p]
    return X, X @ coef * 2 / np.sqrt(p) + rng.standard_normal(n)


def labels(n: int, p: int) -> tuple[Matrix, Table]:
    X, y = regression(n, p)
    return X, np.sign(y)


def counts(n: int, p: int) -> tuple[Matrix, Table]:
    X, y = regression(n, p)
    return X, np.random.default_rng(1).poisson(np.maximum(y + 6, 0.5)).astype(float)


def claims(n: int, p: int) -> tuple[Matrix, Table]:
    """Indicators of the levels of ten ordered factors, and costs that are mostly zero."""
    rng = np.random.default_rng(0)
    levels = rng.integers(0, p // 10 + 1, (n, 10))
    X = np.hstack([each[:, None] == np.arange(1, p // 10 + 1) for each in levels.T])
    rate = np.exp(-2 + (levels > p // 20) @ np.linspace(0, 0.4, 10))
    return 1.0 * X, rng.gamma(2 * rng.poisson(rate) + 1e-9, 1.0)


def responses(n: int, p: int) -> tuple[Matrix, Table]:
    X, y = regression(n, p)
    return X, y[:, None] + np.random.default_rng(1).standard_normal((n, 4))


def classes(n: int, p: int) -> tuple[Matrix, Table]:
    X, y = regression(n, p)
    return X, np.digitize(y, [-1, 1]).astype(float)


def durations(n: int, p: int) -> tuple[Matrix, Table]:
    X, y = regression(n, p)
    rng = np.random.default_rng(1)
    return X, np.column_stack([np.exp(-y / 2) * rng.exponential(size=n), rng.random(n) < 0.8])


def series(n: int, p: int) -> tuple[Matrix, Table]:
    """One coefficient for each of ``max(n, p)`` points."""
    t = np.linspace(0, 1, max(n, p))
    noise = 0.3 * np.random.default_rng(0).standard_normal(len(t))
    return sp.eye_array(len(t), format="csc"), np.sin(8 * t) + np.abs(t - 0.4) + noise


def image(n: int, p: int) -> tuple[Matrix, Table]:
    side = int(np.sqrt(max(n, p)))
    t = np.linspace(-1, 1, side)
    disc = (np.hypot(t[:, None], t) < 0.6).ravel()
    noise = 0.5 * np.random.default_rng(0).standard_normal(side**2)
    return sp.eye_array(side**2, format="csc"), disc + noise


def differences(p: int, order: int = 1) -> Matrix:
    D = sp.eye_array(p, format="csr")
    for _ in range(order):
        D = D[1:] - D[:-1]
    return D


def lattice(p: int) -> Matrix:
    side = round(np.sqrt(p))
    identity = sp.eye_array(side)
    return sp.vstack([sp.kron(identity, differences(side)), sp.kron(differences(side), identity)])


def within_factors(p: int) -> Matrix:
    """The differences of neighbouring levels of ten factors, whose first levels count as 0."""
    return sp.block_diag([differences(p // 10 + 1)[:, 1:]] * 10, format="csr")


def squares(y: Table, f: Any) -> Any:
    return cp.sum_squares(y - f)


def logistic(y: Table, f: Any) -> Any:
    return cp.sum(cp.logistic(-cp.multiply(y, f)))


def absolute(y: Table, f: Any) -> Any:
    return cp.norm1(y - f)


def multinomial(y: Table, f: Any) -> Any:
    return cp.sum(cp.log_sum_exp(f, axis=1)) - cp.sum(cp.multiply(y[:, None] == np.arange(3), f))


class Fit(NamedTuple):
    draw: Draw
    shape: tuple[int, int]
    objective: Callable[[int], Any]  # Of the number of columns.
    loss: Callable[[Table, Any], Any]
    penalty: Callable[[Any], Any]
    outputs: tuple[int, ...] = ()


def _trend(order: int, weight: float, loss: Any = None, typed: Any = squares) -> Fit:
    return Fit(
        series,
        (2000, 2000),
        lambda p: (loss or lr.Squared()) + weight * p * L1().of(Differences(order)),
        typed,
        lambda b: weight * b.size * cp.norm1(differences(b.size, order) @ b),
    )


def _fours(p: int, shift: int = 0) -> Any:
    return lr.GroupLasso((np.arange(p) + shift) % p // 4)


def _typed_fours(b: Any) -> Any:
    return 2 * cp.sum(cp.norm(cp.reshape(b, (-1, 4), order="C"), axis=1))


FITS = {
    "fused signal": _trend(1, 0.005),
    "trend": _trend(2, 0.25),
    "quadratic trend": _trend(3, 2.5),
    "median trend": _trend(2, 0.25, lr.Absolute(), absolute),
    "image": Fit(
        image,
        (2500, 2500),
        lambda p: lr.Squared() + L1().of(lattice(p)),
        squares,
        lambda b: cp.norm1(lattice(b.size) @ b),
    ),
    "fused": Fit(
        regression,
        (500, 200),
        lambda p: lr.Squared() + 200 * L1().of(Differences()),
        squares,
        lambda b: 200 * cp.tv(b),
    ),
    "sparse fused": Fit(
        regression,
        (500, 200),
        lambda p: lr.Squared() + 200 * L1().of(Differences()) + 20 * L1(),
        squares,
        lambda b: 200 * cp.tv(b) + 20 * cp.norm1(b),
    ),
    "logistic fused": Fit(
        labels,
        (500, 200),
        lambda p: lr.Logistic() + 20 * L1().of(Differences()),
        logistic,
        lambda b: 20 * cp.tv(b),
    ),
    "greatest difference": Fit(
        responses,
        (15, 25),
        lambda p: lr.Squared() + lr.Linf().of(Differences()),
        squares,
        lambda b: cp.max(cp.abs(cp.diff(b, axis=0))),
        (4,),
    ),
    "wide logistic linf": Fit(
        labels,
        (60, 300),
        lambda p: lr.Logistic() + 2 * lr.Linf(),
        logistic,
        lambda b: 2 * cp.norm_inf(b),
    ),
    "wide multinomial linf": Fit(
        classes,
        (40, 150),
        lambda p: lr.Multinomial() + 2 * lr.Linf(),
        multinomial,
        lambda b: 2 * cp.max(cp.abs(b)),
        (3,),
    ),
    "overlapping groups": Fit(
        regression,
        (100, 600),
        lambda p: lr.Squared() + _fours(p) + _fours(p, shift=2),
        squares,
        lambda b: _typed_fours(b) + _typed_fours(cp.hstack([b[-2:], b[:-2]])),
    ),
    "median lasso": Fit(
        regression,
        (500, 100),
        lambda p: lr.Absolute() + 5 * L1(),
        absolute,
        lambda b: 5 * cp.norm1(b),
    ),
    "median groups": Fit(
        regression,
        (500, 100),
        lambda p: lr.Absolute() + 5 * _fours(p),
        absolute,
        lambda b: 5 * _typed_fours(b),
    ),
}


class Cv(NamedTuple):
    draw: Draw
    shape: tuple[int, int]
    loss: Any
    objective: Callable[[Any, int], Any]  # Of the loss and the number of columns.


def _with(penalty: Any, *constraints: Any) -> Callable[[Any, int], Any]:
    return lambda loss, p: (loss + lam * penalty).subject_to(*constraints)


def _tariff(loss: Any, p: int) -> Any:
    D = within_factors(p)
    return (loss + lam * L1().of(D)).subject_to(lr.Linear(D[: p // 2].toarray(), lower=0))


def _contrast(loss: Any, p: int) -> Any:
    return (loss + lam * L1()).subject_to(lr.Linear(np.ones(p), 0, 0))


def _simplex(loss: Any, p: int) -> Any:
    return (loss + lam * L2()).subject_to(lr.Linear(np.ones(p), 1, 1), lr.Bounds(0))


def _ball_and_total(loss: Any, p: int) -> Any:
    return (loss + lam * L1()).subject_to(L2() <= 0.3, lr.Linear(np.ones(p), 1, 1))


def _forced_and_positive(loss: Any, p: int) -> Any:
    return (loss + lam * L1(weights=np.arange(p) > 1)).subject_to(lr.Bounds(0))


def _fixed_smoothing(loss: Any, p: int) -> Any:
    return loss + lam * L1() + _SMOOTHING


def _overlapping(loss: Any, p: int) -> Any:
    return loss + lam * (_fours(p) + _fours(p, shift=2))


def _groups(loss: Any, p: int) -> Any:
    return loss + lam * _fours(p)


_BERHU = lr.Penalty.from_formula(lambda b: cp.sum(cp.abs(b) + cp.pos(cp.abs(b) - 0.5) ** 2))
_BRIDGE = lr.Penalty.from_formula(lambda b: cp.sum(cp.power(cp.abs(b), 1.5)))
_INSENSITIVE = lr.Loss.from_formula(lambda y, f: cp.pos(cp.abs(y - f) - 0.5))
_IDENTITY_POISSON = lr.Loss.from_formula(lambda y, f: f - cp.multiply(y, cp.log(f)))
_FUSION = L1().of(Differences())
_SMOOTHING = L2().of(Differences())
_RISING = lr.Linear(Differences(), lower=0)
_SMALL = 500, 20
_WIDE = 60, 400

CVS = {
    "bounds": Cv(regression, _SMALL, lr.Squared(), _with(L1(), lr.Bounds(0))),
    "multinomial forced": Cv(classes, _SMALL, lr.Multinomial(), _forced_and_positive),
    "ridge with bounds": Cv(regression, _SMALL, lr.Squared(), _with(L2(), lr.Bounds(0))),
    "fused": Cv(regression, _SMALL, lr.Squared(), _with(_FUSION)),
    "smooth": Cv(regression, _SMALL, lr.Squared(), _with(L2().of(Differences(2)))),
    "logistic fused": Cv(labels, _SMALL, lr.Logistic(), _with(_FUSION)),
    "logistic sparse fused": Cv(labels, _SMALL, lr.Logistic(), _with(_FUSION + L1())),
    "tariff": Cv(claims, (2000, 30), lr.Tweedie(), _tariff),
    "contrast": Cv(regression, _SMALL, lr.Squared(), _contrast),
    "logistic contrast": Cv(labels, _SMALL, lr.Logistic(), _contrast),
    "multinomial contrast": Cv(classes, _SMALL, lr.Multinomial(), _contrast),
    "huber contrast": Cv(regression, _SMALL, lr.Huber(), _contrast),
    "limit": Cv(regression, _SMALL, lr.Squared(), _with(L2(), L1() <= 3)),
    "logistic limit": Cv(labels, _SMALL, lr.Logistic(), _with(L1(), L2() <= 1)),
    "slope limit": Cv(regression, _SMALL, lr.Squared(), _with(lr.SortedL1(), L1() <= 3)),
    "median limit": Cv(regression, _SMALL, lr.Absolute(), _with(L1(), L2() <= 1)),
    "ball and total": Cv(regression, _SMALL, lr.Squared(), _ball_and_total),
    "smooth slope": Cv(regression, _SMALL, lr.Squared(), _with(lr.SortedL1() + _SMOOTHING)),
    "cox monotone slope": Cv(durations, _SMALL, lr.Cox(), _with(lr.SortedL1(), _RISING)),
    "fused bridge": Cv(labels, _SMALL, lr.Logistic(), _with(_BRIDGE + _FUSION)),
    "linf": Cv(labels, _SMALL, lr.Logistic(), _with(lr.Linf())),
    "slope": Cv(regression, _SMALL, lr.Squared(), _with(lr.SortedL1())),
    "logistic slope": Cv(labels, _SMALL, lr.Logistic(), _with(lr.SortedL1())),
    "bounded slope": Cv(regression, _SMALL, lr.Squared(), _with(lr.SortedL1(), lr.Bounds(-1, 0.2))),
    "floored slope": Cv(regression, _SMALL, lr.Squared(), _with(lr.SortedL1(), lr.Bounds(0.01))),
    "median linf": Cv(regression, _SMALL, lr.Absolute(), _with(lr.Linf())),
    "hinge sparse fused": Cv(labels, _SMALL, lr.Hinge(), _with(_FUSION + L1())),
    "median slope": Cv(regression, _SMALL, lr.Absolute(), _with(lr.SortedL1())),
    "berhu": Cv(regression, _SMALL, lr.Squared(), _with(_BERHU)),
    "bridge": Cv(regression, _SMALL, lr.Squared(), _with(_BRIDGE)),
    "median bridge": Cv(regression, _SMALL, lr.Absolute(), _with(_BRIDGE)),
    "groups": Cv(labels, _SMALL, lr.Logistic(), _groups),
    "median groups": Cv(regression, _SMALL, lr.Absolute(), _groups),
    "hinge net": Cv(labels, _SMALL, lr.Hinge(), _with(lr.ElasticNet())),
    "wide logistic ridge": Cv(labels, _WIDE, lr.Logistic(), _with(L2())),
    "wide slope": Cv(regression, _WIDE, lr.Squared(), _with(lr.SortedL1())),
    "wide berhu": Cv(regression, _WIDE, lr.Squared(), _with(_BERHU)),
    "wide logistic contrast": Cv(labels, _WIDE, lr.Logistic(), _contrast),
    "wide trend": Cv(regression, _WIDE, lr.Squared(), _with(L1().of(Differences(2)))),
    "wide smooth lasso": Cv(regression, _WIDE, lr.Squared(), _with(L1() + _SMOOTHING)),
    "wide sparse fused": Cv(regression, _WIDE, lr.Squared(), _with(_FUSION + L1())),
    "wide cox sparse fused": Cv(durations, _WIDE, lr.Cox(), _with(_FUSION + L1())),
    "wide fixed smoothing": Cv(regression, _WIDE, lr.Squared(), _fixed_smoothing),
    "wide limit on fusion": Cv(regression, _WIDE, lr.Squared(), _with(L1(), _FUSION <= 1)),
    "wide overlapping groups": Cv(regression, _WIDE, lr.Squared(), _overlapping),
    "wide simplex": Cv(regression, _WIDE, lr.Squared(), _simplex),
    "wide median groups": Cv(regression, _WIDE, lr.Absolute(), _groups),
    # A formula's own lasso is compared with that of the nearest built-in loss.
    "insensitive": Cv(regression, _SMALL, lr.Absolute(), lambda _, p: _INSENSITIVE + lam * L1()),
    "identity poisson": Cv(
        counts, _SMALL, lr.Poisson(), lambda _, p: _IDENTITY_POISSON + lam * L1()
    ),
}

ON_CENSUS = {
    "ridge": _with(L2()),
    "ridge with bounds": _with(L2(), lr.Bounds(0)),
    "groups": _groups,
    "slope": _with(lr.SortedL1()),
    "berhu": _with(_BERHU),
    "fused": _with(_FUSION),
    "sparse fused": _with(_FUSION + L1()),
    "smooth": _with(L2().of(Differences(2))),
    "contrast": _contrast,
    "linf": _with(lr.Linf()),
}
CENSUS_LOSSES = {"Squared": lr.Squared(), "Logistic": lr.Logistic()}


class CapError(BaseException):
    """A run has used its CPU time."""


def timed(run: Callable[[], Any], cap: float) -> float:
    """The CPU seconds, or infinity at the cap, a warning or a failure. Short runs are repeated."""
    seconds = _timed_once(run, cap)
    return min(seconds, _timed_once(run, cap)) if seconds < _REPEATED_BELOW else seconds


def _timed_once(run: Callable[[], Any], cap: float) -> float:
    def stop(*_: Any) -> None:
        raise CapError

    signal.signal(signal.SIGPROF, stop)
    start = time.process_time()
    try:
        signal.setitimer(signal.ITIMER_PROF, cap)
        with warnings.catch_warnings():
            warnings.simplefilter("error", AccuracyWarning)
            run()
    except (CapError, cp.SolverError):
        return np.inf
    except AccuracyWarning as warning:
        print(f"    {warning}")
        return np.inf
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return time.process_time() - start


def in_cvxpy(case: Fit, X: Matrix, y: Table) -> float:
    coef = cp.Variable((X.shape[1], *case.outputs))
    f = X @ coef
    if not sp.issparse(X):
        f += cp.Variable((1, *case.outputs))
    return cp.Problem(cp.Minimize(case.loss(y, f) + case.penalty(coef))).solve("CLARABEL")


def best_fit(objective: Any, X: Matrix, y: Table, standardize: bool = False) -> Any:
    return objective.cv(X, y, n_jobs=1, standardize=standardize).best


def runs(case: Fit | Cv, size: str) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """Ours, and the run that it is compared with."""
    X, y = case.draw(*np.multiply(case.shape, SIZES[size]))
    if isinstance(case, Fit):
        objective = case.objective(X.shape[1])
        ours = partial(objective.fit, X, y, fit_intercept=not sp.issparse(X))
        return ours, partial(in_cvxpy, case, X, y)
    objectives = case.objective(case.loss, X.shape[1]), case.loss + lam * L1()
    return partial(best_fit, objectives[0], X, y), partial(best_fit, objectives[1], X, y)


def scan(
    words: list[str], sizes: list[str], cap: float
) -> Iterator[tuple[str, float, float, bool]]:
    """Each run's name, our time, the other time, and whether that is a cliff."""
    cases: dict[str, Fit | Cv] = {f"fit {name}": case for name, case in FITS.items()}
    cases |= {f"cv {name}": case for name, case in CVS.items()}
    for name, case in cases.items():
        if words and not any(word in name for word in words):
            continue
        for size in sizes:
            ours, other = (timed(run, cap) for run in runs(case, size))
            allowed = other if isinstance(case, Fit) else _CV_RATIO * other
            yield f"{name}, {size}", ours, other, _is_cliff(ours, allowed)


def scan_census(words: list[str], cap: float) -> Iterator[tuple[str, float, float, bool]]:
    """The same for each penalty on each table of least squares or of two classes."""
    for case in CASES:
        names = {f"{name}, {case.source.split('/')[1]}": name for name in ON_CENSUS}
        chosen = [each for each in names if not words or any(word in each for word in words)]
        if case.loss not in CENSUS_LOSSES or not chosen:
            continue
        X, y = case.read()
        loss = CENSUS_LOSSES[case.loss]
        lasso = timed(partial(best_fit, loss + lam * L1(), X, y, standardize=True), cap)
        for name in chosen:
            objective = ON_CENSUS[names[name]](loss, X.shape[1])
            ours = timed(partial(best_fit, objective, X, y, standardize=True), cap)
            yield name, ours, lasso, _is_cliff(ours, _CV_RATIO * lasso)


def _is_cliff(seconds: float, allowed: float) -> bool:
    return seconds > max(allowed, UNNOTICED) or seconds == np.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the cases whose names contain one of these")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--cap", type=float, default=20.0, help="CPU seconds for one run")
    parser.add_argument("--census", action="store_true", help="scan the real tables")
    arguments = parser.parse_args()
    if arguments.census:
        results = scan_census(arguments.words, arguments.cap)
    else:
        results = scan(arguments.words, arguments.sizes, arguments.cap)
    print(f"{'':38}{'lossreg':>9}{'other':>9}")
    with threadpool_limits(1):
        for run in runs(FITS["greatest difference"]._replace(shape=(20, 10)), "usual"):
            run()  # Imports are not timed.
        for name, ours, other, is_cliff in results:
            print(f"{name:38}{ours:9.2f}{other:9.2f}{'  cliff' if is_cliff else ''}", flush=True)


if __name__ == "__main__":
    main()
