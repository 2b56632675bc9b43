"""The compiled loop of the proximal gradient method."""
