"""L0 as a mixed-integer program."""
