"""MLflow runs, model packaging, the registry and promotion."""

import os

# MLflow reads these on import, which every module here comes after.
QUIET_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
os.environ.update(QUIET_MLFLOW)
