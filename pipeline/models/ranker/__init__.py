"""The learned ranker that D-LDA and TemporalMF share."""
