"""Compiled helpers that know nothing of recommending: threads, SIMD, sparse matrices."""
