"""Puts a saved model into MLflow's store as an MLflow model."""

import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from pipeline.home import home
from pipeline.ranking.reasons import Reason
from pipeline.recommender.options import Form, Option
from pipeline.recommender.requests import ListRequest
from pipeline.tracking import files, temporec_loader
from pipeline.tracking.sources import write_archive

# temporec itself is carried instead: under that name an index may hold a stranger's package.
_REQUIREMENTS = (
    "filelock",
    "fsspec",
    "mlflow",
    "numba",
    "numpy",
    "pandas",
    "price-parser",
    "pyarrow",
    "pydantic",
    "scipy",
    "sqlglot",
    "stop-words",
    "threadpoolctl",
)
_TYPES = {bool: DataType.boolean, int: DataType.long, float: DataType.double, str: DataType.string}
# A list parameter's default must be a list, and an empty `allow` allows nothing. No item can have this id.
_NOT_SET = ["(not set)"]


def log_model(run_id: str, kind: str, saved: Path) -> str:
    """`saved` is a scratch folder that a model was saved to. Returns the artifact's URI."""
    with tempfile.TemporaryDirectory(dir=home("tmp")) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example was not provided")  # It would hold a user's id.
        folder, code = Path(scratch, files.NAME), Path(scratch, temporec_loader.ARCHIVE)
        write_archive(kind, code)
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=Path(temporec_loader.__file__).stem,
            code_paths=[temporec_loader.__file__, str(code)],
            data_path=str(saved),
            mlflow_model=Model(artifact_path=files.NAME, run_id=run_id),
            signature=_signature(),
            pip_requirements=[f"{package}=={version(package)}" for package in _REQUIREMENTS],
            metadata={"temporec": version("temporec")},
        )
        return files.store(run_id, folder)


def _signature() -> ModelSignature:
    def optional(kind: DataType | AnyType, name: str) -> ColSpec:
        return ColSpec(kind, name, required=False)

    text = DataType.string
    inputs = [ColSpec(text, "user"), optional(text, "item"), optional(AnyType(), "timestamp")]
    outputs = [
        *(ColSpec(text, name) for name in ("user", "item", "source")),
        optional(DataType.long, "rank"),
        *(optional(DataType.double, name) for name in ("score", "prediction")),
        *(optional(text, name) for name in ("title", "explanation", *Reason._fields)),
    ]
    params = [_parameter(option) for option in ListRequest.options()]
    return ModelSignature(Schema(list(inputs)), Schema(list(outputs)), ParamSchema(params))


def _parameter(option: Option) -> ParamSpec:
    if option.form in (Form.IDS, Form.ID_TABLE):
        return ParamSpec(option.name, DataType.string, _NOT_SET, shape=(-1,))
    # MLflow passes the default of a parameter that was left out, and a scenario's `n` must then hold.
    return ParamSpec(option.name, _TYPES[option.type], None if option.name == "n" else option.default)
