"""The compiled branch and bound for least squares."""
