"""Puts a saved model into a run's artifacts as an MLflow model, and gets it back."""

import json
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from pipeline.home import home
from pipeline.tracking import pyfunc
from pipeline.tracking.client import client

ARTIFACT = "model"
# temporec itself is left out: under that name an index may hold a stranger's package.
_REQUIREMENTS = ("mlflow", "numba", "numpy", "pandas", "pyarrow", "pydantic", "scipy", "threadpoolctl")


def log_model(run_id: str, saved: Path, titles: dict[str, str]) -> str:
    """`saved` is a scratch folder that a model was saved to. Returns the artifact's URI."""
    (saved / pyfunc.TITLES_FILE).write_text(json.dumps(titles), encoding="utf-8")
    with tempfile.TemporaryDirectory(dir=home("tmp")) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example was not provided")  # It would hold a user's id.
        folder = Path(scratch, ARTIFACT)
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=pyfunc.__name__,
            data_path=str(saved),
            mlflow_model=Model(artifact_path=ARTIFACT, run_id=run_id),
            signature=_signature(),
            pip_requirements=[f"{package}=={version(package)}" for package in _REQUIREMENTS],
            metadata={"temporec": version("temporec")},
        )
        client().log_artifacts(run_id, str(folder), ARTIFACT)
    return f"{client().get_run(run_id).info.artifact_uri}/{ARTIFACT}"


def _signature() -> ModelSignature:
    def optional(kind: DataType | AnyType, name: str) -> ColSpec:
        return ColSpec(kind, name, required=False)

    text = DataType.string
    inputs = [ColSpec(text, "user"), optional(text, "item"), optional(AnyType(), "timestamp")]
    outputs = [
        *(ColSpec(text, name) for name in ("user", "item", "source")),
        optional(DataType.long, "rank"),
        *(optional(DataType.double, name) for name in ("score", "prediction")),
        *(optional(text, name) for name in ("title", "explanation")),
    ]
    params = [
        ParamSpec("n", DataType.long, 10),
        ParamSpec("explain", DataType.boolean, False),
        ParamSpec("events", text, ""),
        *(ParamSpec(name, text, [], shape=(-1,)) for name in ("allow", "deny")),
    ]
    return ModelSignature(Schema(list(inputs)), Schema(list(outputs)), ParamSchema(params))
