"""The compiled event loop. ``walk.pyx`` is its only module, and includes the other files."""
