"""Statistics of the log that are computed once, for lists, related items and audiences alike."""
