"""The interior-point method, for large problems whose terms are piecewise quadratic."""
