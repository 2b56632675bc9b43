"""Least angle regression and forward stagewise regression."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from lossreg.arrays import Mask, Vector, dense
from lossreg.clock import Clock
from lossreg.data.dataset import Dataset, Preparation
from lossreg.data.numbers import positive
from lossreg.errors import warn
from lossreg.model.problem import Problem
from lossreg.results.curves import Curve, Iterates
from lossreg.results.path import Path
from lossreg.results.solution import ReferenceSolver, Solution
from lossreg.results.vertices import Vertices
from lossreg.solvers.choice import Chooser
from lossreg.solvers.homotopy.proven import trace_procedure
from lossreg.solvers.settings import Extent, Settings
from lossreg.terms.multiplier import lam
from lossreg.terms.penalties import L1
from lossreg.terms.regression import Squared
from lossreg.validation.paths import trace
from lossreg.validation.validator import Recipe

STEP_LIMIT = 200_000
_LASSO = Squared() + lam * L1()
_STORED_LIMIT = 2e8  # Steps times the columns that they touch.
_NO_GAIN = 1e-12  # A step must lower the loss by more than this share of its own square.


def lar(
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
) -> Path:
    """Least angle regression: the lasso path, except that a column never leaves.

    ``lambdas`` is the greatest ``|2 X'r|``.

    >>> lar([[1, 0], [0, 1]], [3, 1], fit_intercept=False).lambdas
    array([6., 2., 0.])
    """
    return _Method("lar", None).run(
        X, y, sample_weight, offset, Preparation(fit_intercept, standardize)
    )


def stagewise(
    X: Any,
    y: Any,
    step: float | None = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
) -> Path:
    """Forward stagewise regression: small steps on the column most correlated with the residual.

    ``step=None`` is the exact limit of small steps. A finite ``step`` is added to one coefficient
    at a time until no step lowers the loss, and ``lambdas`` is the running minimum of the greatest
    ``|2 X'r|``.

    >>> stagewise([[1, 0], [0, 1]], [2, 1], step=1, fit_intercept=False).coefs
    array([[0., 0.],
           [1., 0.],
           [2., 0.],
           [2., 1.]])
    """
    step = None if step is None else positive(step, "step")
    method = _Method("stagewise", step)
    return method.run(X, y, sample_weight, offset, Preparation(fit_intercept, standardize))


class _Procedure(Problem):
    """The lasso's data for LAR and stagewise, which minimize nothing. The objective is the loss."""

    def value(self, theta: Vector, lam: float) -> float:
        return self.convex_value(theta, 0.0)


@dataclass(frozen=True)
class _NothingToProve:
    tol: float = Settings().tol

    def prove(self, solution: Solution) -> Solution:
        return solution

    def duals(self, solution: Solution) -> Any:
        if isinstance(solution.problem, _Procedure):
            raise ValueError(
                f"{solution.problem.label} minimizes no objective, so it has no duals."
            )
        return Chooser().duals(solution)

    def solve(
        self, problem: Problem, lam: float, start: Vector | None = None, clock: Clock | None = None
    ) -> Solution:
        if isinstance(problem, _Procedure):
            raise ValueError(f"The path of {problem.label} ended above lam = {lam:g}.")
        return Chooser().solve(problem, lam)

    def along(self, problem: Problem, lambdas: Vector, start: Vector | None = None) -> Path:
        raise ValueError(f"The path of {problem.label} cannot be carried on.")

    def along_directions(
        self, solution: Solution, directions: Iterable[Vector]
    ) -> Iterator[tuple[Vector, Mask]]:
        raise ValueError(f"{solution.problem.label} cannot be traced along a direction in y.")

    def at_norm(self, problem: Problem, limit: float) -> Solution:
        raise ValueError(f"The path of {problem.label} ended before it reached that norm.")

    def reference_solver(self, problem: Problem, backend: str, tol: float) -> ReferenceSolver:
        if isinstance(problem, _Procedure):
            raise ValueError(
                f"{problem.label} minimizes no objective, so no backend can repeat it. To compare "
                "it with the lasso, use (Squared() + lam * L1()).cross_check."
            )
        return Chooser().reference_solver(problem, backend, tol)


