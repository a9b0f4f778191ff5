"""Airflow's command line, for a scheduler or worker whose tasks start with their libraries imported.

Tasks are forked from that process, and would otherwise each spend seconds on imports.
"""

import importlib
import pkgutil

from pipeline.config.models import BUILT_IN
from pipeline.kernels.randomness import uniform

SLOW_IMPORTS = (
    "pipeline.steps.reporting",
    "mlflow.store.tracking.sqlalchemy_store",
    "mlflow.store.model_registry.sqlalchemy_store",
    "great_expectations",
    "pipeline.steps.shipping",
    "gensim.models",
)


def main() -> None:
    from airflow.__main__ import main as airflow

    for name in SLOW_IMPORTS:
        importlib.import_module(name)
    for found in BUILT_IN.values():
        if found.settings:
            pkgutil.resolve_name(found.path)
    uniform(0, 0)  # Numba sets itself up at the first call of any kernel.
    airflow()


if __name__ == "__main__":
    main()
