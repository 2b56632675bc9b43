"""A model as SQL. It is built with sqlglot, which quotes all names and levels."""
