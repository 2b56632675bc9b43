"""From the arguments of ``cv`` to the folds, and to the validation that suits the sample."""

from dataclasses import replace
from functools import partial
from typing import Any

from lossreg.data.blocks import in_memory
from lossreg.data.dask_sample import DaskSample
from lossreg.data.inputs import AnySample
from lossreg.data.sample import reject_shuffled_index
from lossreg.memo import sharing_results
from lossreg.parallel import one_blas_thread
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.scores import Score
from lossreg.validation.folds import Folds
from lossreg.validation.lazy import validate_on_blocks
from lossreg.validation.paths import validate
from lossreg.validation.set_aside import set_aside
from lossreg.validation.splits import Splitting
from lossreg.validation.validator import Recipe, Validator


@one_blas_thread()
@sharing_results()
def cross_validate(
    recipe: Recipe, sample: AnySample, splitting: Splitting, scoring: Any, relaxed: bool
) -> CrossValidation:
    """The path on all the data has one BLAS thread too, so no result depends on their number."""
    if isinstance(sample, DaskSample):
        return validate_on_blocks(recipe, sample, splitting, scoring, relaxed)
    problem = recipe.bind(recipe.preparation(sample))
    cv, groups = in_memory(cv=splitting.cv, groups=splitting.groups)
    reject_shuffled_index({"X": splitting.X, "y": splitting.y, "groups": groups, "cv": cv})
    score = Score.read(scoring, problem, sample)
    folds = Folds.of(sample, splitting._replace(cv=cv, groups=groups))
    prepare = partial(recipe.preparation, sample)
    folds = replace(folds, making_room=partial(set_aside, problem, prepare))
    return validate(Validator(recipe, score, relaxed), problem, folds)
