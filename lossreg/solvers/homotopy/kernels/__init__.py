"""The compiled event loop and its linear algebra."""
