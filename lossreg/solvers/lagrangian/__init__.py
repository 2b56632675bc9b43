"""The method of multipliers, which is also the polish, and three solvers for special cases."""
