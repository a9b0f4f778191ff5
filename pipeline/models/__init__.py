"""The recommenders, and the parts that they share."""
