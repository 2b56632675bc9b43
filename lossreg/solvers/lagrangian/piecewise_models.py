"""The method of multipliers in a compiled loop, for piecewise quadratic terms and group norms."""

import numpy as np

from lossreg.arrays import Vector, compact, stack_rows
from lossreg.clock import Clock
from lossreg.model.pieces import box_indicator
from lossreg.model.problem import Problem
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.lagrangian.augmented import SomeRows, all_rows
from lossreg.solvers.lagrangian.envelopes import Envelopes
from lossreg.solvers.lagrangian.form_terms import ZERO, Term, group_envelopes, widened
from lossreg.solvers.lagrangian.piecewise_form import PiecewiseForm, piecewise_form
from lossreg.solvers.lagrangian.semismooth import MultiplierModels, SemismoothNewton

_CURVED_ROWS_PER_COLUMN = 4


def piecewise_models(
    problem: Problem, highest: float, lowest: float, clock: Clock, some: SomeRows | None = None
) -> MultiplierModels:
    """For one value of ``lam``, or for positive ones from ``highest`` down to ``lowest``.

    The terms' slopes and curvatures are affine in ``lam``, so those at the ends give all others.
    """
    some = some or _loss_as_term(problem)
    low = _form(problem, lowest, some)
    functions = _envelopes(low)
    at_lowest = _numbers(low, functions)
    rates = np.zeros(len(at_lowest))
    if highest > lowest:
        high = _form(problem, highest, some)
        is_finite = np.isfinite(at_lowest)
        np.subtract(_numbers(high, _envelopes(high)), at_lowest, out=rates, where=is_finite)
        rates /= highest - lowest

    # A zone's width is its step times the jump in slope, which is taken to be n for a penalty.
    extent = float(problem.region.extent.min())
    steps = np.full(functions.count, extent / problem.n)
    if some is not None:
        steps[: len(some.weight)] = problem.loss.weight.mean() / some.weight
    return MultiplierModels(
        _newton(low, functions, clock),
        lowest,
        at_lowest,
        rates,
        steps,
        stiffness=1 + problem.penalty(highest).separable.l2 / problem.n,
        scale=problem.n,
        extent=extent,
        includes_loss=some is not None,
    )


def numbers_at(problem: Problem, lam: float) -> Vector:
    """What ``MultiplierModels.set_numbers`` takes."""
    form = _form(problem, lam, _loss_as_term(problem))
    return _numbers(form, _envelopes(form))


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


def _newton(form: PiecewiseForm, functions: Envelopes, clock: Clock) -> SemismoothNewton:
    size = len(form.linear)
    blocks = [term.matrix for term in form.terms] + [groups.matrix for groups in form.groups]
    matrix = compact(stack_rows(blocks or [np.empty((0, size))]))
    first = sum(term.matrix.shape[0] for term in form.terms)
    groups = group_envelopes(functions, first, form.groups)
    return SemismoothNewton(matrix, groups, form.movable, Deadline(clock))


def _envelopes(form: PiecewiseForm) -> Envelopes:
    terms = [(term.pieces, term.matrix.shape[0]) for term in form.terms]
    terms += [(ZERO, groups.matrix.shape[0]) for groups in form.groups]
    return Envelopes([*terms, (form.separable, len(form.linear))])


def _numbers(form: PiecewiseForm, functions: Envelopes) -> Vector:
    """All that depends on ``lam``, in the order of ``MultiplierModels``."""
    weights = [groups.weights for groups in form.groups]
    return np.concatenate([functions.table.ravel(), *weights, form.linear])
