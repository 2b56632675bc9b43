"""A change of variables, after which a problem's path is quicker to find."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from lossreg.arrays import Vector
from lossreg.model.problem import Problem
from lossreg.results.curves import ClosedForm, Curve
from lossreg.results.vertices import Vertices


class Change(NamedTuple):
    """The old variable ``theta`` is an affine function of the new variable t."""

    problem: Problem  # In the variable t.
    to_t: Callable[[Vector], Vector]
    to_theta: Callable[[Vertices], Vertices]
    adds_rounding: bool = False  # Whether the new columns are more nearly dependent than the old.

    @classmethod
    def none(cls, problem: Problem) -> "Change":
        return cls(problem, _same, _same)

    def then(self, later: "Change | None") -> "Change":
        if later is None:
            return self
        to_t = partial(_composed, later.to_t, self.to_t)
        to_theta = partial(_composed, self.to_theta, later.to_theta)
        return Change(later.problem, to_t, to_theta, self.adds_rounding or later.adds_rounding)

    def back(self, curve: Curve) -> Curve:
        """The path of ``theta``, from that of t."""
        moved = replace(curve, vertices=self.to_theta(curve.vertices), spectrum=None)
        if isinstance(moved, ClosedForm):
            return replace(moved, evaluate=partial(_composed, self.to_theta, moved.evaluate))
        return moved


def _same(argument: Any) -> Any:
    return argument


def _composed(outer: Callable[[Any], Any], inner: Callable[[Any], Any], argument: Any) -> Any:
    return outer(inner(argument))
