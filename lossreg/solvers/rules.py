"""The order in which ``"auto"`` tries the native solvers. docs/solvers.md has the evidence."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.composite import Composite
from lossreg.model.mapped import Mapped, is_smooth
from lossreg.model.problem import Problem
from lossreg.semidefinite import is_thin
from lossreg.solvers.descent.blocks import groups_overlap
from lossreg.solvers.descent.krylov import Krylov
from lossreg.solvers.descent.solver import Descent
from lossreg.solvers.homotopy.scope import Kind, as_path, kind_of
from lossreg.solvers.homotopy.solver import Homotopy
from lossreg.solvers.interior.solver import InteriorPoint
from lossreg.solvers.lagrangian.column_screening import is_screened
from lossreg.solvers.lagrangian.dual_ascent import DualAscent
from lossreg.solvers.lagrangian.levels import max_norms
from lossreg.solvers.lagrangian.limited import gains_by_search
from lossreg.solvers.lagrangian.piecewise_models import may_have_band
from lossreg.solvers.lagrangian.row_screening import RowScreening
from lossreg.solvers.lagrangian.solver import Lagrangian, has_compiled_loop
from lossreg.solvers.lagrangian.term_kinds import has_groups, is_piecewise, max_norm_entries
from lossreg.solvers.multiplier_search import unlimited
from lossreg.solvers.proximal.solver import Proximal, has_sorted_norm
from lossreg.solvers.settings import Extent
from lossreg.solvers.simplex.solver import Simplex

# With a loss of several pieces, a fit is traced up to this many rows, or this many for each column.
_FEW_ROWS = 1000
_ROWS_PER_COLUMN = 2
_FEW_UNPENALIZED = 200  # Each takes an event before the path begins.
_SMALL_RIDGE = 300  # Up to so many rows or columns, the homotopy beats descent,
_SMALL_LASSO = 1000  # and up to so many with an L1 term.
_SMALL_NEWTON = 1000  # Up to so many rows or columns, Newton's equations beat dual ascent.
# Beyond so many rows of D or Linear, the interior-point method is quickest. A grid needs more,
# since the method of multipliers starts each point from the last.
_FEW_MAPPED_ROWS = 100
_FEW_MAPPED_ROWS_ON_GRID = 500
_FEW_GROUPED = 300  # The same for the columns of a wide X with groups.
_NEIGHBOURING = 2.5  # The greatest ratio of two values of lam whose solutions are alike.
_FEW_KNOTS = 100  # A single fit is traced past so many bounds or entries of a max norm.
_FEW_TIES = 500  # Up to so many entries of a max norm, the homotopy beats a grid.
_NOT_WIDE, _NEARLY_SQUARE, _TALL, _VERY_TALL = 0.5, 1.5, 3, 20  # In rows for each column.
_OFTEN_CURVED = 0.4  # A share of the rows.
_SHARP = 1e6  # A curvature, over the range of the slope, for fitted values of order 1.
_MANY_KNOTS = 10_000
_LARGE_SPARSE = 2000  # A larger dense factor takes far longer than a grid on the sparse columns.
_AFFORDABLE = 1.5e8  # The most operations that cv spends on knots: about 0.1 s.
_SMALL = 5000  # With fewer entries, all the knots take no longer than a grid.
_BACKEND_ENTRIES = 2_000_000
# The name "lagrangian" includes the solvers of its special cases, which go first.
_OF_MULTIPLIERS = DualAscent.name, RowScreening.name, Lagrangian.name
_FOR_GRIDS = Krylov.name, Simplex.name  # They gain by sharing their steps among its points.
_SPECIAL_CASES = *_FOR_GRIDS, Proximal.name, InteriorPoint.name, *_OF_MULTIPLIERS[:-1]


@dataclass(frozen=True)
class Able:
    """Those of the named solvers that pass a test. Each is tested only once that matters."""

    names: tuple[str, ...]
    passes: Callable[[str], bool]

    def __contains__(self, name: str) -> bool:
        return name in self.names and self.passes(name)

    def __iter__(self) -> Iterator[str]:
        return filter(self.passes, self.names)

    def without(self, *names: str) -> "Able":
        return Able(tuple(name for name in self.names if name not in names), self.passes)


def for_fit(problem: Problem, able: Able, lam: float) -> Iterable[str]:
    """The fastest of the ``able`` solvers first, and then those that are worth a second try."""
    able = _worth_trying(problem, able).without(*_FOR_GRIDS)
    if Homotopy.name not in able:
        return able
    others = able.without(Homotopy.name)
    traced = as_path(problem, lam)[0]
    has_rival = (
        InteriorPoint.name in able
        or (Proximal.name in able and _has_many_constraints(problem))
        or ((Descent.name in able or Proximal.name in able) and _dense_knots(traced) > _FEW_KNOTS)
    )
    if has_rival or not _has_few_events(traced):
        return others
    loses_to_descent = Descent.name in able and not _beats_descent(traced)
    if loses_to_descent or (kind_of(traced) is Kind.STACKED and problem.size > _SMALL_RIDGE):
        return chain(others, [Homotopy.name]) if suits_backend(problem) else others
    return able


def substitutes_for_fit(problem: Problem, lam: float) -> bool:
    """Whether a single fit gains by a change of variables that leaves a plain penalty.

    Descent then takes groups, or a loss that couples its rows. But on wide data, the repeated sums
    of a trend are too nearly dependent for it, and a max norm goes to the interior point anyway.
    """
    terms = problem.penalty(lam).composites
    if not (terms and (problem.loss.is_coupled or has_groups(problem))):
        return False
    gains_nothing = _has_trend(terms) or max_norm_entries(problem) > _FEW_MAPPED_ROWS
    return not (gains_nothing and _is_wide_and_coupled(problem) and is_piecewise(problem))


def for_path(problem: Problem, able: Able, extent: Extent) -> Iterable[str]:
    """An exact path is worth more than a grid, unless it takes far longer."""
    able = _worth_trying(problem, able, is_grid=_has_neighbours(extent))
    if extent.lambdas is not None and np.count_nonzero(extent.lambdas) < 2:
        able = able.without(*_FOR_GRIDS)
    others = able.without(Homotopy.name)
    if Homotopy.name not in able or not any(others):
        return able
    is_smoothing = all(is_smooth(term.function) for term in problem.all_penalties.composites)
    has_quick_grid = Proximal.name in able or (is_smoothing and _has_working_set(problem))
    if extent.will_grid_do and has_quick_grid and _has_many_constraints(problem):
        return others
    rivals = [Descent.name, Simplex.name, RowScreening.name]
    if problem.loss.least_squares is None and problem.n > problem.size:  # Most rows add a knot.
        rivals.append(Proximal.name)
    suits_models = _has_smooth_joins(problem) and problem.n > _VERY_TALL * problem.size
    suits_rows = problem.n > _FEW_ROWS and (suits_models or kind_of(problem) is Kind.KINKED_RIDGE)
    if suits_rows or _is_lasso_with_few_rows(problem):
        rivals.append(Lagrangian.name)
    has_rival = any(name in able for name in rivals)
    return others if _is_slow_to_trace(problem, extent, has_rival) else able


def for_name(
    problem: Problem, able: Able, name: str, lam: float | None, has_options: bool
) -> Iterable[str]:
    """A named solver, and what finishes its work unless the user has limited its steps."""
    if name == Homotopy.name and lam is None:
        # An exact path that cannot start becomes a grid.
        return _worth_trying(problem, able, is_grid=True)
    if name == Krylov.name:
        return [name, Descent.name, Lagrangian.name]
    if name == Descent.name and not has_options:
        return [name, Lagrangian.name]
    if name == Lagrangian.name:
        included = list(_OF_MULTIPLIERS)
        if has_sorted_norm(problem):
            included.append(Proximal.name)
        return [each for each in _worth_trying(problem, able) if each in included]
    if name in _OF_MULTIPLIERS or name in (Proximal.name, InteriorPoint.name, Simplex.name):
        return [name, Lagrangian.name]
    return [name]


def to_recommend(able: Iterable[str]) -> list[str]:
    """The general solvers. Those for special cases are tried without being named."""
    return [name for name in able if name not in _SPECIAL_CASES]


def suits_backend(problem: Problem) -> bool:
    """Whether CVXPY is worth trying after a native solver fell short."""
    is_plain = not (problem.is_combinatorial or problem.loss.is_lazy)
    return is_plain and problem.design.stored <= _BACKEND_ENTRIES


def _worth_trying(problem: Problem, able: Able, is_grid: bool = False) -> Able:
    def is_worth_trying(name: str) -> bool:
        match name:
            case DualAscent.name:
                return min(problem.n, problem.size) > _SMALL_NEWTON
            case Descent.name:  # With such groups, it leaves every point for another to finish.
                return not ((is_grid and groups_overlap(problem)) or _is_too_sharp(problem))
            case Proximal.name:  # Descent's Newton steps do all that proximal ones would.
                if _is_wide_and_coupled(problem) and _suits_interior_point(problem, is_grid):
                    return Descent.name not in able and InteriorPoint.name not in able
                is_outdone = is_grid and _is_lasso_with_few_rows(problem)
                return Descent.name not in able and not is_outdone
            case RowScreening.name:  # For other penalties, only Proximal has a compiled loop.
                return not is_grid or is_piecewise(problem) or Proximal.name not in able
            case InteriorPoint.name:
                return _suits_interior_point(problem, is_grid)
            case Simplex.name:
                return _suits_simplex(problem)
        return True

    return Able(able.names, cache(lambda name: is_worth_trying(name) and name in able))


def _is_too_sharp(problem: Problem) -> bool:
    """Whether a piece of the loss is so curved that rounding spoils descent's gradient.

    So it is for Huber's default ``delta`` on a y in the billions.
    """
    loss = problem.loss
    if loss.pieces is None or not loss.pieces.breaks:
        return False
    low, high = loss.dual_bounds
    return any(np.any(each > _SHARP * (high - low)) for each in loss.pieces.curvatures)


def _has_neighbours(extent: Extent) -> bool:
    """Whether some solution of the grid is a good start for the next. If not, each is a fit."""
    lambdas = extent.lambdas
    return lambdas is None or bool(np.any(_NEIGHBOURING * lambdas[1:] > lambdas[:-1]))


def _is_wide_and_coupled(problem: Problem) -> bool:
    """Whether proximal steps would need a Hessian of more columns than there are rows."""
    return problem.loss.is_coupled and problem.size > problem.n


def _suits_simplex(problem: Problem) -> bool:
    """Its pivots grow dear with the columns, most of all where L2 alone leaves them all free."""
    if has_sorted_norm(problem):  # Each tie that forms or breaks takes a pivot too.
        return problem.n > problem.size
    varying = problem.varying
    has_kinks = varying.separable.l1.any() or varying.norms or varying.composites
    return problem.n > problem.size * (_NOT_WIDE if has_kinks else _TALL)


def _suits_interior_point(problem: Problem, is_grid: bool) -> bool:
    """It gains on many linear constraints, entries of max norms, or rows with several entries.

    So it does on the groups of a wide X, unless several outputs make each too large for a band.
    Where the method of multipliers has a band too, that is quicker for groups and for rows without
    a kink. Such rows also cost a grid little on a working set of dense columns.
    """
    penalty = problem.all_penalties
    terms = penalty.composites
    if may_have_band(problem) or (is_grid and _has_working_set(problem)):
        terms = tuple(term for term in terms if not is_smooth(term.function))
    if is_grid:
        has_many = _mapped_rows(problem, terms) > _FEW_MAPPED_ROWS_ON_GRID
        return has_many and not (problem.loss.is_coupled or _suits_compiled_grid(problem))
    is_wide = problem.size > max(problem.n, _FEW_GROUPED)
    if is_wide and has_groups(problem) and not (problem.outputs or may_have_band(problem)):
        return True
    tied = sum(len(norm.weights) for norm in max_norms(terms, penalty))
    return max(_mapped_rows(problem, terms), tied) > _FEW_MAPPED_ROWS


def _suits_compiled_grid(problem: Problem) -> bool:
    """Whether the method of multipliers beats the interior point on a grid, for any number of rows.

    It does not where that has sparse equations, or a band for a trend, which may be very heavy.
    """
    if is_thin(problem.design.matrix):
        return False
    if may_have_band(problem) and _has_trend(problem.penalty(1.0).composites):
        return False
    return has_compiled_loop(unlimited(problem, 1.0) if gains_by_search(problem) else problem)


def _has_trend(terms: tuple[Composite[Mapped], ...]) -> bool:
    """Whether some row with a kink has over two entries."""
    kinked = (term.matrix for term in terms if not is_smooth(term.function))
    return any(matrix.count_nonzero(axis=1).max() > 2 for matrix in kinked)


def _has_working_set(problem: Problem) -> bool:
    """Whether the points of a grid can share a few dense columns."""
    return is_screened(problem) and not problem.design.is_sparse


def _is_lasso_with_few_rows(problem: Problem) -> bool:
    """Whether a working set of columns needs only a few rows of ``Linear`` beside its Hessian."""
    is_plain = problem.all_penalties.is_separable and not problem.region.budgets
    has_few = 0 < len(problem.region.rows) <= _FEW_MAPPED_ROWS
    return has_few and is_plain and problem.loss.is_differentiable and _has_working_set(problem)


def _mapped_rows(problem: Problem, terms: tuple[Composite[Mapped], ...]) -> int:
    """The linear constraints, and the rows of these terms that have several entries."""
    counts = (np.count_nonzero(term.matrix.count_nonzero(axis=1) > 1) for term in terms)
    return len(problem.region.rows) + int(sum(counts))


def _has_many_constraints(problem: Problem) -> bool:
    """Each such row adds to an exact path's equations and knots. A max norm's entry adds knots."""
    if max_norm_entries(problem) > _FEW_TIES:
        return True
    terms = problem.fixed.composites + problem.varying.composites
    return _mapped_rows(problem, terms) > _FEW_MAPPED_ROWS


def _dense_knots(problem: Problem) -> int:
    """The coefficients that can each add a knot to a path on which most are not zero."""
    if kind_of(problem) not in (Kind.RIDGE, Kind.KINKED_RIDGE):
        return max_norm_entries(problem)
    region = problem.region
    return int(np.count_nonzero(np.isfinite(region.lower) | np.isfinite(region.upper)))


def _is_slow_to_trace(problem: Problem, extent: Extent, has_rival: bool) -> bool:
    """A rival is a solver whose grid is far quicker than a trace of many knots."""
    n, p = problem.design.shape
    is_sparse = problem.design.is_sparse
    columns = min(n, p, 2 * extent.max_size)
    knots = columns if problem.loss.least_squares is not None else columns + n
    if knots * knots * columns <= _AFFORDABLE and _stalls_newton_steps(problem, extent.start):
        return False
    is_slow = knots >= _MANY_KNOTS or (is_sparse and columns > _LARGE_SPARSE and not extent.limit)
    is_dear_for_cv = knots * knots * columns * (extent.exact_paths or 0) > _AFFORDABLE
    grid_will_do = is_dear_for_cv or (extent.lambdas is not None and n * p > _SMALL)
    # Near an exact fit, most knots of least squares lie far below any lam that cv would choose.
    can_fit_exactly = problem.loss.least_squares is not None and n < _NEARLY_SQUARE * p
    ends_far_below = is_dear_for_cv and can_fit_exactly
    is_grid_quicker = ends_far_below or not _beats_descent(problem) or _suits_grid(problem)
    if has_rival and grid_will_do and extent.max_size == np.inf and is_grid_quicker:
        is_slow = True
    if has_rival and extent.start is not None:
        return True  # A grid goes on from its start, where a trace would begin again at the top.
    has_bounds = problem.region.is_box and not problem.region.is_everywhere
    if has_rival and has_bounds and extent.will_grid_do and kind_of(problem) is Kind.RIDGE:
        return True  # Under bounds, ridge has no formula, and each point is traced.
    if (is_slow or min(n, p) > _LARGE_SPARSE) and kind_of(problem) is Kind.RIDGE:
        return min(n, p) > (_LARGE_SPARSE if is_sparse else _MANY_KNOTS)
    return is_slow


def _suits_grid(problem: Problem) -> bool:
    """Whether the loss has kinks, which pivots pass in bulk, or many rows start on a curved piece.

    On wide data a pivot is dear, and descent's models are singular.
    """
    loss = problem.loss
    if problem.n <= _NOT_WIDE * problem.size or loss.least_squares is not None:
        return False
    if not loss.is_differentiable:
        return problem.size < _NEARLY_SQUARE * problem.n
    if not problem.region.is_box:
        return False
    return _curved_rows(problem) > _OFTEN_CURVED * problem.n


def _stalls_newton_steps(problem: Problem, start: Vector | None) -> bool:
    """Whether a smooth loss may have too few curved rows for a regular Hessian, as Huber may.

    Descent's steps stall on correlated columns if few rows are curved from the start. Proximal
    steps stall on any singular Hessian, which is likely wherever there are few rows.
    """
    if not (_has_smooth_joins(problem) and problem.region.is_box):
        return False
    if not problem.all_penalties.is_separable:
        return problem.n <= _FEW_ROWS
    has_few = _curved_rows(problem, start) < problem.size < problem.n
    return has_few and bool(problem.selectable().any())


def _has_smooth_joins(problem: Problem) -> bool:
    """Whether a loss that the homotopy takes has several pieces, and no kink between them."""
    return problem.loss.is_differentiable and problem.loss.least_squares is None


def _curved_rows(problem: Problem, start: Vector | None = None) -> int:
    """How many are on a curved piece of the loss at the start, which is zero by default."""
    f = np.zeros(problem.n) if start is None else problem.fitted(start)
    return int(np.count_nonzero(problem.loss.derivatives(f)[1]))


def _has_few_events(problem: Problem) -> bool:
    n, p = problem.design.shape
    if problem.loss.least_squares is None and n > max(_FEW_ROWS, _ROWS_PER_COLUMN * p):
        return False  # Most rows have an event, and each event visits every row.
    if min(n, p) > _LARGE_SPARSE and not problem.loss.is_differentiable:
        return False
    unpenalized = ~problem.varying.involved & (problem.region.lower < problem.region.upper)
    return kind_of(problem) is Kind.RIDGE or int(np.sum(unpenalized)) <= max(_FEW_UNPENALIZED, n)


def _beats_descent(problem: Problem) -> bool:
    limit = _SMALL_RIDGE if kind_of(problem) is Kind.RIDGE else _SMALL_LASSO
    n, p = problem.design.shape
    return min(n, p) <= limit and (problem.loss.least_squares is not None or n < p)
