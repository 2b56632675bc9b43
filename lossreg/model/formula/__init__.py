"""Functions of one variable that are given by a formula, and the facts that follow from it."""
