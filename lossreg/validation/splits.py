"""The ``cv`` argument as pairs of training and held-out rows."""

from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Mask, Vector
from lossreg.data.labels import sorted_labels
from lossreg.data.numbers import as_column, as_series
from lossreg.data.sample import require_rows
from lossreg.errors import warn

Split = tuple[Indices, Indices]

FOLDS = 10


class Splitting(NamedTuple):
    """The arguments of a call that make its folds. X and y are the user's, for a splitter."""

    cv: Any
    groups: Any
    n_jobs: int | None
    random_state: Any
    X: Any
    y: Any


@dataclass(frozen=True, eq=False)
class Partition(Sequence[Split]):
    """Folds that each hold out their own rows, and train on those of all the others."""

    fold: Indices  # Of each row. It is -1 for a row that takes no part.
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, k: Any) -> Any:
        return tuple(map(np.flatnonzero, self.masks(k)))

    def masks(self, k: int) -> tuple[Mask, Mask]:
        """The rows that fold k trains on, and those that it holds out."""
        is_held_out = self.fold == range(self.size)[k]
        return (self.fold >= 0) & ~is_held_out, is_held_out


def is_splitter(cv: Any) -> bool:
    return hasattr(cv, "split") and not isinstance(cv, str) and not are_labels(cv)


def reads_data(cv: Any) -> bool:
    """Whether it is a splitter that needs X and y. scikit-learn's own need only the classes."""
    return is_splitter(cv) and not type(cv).__module__.startswith("sklearn.")


def split_by(splitter: Any, X: Any, y: Any, groups: Any, n: int) -> list[Split]:
    if groups is not None:
        groups = as_column(groups, "groups")
        require_rows(n, {"groups": len(groups)})
    splits = list(splitter.split(X, y, groups))
    if not splits:
        raise ValueError(f"cv={splitter!r} gave no folds.")
    return splits


def split_rows(
    labels: Any, weight: Vector, stratified: bool, cv: Any, groups: Any, random_state: Any
) -> Iterable[Split]:
    """A number of folds deals out the rows of positive weight. A splitter sees all the rows."""
    if groups is not None:
        groups = as_column(groups, "groups")
        require_rows(len(labels), {"groups": len(groups)})
    if cv is None or isinstance(cv, Integral):
        return _shuffled_folds(labels, weight, stratified, cv, groups, random_state)
    if is_splitter(cv):
        return cv.split(np.zeros((len(labels), 1)), labels, groups)
    if isinstance(cv, str) or not isinstance(cv, Iterable):
        raise TypeError(
            "cv must be a number of folds, a scikit-learn splitter, one fold label per row or a "
            f"list of (train, test) indices, not {cv!r}."
        )
    if groups is not None:
        raise ValueError("cv already lists the folds, so groups would have no effect.")
    return _by_label(as_column(cv, "cv"), len(labels)) if are_labels(cv) else cv


def halves(strata: Indices, weight: Vector, count: int, random_state: Any) -> list[Split]:
    """Random halves of the rows of positive weight, with half of each stratum in each."""
    rng = _generator(random_state)
    rows = np.flatnonzero(weight)
    splits = []
    for _ in range(count):
        shuffled = rng.permutation(rows)
        in_order = shuffled[np.argsort(strata[shuffled], kind="stable")]
        splits.append((in_order[1::2], in_order[::2]))
    return splits


def _shuffled_folds(
    labels: Any, weight: Vector, stratified: bool, cv: Any, groups: Any, random_state: Any
) -> Partition:
    rows = np.flatnonzero(weight)
    classes, strata = sorted_labels(labels[rows], "y") if stratified else (None, None)
    owners = None if groups is None else sorted_labels(groups[rows], "groups")[1]
    count = _default_count(len(rows), strata, owners) if cv is None else int(cv)
    if classes is not None and strata is not None:
        _require_class_rows(classes.tolist(), np.bincount(strata), count)
    most = len(rows) if owners is None else owners.max() + 1
    if not 2 <= count <= most:
        unit = "rows" if owners is None else "groups"
        raise ValueError(f"cv must be from 2 to the number of {unit} ({most}), not {count}.")
    fold = np.full(len(weight), -1, np.min_scalar_type(-count))
    if owners is not None:
        fold[rows] = _deal_groups(count, strata, owners, random_state)
    elif strata is not None:
        fold[rows] = _deal_strata(count, strata, _generator(random_state))
    else:
        shuffled = rows[_generator(random_state).permutation(len(rows))]
        fold[shuffled] = _fold_numbers(count, 0, len(rows))
    return Partition(fold, count)


