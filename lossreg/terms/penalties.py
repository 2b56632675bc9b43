"""Penalties on the coefficients."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, final

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.cvx import Expression
from lossreg.data.columns import Columns
from lossreg.data.numbers import as_column, as_vector, is_number, non_negative
from lossreg.model.arguments import LimitArgument
from lossreg.model.cardinality import CardinalityProblem
from lossreg.model.dantzig import DantzigProblem
from lossreg.model.norms import GroupNorm, MaxNorm
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.model.restriction import pinned
from lossreg.model.separable import Separable
from lossreg.model.sorted_norm import SortedNorm
from lossreg.terms.algebra import Limit
from lossreg.terms.frozen import ByName, entries_of, freeze_numbers, named_entries, plain
from lossreg.terms.multiplier import Multiplier
from lossreg.terms.penalty import Penalty

_MOST_NAMED = 12


@dataclass(frozen=True, eq=False, repr=False)
class WeightedPenalty(Penalty):
    """A penalty whose ``weights`` multiply each column's term.

    They are a sequence, or a mapping from name to weight (others 1). Weight 0 leaves a column
    unpenalized, and ``inf`` leaves it out.
    """

    weights: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        weights = freeze_numbers(self.weights, "weights")
        for name, weight in entries_of(weights):
            if weight < 0:
                owner = "" if name is None else f" of {name!r}"
                non_negative(weight, f"The penalty weight{owner}")
        self._set(weights=weights)

    def expr(self, coef: Expression) -> Expression:
        self._require_finite("a CVXPY expression")
        return self._built_expr(coef)

    @abstractmethod
    def _regularizer(self, columns: Columns) -> Regularizer: ...

    def _named_columns(self) -> Sequence[Hashable]:
        return _columns_in(self.weights)

    def _acts_by_row(self, rows: int) -> bool:
        """A sequence of any other length has one entry for each entry of the matrix."""
        given = getattr(self, "groups", self.weights)
        return not isinstance(given, tuple) or len(given) == rows

    def _leaving_out(self, problem: Problem) -> Problem:
        if not self._has_infinite_weight:
            return problem
        return pinned(problem, np.isfinite(self._given_weights(problem.data.columns)))

    def _require_finite(self, use: str) -> None:
        if self._has_infinite_weight:
            raise ValueError(
                f"{self!r} has an infinite weight, which {use} cannot take. Drop that column."
            )

    @property
    def _has_infinite_weight(self) -> bool:
        return math.inf in dict(entries_of(self.weights)).values()

    def _given_weights(self, columns: Columns) -> Vector:
        return columns.numbers(self.weights, 1.0, f"{type(self).__name__}'s weights")

    def _column_weights(self, columns: Columns) -> Vector:
        return self._finite(self._given_weights(columns))

    def _finite(self, weights: Vector) -> Vector:
        """A column that is left out is held at zero, where any finite weight will do."""
        return np.where(weights < np.inf, weights, 1.0) if self._has_infinite_weight else weights


@final
@dataclass(frozen=True, eq=False, repr=False)
class L0(WeightedPenalty):
    """The number of nonzero coefficients. ``L0() <= k`` asks for the best ``k`` columns.

    >>> from lossreg import Squared
    >>> (Squared() + L0()).fit([[1, 0], [0, 1]], [3, 0.5], fit_intercept=False).coef
    array([3., 0.])
    """

    _is_count = True

    def expr(self, coef: Expression) -> Expression:
        raise ValueError("L0() is not convex, so it is no CVXPY expression. Use compile().")

    def _regularizer(self, columns: Columns) -> Regularizer:
        return Regularizer.zero(len(columns))

    def _added(self, problem: Problem, multiplier: Multiplier) -> Problem:
        cost = multiplier.number * self._column_weights(problem.data.columns)
        return CardinalityProblem.of(problem).with_cost(cost, multiplier.has_lam)

    def _limited(self, problem: Problem, limit: Limit) -> Problem:
        cap_weight = np.zeros(problem.width)
        for multiplier, count in limit.penalties:
            assert isinstance(count, L0)
            cap_weight += multiplier.number * count._column_weights(problem.data.columns)
        problem = problem.within(problem.region.with_argument(LimitArgument(None)))
        return CardinalityProblem.of(problem).with_cap(cap_weight, limit.limit)


@final
@dataclass(frozen=True, eq=False, repr=False)
class L1(WeightedPenalty):
    """The lasso penalty: the sum of ``|coef|``.

    >>> from lossreg import Squared
    >>> (Squared() + 2 * L1()).fit([[1, 0], [0, 1]], [3, 0.5], fit_intercept=False).coef
    array([2., 0.])
    """

    def _regularizer(self, columns: Columns) -> Regularizer:
        return Regularizer(Separable(self._column_weights(columns), np.zeros(len(columns))))


@final
@dataclass(frozen=True, eq=False, repr=False)
class L2(WeightedPenalty):
    """The ridge penalty: the sum of ``coef**2``, which is the square of the norm.

    >>> from lossreg import Squared
    >>> (Squared() + L2()).fit([[1, 0], [0, 1]], [3, 0.5], fit_intercept=False).coef
    array([1.5 , 0.25])
    """

    def _regularizer(self, columns: Columns) -> Regularizer:
        return Regularizer(Separable(np.zeros(len(columns)), self._column_weights(columns)))


@final
@dataclass(frozen=True, eq=False, repr=False)
class ElasticNet(WeightedPenalty):
    """The sum of ``l1 * |coef| + l2 * coef**2``.

    >>> from lossreg import Squared
    >>> (Squared() + ElasticNet(2, 1)).fit([[1, 0], [0, 1]], [3, 0.5], fit_intercept=False).coef
    array([1., 0.])
    """

    l1: float = 1.0
    l2: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(l1=non_negative(self.l1, "l1"), l2=non_negative(self.l2, "l2"))

    def _regularizer(self, columns: Columns) -> Regularizer:
        weights = self._column_weights(columns)
        return Regularizer(Separable(self.l1 * weights, self.l2 * weights))


@final
@dataclass(frozen=True, eq=False, repr=False)
class Linf(WeightedPenalty):
    """The greatest ``|coef|``. It pulls the largest coefficients to a common size.

    >>> from lossreg import Squared
    >>> (Squared() + 6 * Linf()).fit([[1, 0], [0, 1]], [3, 2], fit_intercept=False).coef
    array([1., 1.])
    """

    def _regularizer(self, columns: Columns) -> Regularizer:
        norm = MaxNorm(self._column_weights(columns))
        return replace(Regularizer.zero(len(columns)), norms=(norm,))


@final
@dataclass(frozen=True, eq=False, repr=False)
class GroupLasso(WeightedPenalty):
    """The sum over groups of ``sqrt(size)`` times the Euclidean norm of their coefficients.

    ``groups`` gives one label per column, in order or by name. ``weights`` multiply each group's
    term: a mapping by label, or a sequence in the order of the sorted labels. Without ``groups``,
    each column of X is a group under its own name, with all its indicators and all its outputs.

    >>> from lossreg import Squared
    >>> X, y = [[1, 0, 0], [0, 1, 0], [0, 0, 1]], [3, 3, 0.5]
    >>> (Squared() + 2 * GroupLasso(["a", "a", "b"])).fit(X, y, fit_intercept=False).coef
    array([2., 2., 0.])
    """

    groups: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.groups is None:
            return
        entries = named_entries(self.groups)
        given = self.groups if entries is None else list(entries.values())
        labels = tuple(map(plain, as_column(given, "groups").tolist()))
        for label in labels:
            if (
                label is None
                or not isinstance(label, Hashable)
                or (is_number(label) and label != label)
            ):
                raise ValueError(f"groups needs one label per column, and {label!r} is not one.")
        self._set(
            groups=labels if entries is None else ByName(dict(zip(entries, labels, strict=True)))
        )

    def _regularizer(self, columns: Columns) -> Regularizer:
        labels, group = self._groups(columns)
        sizes = np.bincount(group, minlength=len(labels))
        weights = self._finite(self._group_weights(labels)) * np.sqrt(sizes)
        return replace(Regularizer.zero(len(columns)), norms=(GroupNorm(weights[group], group),))

    def _given_weights(self, columns: Columns) -> Vector:
        labels, group = self._groups(columns)
        return self._group_weights(labels)[group]

    def _groups(self, columns: Columns) -> tuple[list[Any], Indices]:
        """The labels, and the number of each column's."""
        if self.groups is None:
            return list(columns.sources), columns.locate(dict.fromkeys(columns.sources), "groups")
        entry = columns.locate(self.groups, "groups")
        if np.any(entry < 0):
            raise ValueError(f"{columns.describe(int(entry.argmin()))} has no label in groups.")
        given = list(self.groups.values() if isinstance(self.groups, Mapping) else self.groups)
        labels = [given[k] for k in entry.tolist()]
        number = {label: g for g, label in enumerate(dict.fromkeys(labels))}
        return list(number), np.array([number[label] for label in labels], dtype=np.intp)

    def _named_columns(self) -> Sequence[Hashable]:
        return _columns_in(self.groups)

    def _group_weights(self, labels: list[Any]) -> Vector:
        weights = self.weights
        if weights is None or isinstance(weights, float):
            return np.full(len(labels), 1.0 if weights is None else weights)
        if not isinstance(weights, Mapping):
            if len(weights) != len(labels):
                raise ValueError(
                    f"GroupLasso's weights has length {len(weights)}, but there are "
                    f"{len(labels)} groups."
                )
            in_order = sorted(labels, key=lambda label: (isinstance(label, str), label))
            weights = dict(zip(labels if self.groups is None else in_order, weights, strict=True))
        unknown = weights.keys() - set(labels)
        if unknown:
            raise ValueError(
                f"Unknown group {unknown.pop()!r} in GroupLasso's weights: {labels[:_MOST_NAMED]}."
            )
        return np.array([weights.get(label, 1.0) for label in labels])


