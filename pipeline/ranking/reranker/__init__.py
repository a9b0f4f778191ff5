"""The reranker, which scores candidates by their features, and how it is trained."""
