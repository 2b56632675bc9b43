"""The arguments of an objective's terms, by name, so that a search can vary them."""

import inspect
from collections import Counter
from dataclasses import replace
from typing import Any

from lossreg.terms.algebra import Model, Term


def parameters(objective: Model) -> dict[str, Any]:
    """Those that just one of the terms has."""
    found = [item for term in _terms(objective) for item in _arguments(term).items()]
    counts = Counter(name for name, _ in found)
    return {name: value for name, value in found if counts[name] == 1}


def with_parameters(objective: Model, changes: dict[str, Any]) -> Model:
    known = parameters(objective)
    unknown = changes.keys() - known.keys()
    if unknown:
        name = min(unknown)
        is_shared = any(name in _arguments(term) for term in _terms(objective))
        raise ValueError(
            f"{'More than one term' if is_shared else 'No term'} of {objective!r} has the "
            f"parameter {name!r}. Those that can be set are {sorted(known)}."
        )

    def changed(term: Any) -> Any:
        own = _arguments(term)
        if not own.keys() & changes.keys():
            return term
        return type(term)(**{name: changes.get(name, value) for name, value in own.items()})

    ours = objective._as_objective()
    loss = ours._loss and replace(ours._loss, loss=changed(ours._loss.loss))
    penalties = tuple((multiplier, changed(term)) for multiplier, term in ours._penalties)
    return replace(ours, _loss=loss, _penalties=penalties)


def _terms(objective: Model) -> list[Term]:
    ours = objective._as_objective()
    penalties = [term for _, term in ours._penalties]
    return [ours._loss.loss, *penalties] if ours._loss else penalties


def _arguments(term: Term) -> dict[str, Any]:
    """A term can be made again only if it keeps each argument under the argument's name."""
    names = inspect.signature(type(term)).parameters
    if not all(hasattr(term, name) for name in names):
        return {}
    return {name: getattr(term, name) for name in names}
