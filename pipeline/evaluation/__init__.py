"""Cuts in time, metrics and intervals."""
