"""From a fitted model to lists: state, candidates, features, the reranker and explanations."""
