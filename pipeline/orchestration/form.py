"""Airflow's trigger form, made from the settings' schema. Every field starts empty, meaning "keep"."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from airflow.sdk import DAG, Param, get_parsing_context
from airflow.sdk.definitions.param import ParamsDict
from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from pipeline.config.feedback import FeedbackSettings
from pipeline.config.models import entry, trained_models
from pipeline.config.project import Layer
from pipeline.config.section import flatten
from pipeline.config.settings import PROJECT_ONLY, SOURCE_KEYS, SOURCES, Settings
from pipeline.data.secrets import redact
from pipeline.errors import InputError
from pipeline.orchestration import watching

_FIRST = ("study.kind", "data", "items", "user_attributes", "name", "preset", "accept_data_change")
_SECTIONS = {
    "catalogue": "Reading the catalogue",
    "rules": "Rules for lists",
    "evaluation": "Evaluation",
    "export": "Export",
    "results": "Results of served lists",
    "tune": "Tuning",
    "study": "Study",
}
_BOUNDS = {
    "minimum": "at least",
    "exclusiveMinimum": "over",
    "maximum": "at most",
    "exclusiveMaximum": "under",
}
_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_INSTEAD = "In place of a password write ${TEMPOREC_SECRET_NAME}."
# Airflow stores a trigger's settings as typed, so a password is refused before that.
_NO_PASSWORD = (
    r"^(?!.*://[^/@]*:(?!\$\{TEMPOREC_SECRET_\w+\}@).+@)"
    r"(?!.*[?&;][^=&]*([Pp]assword|PASSWORD|pwd|PWD|[Tt]oken|[Ss]ecret|[Ss]ignature|sig|[Kk]ey)=(?!\$\{))"
)


def attach_form(dag: DAG, without: tuple[str, ...]) -> None:
    """Give a DAG its trigger form, less the groups of settings that `without` names.

    Call it once the tasks are made. Otherwise each would take a copy, which Airflow validates repeatedly.
    """
    if watching.current or get_parsing_context().task_id:  # A process that runs a task shows no form.
        return
    fields = {
        key: field for key, field in Settings.fields() if key.split(".")[0] not in (*PROJECT_ONLY, *without)
    }
    dag.params = ParamsDict(
        {key: _param(key, fields[key]) for key in dict.fromkeys([*_FIRST, *fields]) if key in fields}
    )


def changes_in(conf: Mapping[str, Any]) -> Layer:
    return {key: value for key, value in flatten(conf).items() if value not in (None, "", [])}


def faults_in(conf: Mapping[str, Any]) -> list[str]:
    """Return a sentence for each value that is wrong whatever the others are. None repeats a password."""
    fields = dict(Settings.fields())
    faults = (_fault(key, value, fields[key]) for key, value in changes_in(conf).items() if key in fields)
    return [fault for fault in faults if fault]


def _fault(key: str, value: Any, field: FieldInfo) -> str | None:
    is_address = key in SOURCES or "://" in str(value)
    if is_address and (redact(str(value)) != str(value) or not re.search(_NO_PASSWORD, str(value))):
        return f"Setting {key!r} holds a password, which Airflow would store. {_INSTEAD}"
    try:
        Settings.parse({key: value})
    except InputError as error:
        # Other lines are about settings together, which the project file and the champions complete.
        own = (line for line in str(error).splitlines() if re.match(rf"Setting '{re.escape(key)}['.]", line))
        line = next(own, None)
        return f"Setting {key!r} is not valid. {field.description}" if line and "pattern" in line else line
    return None


@cache
def _param(key: str, field: FieldInfo) -> Param:
    """Return a text box or a list of choices. Airflow's fields for numbers and JSON rewrite what is typed."""
    shown: dict[str, Any] = {"type": ["null", "string"], "title": key}
    description = field.description or ""
    if choices := _choices(field):
        shown |= {"enum": [None, *choices], "values_display": {"null": "(keep)"}}
    if key in SOURCES:
        description += f" {_INSTEAD}"
    description = " ".join(filter(None, (description, _range(field), _if_empty(key, field))))
    if key not in _FIRST:
        shown["section"] = _section(key)
    # Draft 7 checks a value by `$ref` alone, so a REST trigger may still send numbers, booleans and lists.
    accepted = {"pattern": _NO_PASSWORD} if key in SOURCES else {}
    shown |= {"$schema": _DRAFT_7, "$ref": "#/definitions/value", "definitions": {"value": accepted}}
    return Param(None, description.replace("`", ""), **shown)


def _if_empty(key: str, field: FieldInfo) -> str:
    has_default = field.default not in (None, [], (), {}) and not field.default_factory
    if key.split(".")[0] in (*trained_models(), *FeedbackSettings.model_fields):
        return f"Empty: keep the champion's{f' (at first {_word(field.default)})' * has_default}."
    if key.startswith("rules."):
        return "Empty: keep the last run's."
    return f"Default: {_word(field.default)}." * has_default


def _range(field: FieldInfo) -> str:
    bounds = [
        f"{words} {option[bound]:,}".removesuffix(".0")
        for option in _options(field)
        for bound, words in _BOUNDS.items()
        if bound in option
    ]
    return f"{' and '.join(bounds).capitalize()}." if bounds else ""


def _options(field: FieldInfo) -> list[dict[str, Any]]:
    """Return the JSON schema of each type that a setting can have."""
    schema = TypeAdapter(field.rebuild_annotation()).json_schema()
    return list(schema.get("anyOf", [schema]))


def _choices(field: FieldInfo) -> list[str]:
    """Return every value that a setting can have, or nothing if those are more than a few words."""
    choices = []
    for option in _options(field):
        if option.get("type") == "boolean":
            choices += [True, False]
        elif "enum" in option or "const" in option:
            choices += option.get("enum") or [option["const"]]
        elif option.get("type") != "null":
            return []
    return list(dict.fromkeys(map(_word, choices)))


def _word(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_word, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _section(key: str) -> str:
    group = key.split(".")[0]
    if group in trained_models():
        return entry(group).label
    if group in _SECTIONS:
        return _SECTIONS[group]
    return "Reading the log" if key in SOURCE_KEYS else group if "." in key else "Run"
