"""The problem as solvers see it: facts about the terms, bound to data, in well-scaled units."""
