"""Choosing further parameters of an objective together with ``lam``."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from lossreg.data.blocks import in_memory, is_dask
from lossreg.data.dataset import Dataset, Preparation
from lossreg.data.sample import Sample, reject_shuffled_index
from lossreg.errors import collecting_warnings, warn
from lossreg.parallel import one_blas_thread
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.scores import Score
from lossreg.results.tuning import Tuning, described
from lossreg.solvers.choice import Chooser
from lossreg.solvers.settings import Extent, Settings
from lossreg.terms.algebra import Model
from lossreg.validation.dispatch import cross_validate
from lossreg.validation.folds import Folds
from lossreg.validation.paths import validate
from lossreg.validation.splits import Splitting
from lossreg.validation.validator import Recipe, Validator

Validation = Callable[[], CrossValidation]


def tune(
    make: Callable[..., Model],
    X: Any,
    y: Any,
    over: Mapping[str, Iterable[Any]],
    *,
    cv: Any = None,
    groups: Any = None,
    scoring: Any = None,
    relaxed: bool = False,
    n_jobs: int | None = None,
    random_state: Any = 0,
    lambdas: Any = None,
    lam_min: float | None = None,
    max_size: int | None = None,
    progress: bool | None = None,
    solver: str = "auto",
    tol: float = 1e-8,
    time_limit: float | None = None,
    solver_options: Mapping[str, Any] | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
) -> Tuning:
    """Cross-validate ``lam`` for every combination of some parameters, on the same folds.

    Args:
        make: From a value for each name in ``over``, as keywords, to an objective with ``lam``.
        over: The values to try for each name.

    The other arguments are those of ``cv``. Objectives whose losses differ need ``scoring``.

    >>> from sklearn.datasets import load_diabetes
    >>> from lossreg import ElasticNet, Squared, lam
    >>> X, y = load_diabetes(return_X_y=True)
    >>> tune(lambda l2: Squared() + lam * ElasticNet(1, l2), X, y, {"l2": [0, 10]}).params
    {'l2': 0}
    """
    chooser = Chooser(Settings.read(solver, tol, time_limit, solver_options))
    extent = Extent.read(lambdas, lam_min, max_size, progress)
    preparation = Preparation(fit_intercept, standardize)
    combinations = _combinations(over)
    objectives = [_made(make, params) for params in combinations]
    _require_one_score(objectives, scoring)
    if isinstance(cv, Iterator):
        cv = list(cv)
    splitting = Splitting(cv, groups, n_jobs, random_state, X, y)
    quiet = replace(extent, progress=False)
    recipes = [Recipe(each._bind_varying, preparation, chooser, quiet) for each in objectives]
    search = _Search(objectives, recipes, splitting, sample_weight, offset, scoring, bool(relaxed))
    validations = search.on_blocks() if is_dask(X) else search.in_memory()
    results = []
    with extent.bar(total=len(objectives), desc="tune", unit="objective") as bar:
        for params, validation in zip(combinations, validations, strict=True):
            results.append(_run(validation, described(params)))
            bar.update()
    return Tuning(combinations, results)


class _Reading(NamedTuple):
    """The rows as some objective reads them. Its problem shares them with all that read alike."""

    objective: Model
    sample: Sample
    data: Dataset


@dataclass(frozen=True, eq=False)
class _Search:
    objectives: list[Model]
    recipes: list[Recipe]
    splitting: Splitting
    sample_weight: Any
    offset: Any
    scoring: Any
    is_relaxed: bool

    def in_memory(self) -> list[Validation]:
        X = self.splitting.X
        cv, groups, y = in_memory(
            cv=self.splitting.cv, groups=self.splitting.groups, y=self.splitting.y
        )
        reject_shuffled_index({"X": X, "y": y, "groups": groups, "cv": cv})
        readings: list[_Reading] = []
        for objective, recipe in zip(self.objectives, self.recipes, strict=True):
            reading = next((each for each in readings if _reads_alike(objective, each, y)), None)
            if reading is None:
                sample = objective._sample(X, y, self.sample_weight, self.offset)
                reading = _Reading(objective, sample, recipe.preparation(sample))
            readings.append(reading)
        folds = Folds.of(readings[0].sample, self.splitting._replace(cv=cv, groups=groups))
        return [
            partial(self._validate, recipe, reading.data, replace(folds, sample=reading.sample))
            for recipe, reading in zip(self.recipes, readings, strict=True)
        ]

    def on_blocks(self) -> list[Validation]:
        """Each objective makes its own passes. One seed deals them all the same folds."""
        splitting = self.splitting
        if not isinstance(splitting.random_state, Integral):
            from sklearn.utils import check_random_state

            seed = check_random_state(splitting.random_state).randint(2**31 - 1)
            splitting = splitting._replace(random_state=seed)
        validations: list[Validation] = []
        for objective, recipe in zip(self.objectives, self.recipes, strict=True):
            sample = objective._read(splitting.X, splitting.y, self.sample_weight, self.offset)
            arguments = recipe, sample, splitting, self.scoring, self.is_relaxed
            validations.append(partial(cross_validate, *arguments))
        return validations

    @one_blas_thread()
    def _validate(self, recipe: Recipe, data: Dataset, folds: Folds) -> CrossValidation:
        """As in ``cv``, the path on all the data has one BLAS thread."""
        problem = recipe.bind(data)
        score = Score.read(self.scoring, problem, folds.sample)
        return validate(Validator(recipe, score, self.is_relaxed), problem, folds)


def _run(validation: Validation, name: str) -> CrossValidation:
    """Its folds take the threads. Errors and warnings name the combination that caused them."""
    with collecting_warnings() as messages:
        try:
            result = validation()
        except Exception as error:
            error.add_note(f"This happened with {name}.")
            raise
    for message in messages:
        warn(f"With {name}: {message}")
    return result


def _reads_alike(objective: Model, reading: _Reading, y: Any) -> bool:
    """Whether it makes the same columns of X, and the same targets of y."""
    pair = objective, reading.objective
    if objective._as_objective()._expansions != reading.objective._as_objective()._expansions:
        return False
    if objective._row_loss() == reading.objective._row_loss():
        return True
    if reading.sample.kind.couples_rows:  # Such a loss may take columns from X.
        return False
    ours, theirs = (each._row_loss().read_target(y, each._is_classifier()) for each in pair)
    fields: Iterable[tuple[Any, Any]] = zip(ours, theirs, strict=True)
    return all(np.array_equal(*each) for each in fields)


def _combinations(over: Any) -> list[dict[str, Any]]:
    if not (isinstance(over, Mapping) and over and all(isinstance(name, str) for name in over)):
        raise TypeError(
            f"over must map the names of make's arguments to their values, as {{'l2': [0, 1]}} "
            f"does, not {over!r}."
        )
    values = []
    for name, given in over.items():
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise TypeError(f"over[{name!r}] must be a list of values to try, not {given!r}.")
        values.append(given.tolist() if isinstance(given, np.ndarray) else list(given))
        if not values[-1]:
            raise ValueError(f"over[{name!r}] has no values to try.")
    return [dict(zip(over, each, strict=True)) for each in product(*values)]


def _made(make: Callable[..., Model], params: dict[str, Any]) -> Model:
    if isinstance(make, Model) or not callable(make):
        raise TypeError(
            f"make must be a function that returns an objective, such as lambda l2: Squared() + "
            f"lam * ElasticNet(1, l2), not {make!r}."
        )
    objective = make(**params)
    if not isinstance(objective, Model):
        raise TypeError(f"make({described(params)}) must return an objective, not {objective!r}.")
    return objective


def _require_one_score(objectives: list[Model], scoring: Any) -> None:
    first = objectives[0]._row_loss()
    for objective in objectives:
        if scoring is None and objective._row_loss() != first:
            raise ValueError(
                f"The held-out losses of {first!r} and {objective._row_loss()!r} cannot be "
                "compared. Pass one scoring for both, such as 'neg_mean_absolute_error'."
            )
