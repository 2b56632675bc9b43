"""The method of multipliers in a compiled loop, for the terms of a ``PiecewiseForm``."""

import numpy as np

from lossreg.arrays import Matrix, Vector, compact, stack_rows
from lossreg.clock import Clock
from lossreg.model.pieces import box_indicator
from lossreg.model.problem import Problem
from lossreg.results.multipliers import Multipliers
from lossreg.results.solution import Solution
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.lagrangian.augmented import SomeRows, all_rows
from lossreg.solvers.lagrangian.band import COLUMNS_PER_ROW, Band, band_of
from lossreg.solvers.lagrangian.envelopes import Envelopes
from lossreg.solvers.lagrangian.form_terms import ZERO, Term, group_starts, widened
from lossreg.solvers.lagrangian.piecewise_form import PiecewiseForm, piecewise_form
from lossreg.solvers.lagrangian.semismooth import MultiplierModels, SemismoothNewton
from lossreg.solvers.lagrangian.without_pieces import WithoutPieces
from lossreg.solvers.multiplier_search import unlimited, usual_multiplier

_CURVED_ROWS_PER_COLUMN = 4


def piecewise_models(
    problem: Problem, highest: float, lowest: float, clock: Clock, some: SomeRows | None = None
) -> MultiplierModels:
    """For one value of ``lam``, or for positive ones from ``highest`` down to ``lowest``."""
    return _models(problem, None, highest, lowest, clock, some)


def limited_models(
    problem: Problem, highest: float, lowest: float, clock: Clock
) -> MultiplierModels:
    """The same with the problem's one limit as a penalty, whose multiplier is yet to be set."""
    return _models(problem, usual_multiplier(problem), highest, lowest, clock, None)


def _models(
    given: Problem,
    multiplier: float | None,
    highest: float,
    lowest: float,
    clock: Clock,
    some: SomeRows | None,
) -> MultiplierModels:
    """The terms' slopes and curvatures are affine in ``lam`` and in the multiplier."""
    problem = given if multiplier is None else unlimited(given, multiplier)
    some = some or _loss_as_term(problem)
    low = _form(problem, lowest, some)
    functions = _envelopes(low)
    at_lowest = _numbers(low, functions)
    rates = limit_rates = np.zeros(len(at_lowest))
    if highest > lowest:
        rates = _rise(at_lowest, _form(problem, highest, some)) / (highest - lowest)
    if multiplier is not None:
        doubled = _form(unlimited(given, 2 * multiplier), lowest, some)
        rise = _rise(at_lowest, doubled)
        at_lowest, limit_rates = at_lowest - rise, rise / multiplier

    # A zone's width is its step times the jump in slope, which is taken to be n for a penalty.
    extent = float(problem.region.extent.min())
    steps = np.full(functions.count, extent / problem.n)
    if some is not None:
        steps[: len(some.weight)] = problem.loss.weight.mean() / some.weight
    return MultiplierModels(
        low,
        _newton(problem, low, functions, some, clock),
        lowest,
        at_lowest,
        rates,
        limit_rates,
        steps,
        stiffness=1 + problem.penalty(highest).separable.l2 / problem.n,
        scale=problem.n,
        extent=extent,
        includes_loss=some is not None,
    )


def multipliers_of(point: Solution, models: MultiplierModels) -> Multipliers:
    """Those of the problem, where the ``piecewise_models`` of its one ``lam`` have ended."""
    problem, form = point.problem, models.form
    ends = np.cumsum([term.matrix.shape[0] for term in form.terms], dtype=np.intp)
    *of_terms, of_others = np.split(models.multipliers(), ends)
    if models.includes_loss:
        return form.multipliers(point, of_terms[0], of_terms, of_others)
    of_loss = problem.loss.gradient(problem.fitted(point.theta))
    if (edges := problem.loss.closed_edges) is not None:
        of_loss[np.isfinite(edges).any(axis=0)] += of_terms[-1]
    return form.multipliers(point, of_loss, of_terms, of_others)


