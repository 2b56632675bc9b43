"""The linear algebra that the compiled solvers share."""
