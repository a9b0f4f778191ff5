"""MLflow runs, model packaging, the registry and promotion."""
