"""The Dantzig selector through CVXPY."""
