"""The DAGs of the installed package, for any Airflow to load."""

from typing import Any

from airflow.dag_processing.bundles.local import LocalDagBundle

from pipeline.shipped import shipped


class TemporecBundle(LocalDagBundle):
    def __init__(self, **options: Any) -> None:
        super().__init__(path=str(shipped("dags")), **options)
