"""Feature groups. Each module here is found by itself, so a new group is one new file."""