@final
@dataclass(frozen=True, eq=False, repr=False)
class SortedL1(Penalty):
    """SLOPE: the sum of ``sequence[j]`` times the j-th largest ``|coef|``.

    The sequence must not rise. By default it is that of Benjamini and Hochberg for the false
    discovery rate ``q``: the normal quantiles at ``1 - q * j / (2 * p)``.

    >>> from lossreg import Squared
    >>> (Squared() + SortedL1([3, 1])).fit([[1, 0], [0, 1]], [3, -2.5], fit_intercept=False).coef
    array([ 1.75, -1.75])
    """

    sequence: Any = None
    q: float = field(default=0.1, kw_only=True)

    def __post_init__(self) -> None:
        if not (is_number(self.q) and 0 < self.q < 1):
            raise ValueError(f"SortedL1's q must be strictly between 0 and 1, not {self.q!r}.")
        self._set(q=float(self.q))
        if self.sequence is None:
            return
        sequence = as_vector(self.sequence, "SortedL1's sequence")
        rises = np.flatnonzero(np.diff(sequence) > 0)
        if len(rises):
            j = rises[0]
            raise ValueError(
                f"SortedL1's sequence must be non-increasing, but it rises from {sequence[j]:g} to "
                f"{sequence[j + 1]:g} at position {j + 1}. The penalty would not be convex."
            )
        non_negative(sequence.min(initial=0.0), "Each entry of SortedL1's sequence")
        self._set(sequence=tuple(sequence.tolist()))

    def expr(self, coef: Expression) -> Expression:
        return self._built_expr(coef)

    def _regularizer(self, columns: Columns) -> Regularizer:
        from scipy.special import ndtri  # Slow to import.

        p = len(columns)
        nothing = Regularizer.zero(p)
        default = -ndtri(self.q * np.arange(1, p + 1) / (2 * p))
        sequence = default if self.sequence is None else np.array(self.sequence)
        if len(sequence) != p:
            raise ValueError(
                f"SortedL1's sequence has length {len(sequence)}, but there are {p} coefficients."
            )
        first = sequence[0]
        if first == 0:
            return nothing
        return replace(nothing, norms=(SortedNorm(np.full(p, first), sequence / first),))

    def _named_columns(self) -> Sequence[Hashable]:
        return _columns_in(self.sequence)


