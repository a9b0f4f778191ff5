"""The simple models that every other one must beat."""
