"""The object that users hold, and the requests that it answers."""
