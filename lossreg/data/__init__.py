"""From what users hold to one validated data set."""
