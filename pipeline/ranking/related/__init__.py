"""Answers about items: those that are alike, those that go together, and their audiences."""