@final
@dataclass(frozen=True, eq=False, repr=False)
class Dantzig(WeightedPenalty):
    """The Dantzig selector: the least sum of ``|coef|`` for which the loss's gradient is small.

    The multiplier of this term is the bound on the gradient, on the scale that it has for ``L1``.
    A column's weight multiplies both its ``|coef|`` and its bound.

    >>> from lossreg import Squared
    >>> (Squared() + 2 * Dantzig()).fit([[1, 0], [0, 1]], [3, 0.5], fit_intercept=False).objective
    2.0
    """

    _stands_alone = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_finite("the bound on the gradient")

    def expr(self, coef: Expression) -> Expression:
        raise ValueError("Dantzig() is not a function of the coefficients alone. Use compile().")

    def _regularizer(self, columns: Columns) -> Regularizer:
        return Regularizer(Separable(self._column_weights(columns), np.zeros(len(columns))))

    def _finish(self, problem: Problem) -> Problem:
        if problem.is_combinatorial:
            raise ValueError(f"{problem.label} cannot be solved: Dantzig() takes no limit on L0().")
        cost = problem.converted(self._regularizer(problem.data.columns))
        return DantzigProblem.of(problem, cost.separable)


def _columns_in(values: Any) -> Sequence[Hashable]:
    """At least two columns, with those that the values per column are for."""
    if isinstance(values, Mapping):
        if len(values) == 1:
            return [*values, "another column"]
        return list(values) or range(2)
    return range(len(values) if isinstance(values, tuple) else 2)
