"""Time-aware recommenders."""
