"""Statistics of the log that are computed once, for all the candidate sources and features that read them."""
