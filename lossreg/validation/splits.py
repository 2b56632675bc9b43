"""The ``cv`` argument as pairs of training and held-out rows."""

from collections.abc import Iterable, Sized
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.data.labels import sorted_labels
from lossreg.data.numbers import as_column, as_series
from lossreg.data.sample import require_rows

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
    from sklearn.utils import check_random_state

    rng = check_random_state(random_state)
    rows = np.flatnonzero(weight)
    splits = []
    for _ in range(count):
        shuffled = rng.permutation(rows)
        in_order = shuffled[np.argsort(strata[shuffled], kind="stable")]
        splits.append((in_order[1::2], in_order[::2]))
    return splits


def _shuffled_folds(
    labels: Any, weight: Vector, stratified: bool, cv: Any, groups: Any, random_state: Any
) -> list[Split]:
    rows = np.flatnonzero(weight)
    classes, strata = sorted_labels(labels[rows], "y") if stratified else (None, None)
    owners = None if groups is None else sorted_labels(groups[rows], "groups")[1]
    count = _default_count(len(rows), strata, owners) if cv is None else int(cv)
    if classes is not None and strata is not None:
        _require_class_rows(classes.tolist(), np.bincount(strata), count)
    splits = _deal(count, len(rows), strata, owners, random_state)
    return [(rows[train], rows[test]) for train, test in splits]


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


def _deal(
    count: int, n: int, strata: Indices | None, owners: Indices | None, random_state: Any
) -> Iterable[Split]:
    from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

    if owners is None:
        most, unit = n, "rows"
        kind = KFold if strata is None else StratifiedKFold
    else:
        most, unit = owners.max() + 1, "groups"
        kind = GroupKFold if strata is None else StratifiedGroupKFold
    if not 2 <= count <= most:
        raise ValueError(f"cv must be from 2 to the number of {unit} ({most}), not {count}.")
    return kind(count, shuffle=True, random_state=random_state).split(np.zeros(n), strata, owners)


def are_labels(cv: Any) -> bool:
    """Whether it holds single values, and not pairs."""
    if as_series(cv) is not None:
        return True
    if isinstance(cv, str) or not (isinstance(cv, Sized) and isinstance(cv, Iterable)):
        return False
    first = next(iter(cv), ())
    return isinstance(first, str) or not isinstance(first, Iterable)


def _by_label(labels: Any, n: int) -> list[Split]:
    require_rows(n, {"cv, which holds a fold label for each row,": len(labels)})
    distinct, fold = sorted_labels(labels, "cv")
    if len(distinct) < 2:
        raise ValueError("cv gives every row the same fold label, which leaves none to train on.")
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(len(distinct))]
