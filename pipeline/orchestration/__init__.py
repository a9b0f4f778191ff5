"""What connects the steps to Airflow."""
