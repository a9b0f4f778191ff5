"""Names the environment variables through which a server's processes share their setup."""

# The folder of the workers' metrics. prometheus_client reads it on import, so it must be set before that.
METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
SERVICE_VARIABLE = "TEMPOREC_SERVICE"
AIRFLOW_VARIABLE = "TEMPOREC_AIRFLOW_UI"  # Airflow's address in a browser, for the console's links
