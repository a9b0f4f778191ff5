"""Candidate sources. Each module here is found by itself, so a new source is one new file."""
