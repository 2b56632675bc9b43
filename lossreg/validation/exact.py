"""Cross-validation of least squares along exact paths, which give the error at every ``lam``."""

from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.arrays import Vector
from lossreg.data.sample import Sample
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.curves import ClosedForm, PiecewiseLinear
from lossreg.results.path import Path
from lossreg.results.scores import Score
from lossreg.solvers.ridge import proven_end
from lossreg.solvers.settings import Extent
from lossreg.validation.between import Errors, Parabolas, around_choices, over_folds, with_choices
from lossreg.validation.depth import (
    MARGIN,
    deepest_end,
    halfway,
    only_overfits_below,
    scan_of,
    short_of_zero,
)
from lossreg.validation.fold_counts import EachRow
from lossreg.validation.folds import Folds
from lossreg.validation.grids import FullPath, gains_by_close_fit, gains_by_takeover, on_grid
from lossreg.validation.ridge import FoldErrors, LeaveOneOut
from lossreg.validation.validator import Validator


def left_one_out(validator: Validator, path: Path, folds: Folds) -> CrossValidation | None:
    """Ridge needs no further fits, unless each fold standardizes and so has its own penalty."""
    problem, spectrum, recipe = path._problem, path._curve.spectrum, validator.recipe
    if not (isinstance(folds.splits, EachRow) and validator.is_continuous):
        return None
    if spectrum is None or recipe.preparation.standardize:
        return None
    estimate = LeaveOneOut(problem, spectrum)
    if not estimate.is_defined:
        return None
    scan = scan_of(path)
    end = proven_end(problem, spectrum, recipe.tracer.tol, scan)
    if end is None:
        return None
    proven = scan[(scan >= end) & estimate.is_accurate(scan)]
    is_cut = len(proven) < len(scan)
    if is_cut and not (path.exact and np.any(proven < path.lambdas[-1])):
        return None
    lambdas = around_choices(path, estimate, proven) if path.exact else scan
    result = CrossValidation.of(lambdas, estimate(lambdas), path, validator.score.name)
    return None if is_cut and _least_at(result) < MARGIN * proven[-1] else result


def on_exact_paths(validator: Validator, full: FullPath, folds: Folds) -> CrossValidation:
    """The folds' paths go further down for as long as the choice needs that."""
    path = full.path
    scan = scan_of(path)
    down_to = partial(_down_to, validator, path, folds, scan)
    if (end := halfway(path)) is not None:
        result, cut = down_to(end)
        is_enough = result and cut < end and only_overfits_below(result)
        if result and is_enough and not gains_by_takeover(validator, result, folds):
            return result
    end = short_of_zero(path, scan)
    result, cut = down_to(end)
    if result and _least_at(result) == end > max(cut, deepest_end(path)):
        result, cut = down_to(deepest_end(path))
    if result and not cut and gains_by_takeover(validator, result, folds):
        result, cut = down_to(0.0)
    is_passed = result and _least_at(result) >= MARGIN * cut
    if result and is_passed and not gains_by_close_fit(validator, result, folds):
        return result
    # A grid goes on where rounding has ended an exact path, but it may stop at a lesser dip.
    of_grid = on_grid(validator, full, folds)
    return result if result and result.mean.min() < of_grid.mean.min() else of_grid


def _down_to(
    validator: Validator, path: Path, folds: Folds, scan: Vector, end: float
) -> tuple[CrossValidation | None, float]:
    """Cross-validate at every ``lam`` down to ``end``. None if a fold's path is not exact.

    The greatest ``lam`` at which rounding has ended a path follows, or else 0.
    """
    scan = scan[scan >= end]
    extent = replace(validator.fold_extent(path), lam_min=end, exact_paths=0)
    assess = partial(_fold_errors, validator, extent, scan)
    every = folds.map(assess, validator.recipe.extent.progress).values()
    found = [each for each in every if each]
    if len(found) < len(every):
        return None, 0.0
    estimate = partial(over_folds, found)
    cuts = [x.edges.end for x in found if isinstance(x, Parabolas) and x.is_cut_by_rounding]
    cuts += [x.end for x in found if isinstance(x, FoldErrors) and x.end > scan[-1]]
    if path._limit == "rounding":
        cuts.append(path._curve.end)
    cut = max(cuts, default=0.0)
    if isinstance(path._curve, ClosedForm):
        lambdas = around_choices(path, estimate, scan[scan >= cut])
    else:
        lambdas = with_choices(path, found)
    return CrossValidation.of(lambdas, estimate(lambdas), path, validator.score.name), cut


def _fold_errors(
    validator: Validator, extent: Extent, scan: Vector, train: Sample, test: Sample
) -> Errors | None:
    """A fold's error for every ``lam``, or None if its path is not exact after all."""
    tracer = validator.recipe.tracer
    path = tracer.path(validator.fold_problem(train), extent)
    if isinstance(path._curve, PiecewiseLinear):
        errors = Parabolas.of(path._problem, path._curve, test)
        return replace(errors, is_cut_by_rounding=path._limit == "rounding")
    if not path.exact:
        return None
    problem, spectrum = path._problem, path._curve.spectrum
    if spectrum is not None:
        proven = proven_end(problem, spectrum, tracer.tol, scan)
        if proven is not None:
            return FoldErrors.of(problem, spectrum, test, proven)
    return partial(_along_formula, validator.score, path, test)


def _along_formula(score: Score, path: Path, test: Sample, lambdas: Vector) -> Vector:
    return score(path._problem, path._curve.at(lambdas), test)


def _least_at(result: CrossValidation) -> float:
    return float(result.lambdas[np.argmin(result.mean)])
