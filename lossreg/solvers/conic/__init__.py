"""Solving through CVXPY."""
