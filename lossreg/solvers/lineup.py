"""From the user's ``solver`` argument to the solvers that ``Fallback`` tries, in their order."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice

from lossreg.model.problem import Problem
from lossreg.solvers import rules
from lossreg.solvers.conic import backends
from lossreg.solvers.families import FAMILIES, NATIVE
from lossreg.solvers.homotopy.solver import Homotopy
from lossreg.solvers.interface import Context, Solver
from lossreg.solvers.settings import AUTO, Extent

_AUTO_BACKENDS = 3  # The most that "auto" tries.


class RefusedError(ValueError):
    """A solver that was named cannot take the problem."""


class Lineup:
    def __init__(self, problem: Problem, context: Context) -> None:
        self._problem = problem
        self._context = context
        self._family = FAMILIES[type(problem)]

    def solvers(self, wanted: float | Extent) -> Iterator[Solver]:
        """For one value of ``lam``, or for a path."""
        problem, settings = self._problem, self._context.settings
        lam = None if isinstance(wanted, Extent) else wanted
        kinds = {kind.name: kind for kind in self._family.native}
        native = cache(lambda name: kinds[name](problem, self._context))
        refusal = cache(lambda name: native(name).declines(lam))
        able = rules.Able(tuple(kinds), lambda name: refusal(name) is None)
        name = settings.name.lower()
        if name in NATIVE:
            self._require_known_options(NATIVE[name])
            if name not in able:
                reason = refusal(name) if name in kinds else self._family.refusals[name]
                raise self._refusal(name, reason, able, 0.0)
            plan = rules.for_name(problem, able, name, lam, bool(settings.options))
        elif settings.name != AUTO or settings.options:
            return self.backends(lam or 0.0, able)
        elif isinstance(wanted, Extent):
            plan = rules.for_path(problem, able, wanted)
        else:
            plan = rules.for_fit(problem, able, wanted)
        may_give_up = isinstance(wanted, Extent) and wanted.may_give_up
        return self._then_backends(map(native, plan), lam, may_give_up)

    def backends(self, lam: float, alternatives: Iterable[str]) -> Iterator[Solver]:
        """The backend that is named, or else the first few that can take the problem."""
        settings = self._context.settings
        program = self._family.backend(self._problem, self._context, lam)
        if settings.name == AUTO:
            able = (each for each in map(program.on, program.preferred()) if not each.declines(lam))
            return islice(able, 1 if settings.options else _AUTO_BACKENDS)
        if settings.name not in backends.installed():
            name = f"The solver {settings.spelling!r}"
            raise self._refusal(name, "it is unknown or not installed", alternatives, lam)
        if reason := program.on(settings.name).declines(lam):
            raise self._refusal(settings.name, reason, alternatives, lam)
        return iter([program.on(settings.name)])

    def _then_backends(
        self, native: Iterable[Solver], lam: float | None, may_give_up: bool
    ) -> Iterator[Solver]:
        tried = []
        for solver in native:
            tried.append(solver.name)
            yield solver
        settings = self._context.settings
        # An exact path that cannot start becomes a grid, so it always needs a solver after it.
        is_needed = not tried or (tried == [Homotopy.name] and lam is None)
        may_help = settings.name == AUTO and not may_give_up and rules.suits_backend(self._problem)
        if is_needed or may_help:
            context = replace(self._context, settings=replace(settings, name=AUTO, options={}))
            yield from Lineup(self._problem, context).backends(lam or 0.0, [])

    def _refusal(
        self, name: str, reason: str | None, native: Iterable[str], lam: float
    ) -> RefusedError:
        program = self._family.backend(self._problem, self._context, lam)
        able = [each for each in backends.installed() if not program.on(each).declines(lam)]
        return RefusedError(
            f"{name} cannot solve {self._problem.label}: {reason}.\n"
            f"Installed solvers that can: {', '.join([*rules.to_recommend(native), *able])}."
        )

    def _require_known_options(self, solver: type[Solver]) -> None:
        unknown = self._context.settings.options.keys() - set(solver.options or ())
        if unknown:
            takes = ", ".join(map(repr, solver.options or ())) or "none"
            raise ValueError(
                f"Unknown option {min(unknown)!r} for {solver.name}, which takes {takes}."
            )
