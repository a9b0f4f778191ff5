"""TemporalMF: matrix factorization in which each vector is pulled toward those that came before it."""