def _default_count(n: int, strata: Indices | None, owners: Indices | None) -> int:
    """Ten, or as many as can each hold out a row or group of every class."""
    units = np.arange(n) if owners is None else owners
    classes = [units] if strata is None else [units[strata == k] for k in range(strata.max() + 1)]
    fewest = min(int(np.count_nonzero(np.bincount(each))) for each in classes)
    return max(min(FOLDS, fewest), 2)


def _require_class_rows(classes: list[Any], sizes: Indices, count: int) -> None:
    if sizes.min() < 2:
        raise ValueError(
            f"The class {classes[int(sizes.argmin())]!r} has only one row, so some fold trains "
            "on only one class of y, or without it. Each class needs rows in at least two folds."
        )
    if sizes.max() < count:
        raise ValueError(
            f"cv={count} is more folds than any class has rows. The largest, "
            f"{classes[int(sizes.argmax())]!r}, has {sizes.max()}. Use fewer folds."
        )
    if sizes.min() < count:
        warn(
            f"The least populated class, {classes[int(sizes.argmin())]!r}, has only {sizes.min()} "
            f"rows, so some of the {count} folds hold out none of it."
        )


def _deal_strata(count: int, strata: Indices, rng: np.random.RandomState) -> Indices:
    """The folds of scikit-learn's ``StratifiedKFold``, which is slow to import.

    The strata are dealt round like cards, in the order of their first rows, and each is shuffled.
    """
    members = [np.flatnonzero(strata == k) for k in range(strata.max() + 1)]
    fold = np.empty(len(strata), np.intp)
    dealt = 0
    for rows in sorted(members, key=lambda rows: rows[0]):
        fold[rows] = rng.permutation(_fold_numbers(count, dealt, len(rows)))
        dealt += len(rows)
    return fold


def _fold_numbers(count: int, dealt: int, size: int) -> Indices:
    """In increasing order, the folds that get the next ``size`` rows after those ``dealt``."""
    turn = (np.arange(count) - dealt) % count
    return np.repeat(np.arange(count), size // count + (turn < size % count))


def _deal_groups(count: int, strata: Indices | None, owners: Indices, random_state: Any) -> Indices:
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    kind = GroupKFold if strata is None else StratifiedGroupKFold
    splitter = kind(count, shuffle=True, random_state=random_state)
    fold = np.empty(len(owners), np.intp)
    for k, (_, test) in enumerate(splitter.split(owners, strata, owners)):
        fold[test] = k
    return fold


def _generator(random_state: Any) -> np.random.RandomState:
    if isinstance(random_state, Integral):
        return np.random.RandomState(int(random_state))
    from sklearn.utils import check_random_state

    return check_random_state(random_state)


def are_labels(cv: Any) -> bool:
    """Whether it holds single values, and not pairs."""
    if as_series(cv) is not None:
        return True
    if isinstance(cv, str) or not (isinstance(cv, Sized) and isinstance(cv, Iterable)):
        return False
    first = next(iter(cv), ())
    return isinstance(first, str) or not isinstance(first, Iterable)


def _by_label(labels: Any, n: int) -> Partition:
    require_rows(n, {"cv, which holds a fold label for each row,": len(labels)})
    distinct, fold = sorted_labels(labels, "cv")
    if len(distinct) < 2:
        raise ValueError("cv gives every row the same fold label, which leaves none to train on.")
    return Partition(fold.astype(np.min_scalar_type(-len(distinct))), len(distinct))
