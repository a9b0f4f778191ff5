"""Answers about items: similar items, items that are bought together, and audiences."""