@dataclass(frozen=True)
class _Method:
    name: str
    step: float | None
    tol: float = Settings().tol

    def run(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, preparation: Preparation
    ) -> Path:
        data = preparation(_LASSO._sample(X, y, sample_weight, offset))
        if data.columns.outputs:
            raise ValueError(f"{self.name} takes one response, but y has several columns.")
        return trace(Recipe(self._bind, preparation, self, Extent()), self._bind(data))

    def path(self, problem: Problem, extent: Extent) -> Path:
        """The whole path, or its points at the ``lambdas`` that a fold asks for."""
        if self.step is None:
            curve = _traced(problem, never_leave=self.name == "lar")
            source = "homotopy"
        else:
            curve = Iterates(_finite_steps(problem, self.step))
            source = self.name
        if extent.lambdas is not None:
            wanted = extent.lambdas[curve.covers(extent.lambdas)]
            curve = Curve(replace(curve.at(wanted), lambdas=wanted))
        return Path(curve, problem, source, _NothingToProve(), "step" if self.step else None)

    def _bind(self, data: Dataset) -> Problem:
        return _Procedure(**{**_LASSO._bind(data).parts(), "label": self.name})


def _traced(problem: Problem, never_leave: bool) -> Curve:
    traced = trace_procedure(problem, never_leave)
    if traced.trouble:
        warn(traced.trouble)
    assert traced.curve is not None  # Least squares can always start.
    return traced.curve


def _finite_steps(problem: Problem, step: float) -> Vertices:
    assert problem.loss.least_squares is not None
    (weight, target), p = problem.loss.least_squares, problem.width
    X = problem.design.columns(slice(p))
    rate = problem.varying.separable.l1[:p]
    share = weight / weight.sum() * problem.layout.has_intercept
    means = share @ X
    level = share @ target
    squares = weight.sum() * np.maximum(problem.design.rms[:p] ** 2 - means**2, 0.0)
    sizes = step / (problem.value_unit * rate)
    neg_gradient = (weight * (target - level)) @ X

    @cache
    def gram_column(j: int) -> Vector:
        return (weight * (dense(X[:, [j]])[:, 0] - means[j])) @ X

    needed = np.max(np.abs(neg_gradient) / np.where(squares > 0, squares * sizes, np.inf))
    moves: list[tuple[int, float]] = []
    lambdas = []
    least_gradient = (0.5 + _NO_GAIN) * sizes * np.where(squares > 0, squares, np.inf)
    while True:
        strength = np.abs(neg_gradient) / rate
        lambdas.append(strength.max())
        j = int(np.argmax(strength * (np.abs(neg_gradient) > least_gradient)))
        if not abs(neg_gradient[j]) > least_gradient[j]:
            break
        if max(needed, len(moves)) >= min(
            STEP_LIMIT, _STORED_LIMIT / (1 + gram_column.cache_info().currsize)
        ):
            raise ValueError(
                f"step={step:g} needs more steps than can be stored (at most {STEP_LIMIT:,}). "
                "Use a larger step, or step=None for the exact limit of small steps."
            )
        moves.append((j, np.sign(neg_gradient[j])))
        neg_gradient -= moves[-1][1] * sizes[j] * gram_column(j)
    support, place = np.unique(np.array([j for j, _ in moves], dtype=np.intp), return_inverse=True)
    counts = np.zeros((len(lambdas), len(support)))
    counts[np.arange(1, len(lambdas)), place] = [sign for _, sign in moves]
    values = np.cumsum(counts, axis=0) * sizes[support]
    if problem.layout.has_intercept:
        values = np.column_stack([values, level - values @ means[support]])
        support = np.append(support, p)
    return Vertices(np.minimum.accumulate(lambdas), support, values, problem.size)
