"""Airflow's trigger form, made from the settings' schema. Every field starts empty, meaning "keep"."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from airflow.sdk import DAG, Param
from airflow.sdk.definitions.param import ParamsDict
from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from pipeline.config.project import Layer
from pipeline.config.section import flatten
from pipeline.config.settings import PROJECT_ONLY, SOURCE_KEYS, SOURCES, Settings

_FIRST = ("study.kind", *SOURCES, "name", "preset", "accept_data_change")
_SECTIONS = {
    "dlda": "D-LDA",
    "temporalmf": "TemporalMF",
    "evaluation": "Evaluation",
    "export": "Export",
    "tune": "Tuning",
    "study": "Study",
}
# Airflow stores a trigger's settings as typed, so a password is turned away before that.
_NO_PASSWORD = (
    r"^(?!.*://[^/@]*:(?!\$\{TEMPOREC_SECRET_\w+\}@).+@)"
    r"(?!.*[?&;][^=&]*([Pp]assword|PASSWORD|pwd|PWD|[Tt]oken|[Ss]ecret|[Ss]ignature|sig|[Kk]ey)=(?!\$\{))"
)


def attach_form(dag: DAG, without: tuple[str, ...]) -> None:
    """`without` names groups of settings that the DAG has no use for.

    Call it once the tasks are made. Each would take a copy, which Airflow validates again and again.
    """
    fields = {
        key: field for key, field in Settings.fields() if key.split(".")[0] not in (*PROJECT_ONLY, *without)
    }
    dag.params = ParamsDict(
        {key: _param(key, fields[key]) for key in dict.fromkeys([*_FIRST, *fields]) if key in fields}
    )


def changes_in(conf: Mapping[str, Any]) -> Layer:
    return {key: value for key, value in flatten(conf).items() if value not in (None, "", [])}


@cache
def _param(key: str, field: FieldInfo) -> Param:
    schema = TypeAdapter(field.rebuild_annotation()).json_schema()
    schema = next(option for option in schema.pop("anyOf", [{}]) if option.get("type") != "null") | schema
    kind, description = schema.get("type", "string"), field.description or ""
    if kind == "boolean":
        # The form goes by the first type, and a switch would have no empty position.
        schema = {"type": ["null", "string", "boolean"], "enum": [None, True, False]}
    elif kind == "array":
        schema = {"type": ["null", "string", "array"]}
    elif "enum" in schema:
        schema = {"type": ["null", kind], "enum": [None, *schema["enum"]]}
    else:
        schema["type"] = ["null", kind]
    if "enum" in schema:
        schema["values_display"] = {"null": "(keep)"}
    if key in SOURCES:
        schema["pattern"] = _NO_PASSWORD
        description += " In place of a password write `${TEMPOREC_SECRET_NAME}`."
    if field.default not in (None, [], ()):
        description += f" Default: {str(field.default).lower() if kind == 'boolean' else field.default}."
    if key not in _FIRST:
        schema["section"] = _SECTIONS.get(
            key.split(".")[0], "Reading the log" if key in SOURCE_KEYS else "Run"
        )
    return Param(None, description.replace("`", ""), title=key, **schema)
