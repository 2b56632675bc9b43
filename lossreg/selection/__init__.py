"""Selection without a penalty."""