def _rise(numbers: Vector, other: PiecewiseForm) -> Vector:
    """From these numbers to those of the other form. Infinite ones stay as they are."""
    theirs = _numbers(other, _envelopes(other))
    return np.subtract(theirs, numbers, out=np.zeros(len(numbers)), where=np.isfinite(numbers))


def _loss_as_term(problem: Problem) -> SomeRows | None:
    """A loss of several pieces is one of the terms, unless a quadratic model of it will do.

    That model is far cheaper on tall data, but it needs curvature in every direction.
    """
    loss = problem.loss
    if loss.pieces is None or loss.least_squares is not None:
        return None
    if loss.is_differentiable:
        curvatures = loss.derivatives(np.zeros(problem.n))[1]
        if np.count_nonzero(curvatures) > _CURVED_ROWS_PER_COLUMN * problem.size:
            return None
    return all_rows(problem, loss.pieces)


def _form(problem: Problem, lam: float, some: SomeRows | None) -> PiecewiseForm:
    form = piecewise_form(problem, lam)
    if some is not None:
        form.terms.insert(0, Term(some.pieces, widened(some.matrix, len(form.linear))))
        form.linear[: problem.size] += some.linear
    elif (edges := problem.loss.closed_edges) is not None:
        bounded = np.flatnonzero(np.isfinite(edges).any(axis=0))
        rows = widened(problem.design.matrix[bounded], len(form.linear))
        form.terms.append(Term(box_indicator(*edges[:, bounded]), rows))
    return form


def _newton(
    problem: Problem, form: PiecewiseForm, functions: Envelopes, some: SomeRows | None, clock: Clock
) -> SemismoothNewton:
    first = sum(term.matrix.shape[0] for term in form.terms)
    others = WithoutPieces(functions, first, form.groups, form.sorted_norms, form.formulas)
    matrix = _stacked(form)
    band = _band(problem, form, matrix, some) if may_have_band(problem) else None
    return SemismoothNewton(matrix, others, form.movable, Deadline(clock), band)


def has_band(problem: Problem) -> bool:
    """Whether its equations are a band beside a few long rows, so that any width will do."""
    if not may_have_band(problem):
        return False
    some = _loss_as_term(problem)
    form = _form(problem, 1.0, some)
    return _band(problem, form, _stacked(form), some) is not None


def may_have_band(problem: Problem) -> bool:
    """Each row of X is a long one, and needs a curvature of its own."""
    is_plain = not (problem.loss.is_coupled or problem.outputs or problem.design.is_sparse)
    return is_plain and problem.size > COLUMNS_PER_ROW * problem.n


def _band(
    problem: Problem, form: PiecewiseForm, matrix: Matrix, some: SomeRows | None
) -> Band | None:
    if form.sorted_norms:  # Any of their entries can be tied.
        return None
    first = sum(term.matrix.shape[0] for term in form.terms)
    X = problem.design.matrix if some is None else np.empty((0, problem.size))
    return band_of(matrix, group_starts(first, form.groups), form.movable, X)


def _stacked(form: PiecewiseForm) -> Matrix:
    blocks = [term.matrix for term in [*form.terms, *form.without_pieces]]
    return compact(stack_rows(blocks or [np.empty((0, len(form.linear)))]))


def _envelopes(form: PiecewiseForm) -> Envelopes:
    terms = [(term.pieces, term.matrix.shape[0]) for term in form.terms]
    terms += [(ZERO, term.matrix.shape[0]) for term in form.without_pieces]
    return Envelopes([*terms, (form.separable, len(form.linear))])


def _numbers(form: PiecewiseForm, functions: Envelopes) -> Vector:
    """All that depends on ``lam``, in the order of ``MultiplierModels``."""
    weights = [term.weights for term in form.without_pieces]
    return np.concatenate([functions.table.ravel(), *weights, form.linear])
