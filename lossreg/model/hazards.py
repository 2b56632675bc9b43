"""What follows from a fitted Cox model's risk sets: the baseline hazard, and each row's score.

Each event is a draw from the rows at risk. With S the total of ``weight * exp(f)`` over those rows,
and E the total over the d events at that time, draw l of them has the denominator ``S - l / d * E``
by Efron's method, and S by Breslow's. It counts with the mean weight m of those events, and adds m
over its denominator to the hazard. Totals over time are kept as logs, so no risk can overflow.
"""

import numpy as np

from lossreg.arrays import Table, Vector


class RiskSets:
    """``y`` holds the times and the events, and ``f`` includes any offset."""

    def __init__(self, y: Table, weight: Vector, f: Vector, is_efron: bool) -> None:
        time, event = y.T
        self._weight = weight
        self._log_risks = np.log(weight) + f
        self._latest_first = np.argsort(-time, kind="stable")
        # There is one draw for each of these rows, in the order of their times.
        earliest_first = self._latest_first[::-1]
        self._events = earliest_first[event[earliest_first] > 0]
        self.times, self._first_draws, self._draw_time, self._ties = np.unique(
            time[self._events], return_index=True, return_inverse=True, return_counts=True
        )
        self._at_risk = len(time) - np.searchsorted(time[earliest_first], self.times)
        self._times_reached = np.searchsorted(self.times, time, "right")
        self._removed = np.zeros(len(self._events))  # The share of E that a denominator lacks.
        if is_efron:
            earlier = np.arange(len(self._events)) - self._first_draws[self._draw_time]
            self._removed = earlier / self._ties[self._draw_time]
        self._log_totals = self._log_totals_at_risk(self._log_risks)
        # From here on, risks, denominators and hazards are relative to the S of their time.
        self._event_risks = np.exp(
            self._log_risks[self._events] - self._log_totals[self._draw_time]
        )
        self._denominators = 1 - self._removed * self._sum_over_ties(self._event_risks)
        self._hazards = self._mean_over_ties(weight[self._events]) / self._denominators

    def log_hazards(self) -> Vector:
        """The log of the cumulative hazard at each of ``times``, for a row with f = 0."""
        return self._log_cumulative(self._hazards)

    def row_scores(self, X: Table) -> Table:
        """Each row's weighted score residuals. They sum to the gradient of the log likelihood."""
        expected_events = self._over_own_draws(self._hazards)
        scores = np.empty(X.shape)
        for j, column in enumerate(X.T):
            x = column - column.min() + 1  # A score ignores a shift, and the logs need x > 0.
            means = self._means(x)
            scores[:, j] = self._over_own_draws(self._hazards * means) - x * expected_events
            excess = x[self._events] - self._mean_over_ties(means)
            scores[self._events, j] += self._weight[self._events] * excess
        return scores

    def _means(self, x: Vector) -> Vector:
        """For each draw, the mean of x over the rows at risk, weighted by their chances."""
        log_totals = self._log_totals_at_risk(self._log_risks + np.log(x))
        at_risk = np.exp(log_totals - self._log_totals)[self._draw_time]
        of_events = self._sum_over_ties(self._event_risks * x[self._events])
        return (at_risk - self._removed * of_events) / self._denominators

    def _over_own_draws(self, values: Vector) -> Vector:
        """For each row, its risk times the sum of the values of the draws that it is in."""
        so_far = np.append(-np.inf, self._log_cumulative(values))[self._times_reached]
        totals = np.exp(self._log_risks + so_far)
        totals[self._events] -= self._event_risks * self._sum_over_ties(self._removed * values)
        return totals

    def _log_totals_at_risk(self, logs: Vector) -> Vector:
        return np.logaddexp.accumulate(logs[self._latest_first])[self._at_risk - 1]

    def _log_cumulative(self, values: Vector) -> Vector:
        """At each time, the log of the sum of the draws' values up to it, each over its S."""
        by_time = np.add.reduceat(values, self._first_draws)
        return np.logaddexp.accumulate(np.log(by_time) - self._log_totals)

    def _sum_over_ties(self, values: Vector) -> Vector:
        """For each draw, the sum over the draws of its time."""
        return np.add.reduceat(values, self._first_draws)[self._draw_time]

    def _mean_over_ties(self, values: Vector) -> Vector:
        return self._sum_over_ties(values) / self._ties[self._draw_time]
