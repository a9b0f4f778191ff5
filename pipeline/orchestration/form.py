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
from pipeline.config.project import Layer, missing_file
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
_NUMBERS = {"integer": "a whole number", "number": "a number"}
_VALIDATORS_WORDS = re.compile(r": (Input|String|List|Tuple|Value|Dictionary) should ")
_SQL_GRAMMAR = re.compile("syntax error|incomplete input|unrecognized token|one statement")
# What each study does, and what it costs.
_STUDIES = {
    "activity": "shows how long and how often users are active. It fits no model, so it is the quickest",
    "dlda": "tests the topic model at each session width, number of topics and number of neighbours in "
    "the Study section. It fits the model for each, so it costs several training runs",
    "temporalmf": "tests the rating model at each number of factors and network weight in the Study "
    "section. It needs ratings, and costs several training runs",
    "compare": "tunes some twenty recommenders and tests them on the same events. It fits each of them "
    "study.trials times and then once per cut, so on a large log name a few in study.systems",
    "ablation": "changes one part of a model at a time, to show what that part earns. It fits the model "
    "once per part and cut, so it costs many training runs",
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


def faults_in(conf: Mapping[str, Any], sees_files: bool = False) -> list[str]:
    """Return a sentence for each value that is wrong whatever the others are. None repeats a password.

    `sees_files` says that this process has the tasks' files and working folder. Files and their columns
    are then checked too.
    """
    fields, changes = dict(Settings.fields()), changes_in(conf)
    faults = [
        _fault(key, value, fields.get(key)) or (sees_files and key in SOURCES and missing_file(key, value))
        for key, value in changes.items()
    ]
    names_columns = any(key == "where" or key.startswith("columns.") for key in changes)
    if sees_files and names_columns and not any(faults):
        from pipeline.steps.header_check import unknown_column

        faults.append(unknown_column(changes))
    return [fault for fault in faults if fault]


def _fault(key: str, value: Any, field: FieldInfo | None) -> str | None:
    if key.split(".")[0] in PROJECT_ONLY:
        return f"Only the project file can set {key!r}."
    is_address = key in SOURCES or "://" in str(value)
    if is_address and (redact(str(value)) != str(value) or not re.search(_NO_PASSWORD, str(value))):
        return f"Setting {key!r} holds a password, which Airflow would store. {_INSTEAD}"
    try:
        Settings.parse({key: value})
    except InputError as error:
        # Other lines are about settings together, which the project file and the champions complete.
        own = re.compile(rf"(Unknown s|S)etting '{re.escape(key)}['.]")
        if line := next(filter(own.match, str(error).splitlines()), None):
            return _in_plain_words(key, field) if _VALIDATORS_WORDS.search(line) else line
    return _broken_condition(key, value) if field and key.endswith("where") else None


def _in_plain_words(key: str, field: FieldInfo | None) -> str:
    """Say what a setting takes."""
    if field is None:
        return f"Setting {key!r} is not valid."
    takes = []
    for option in _options(field):
        if number := _NUMBERS.get(option.get("type", "")):
            takes.append(f"{number} that is {bounds}" if (bounds := _bounds([option])) else number)
        elif choices := _choices([option]):
            takes += choices
        elif option.get("type") != "null":
            return f"Setting {key!r} is not valid. {field.description or ''}".replace("`", "").strip()
    return f"Setting {key!r} must be {' or '.join(takes)}."


def _broken_condition(key: str, condition: str) -> str | None:
    """Check a condition's grammar. Its columns are known only from the source."""
    from pipeline.data.where import columns_in
    from pipeline.data.where.parameters import parametrised

    try:
        columns_in(parametrised(condition).blanked, [])
    except InputError as error:
        if _SQL_GRAMMAR.search(str(error)):
            return f"Setting {key!r} is not a valid SQL condition. One is: price < 50 AND brand = 'Acme'"
    return None


@cache
def _param(key: str, field: FieldInfo) -> Param:
    """Return a text box or a list of choices. Airflow's fields for numbers and JSON rewrite what is typed."""
    shown: dict[str, Any] = {"type": ["null", "string"], "title": key}
    description = field.description or ""
    if choices := _choices(_options(field)):
        shown |= {"enum": [None, *choices], "values_display": {"null": "(keep)"}}
    if key in SOURCES:
        description += f" {_INSTEAD}"
    if key == "study.kind":
        description = " ".join(f"The {kind} study {words}." for kind, words in _STUDIES.items())
    bounds = _bounds(_options(field)).capitalize()
    description = " ".join(filter(None, (description, bounds and f"{bounds}.", _if_empty(key, field))))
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


def _bounds(options: list[dict[str, Any]]) -> str:
    bounds = [
        f"{words} {option[bound]:,}".removesuffix(".0")
        for option in options
        for bound, words in _BOUNDS.items()
        if bound in option
    ]
    return " and ".join(bounds)


def _options(field: FieldInfo) -> list[dict[str, Any]]:
    """Return the JSON schema of each type that a setting can have."""
    schema = TypeAdapter(field.rebuild_annotation()).json_schema()
    return list(schema.get("anyOf", [schema]))


def _choices(options: list[dict[str, Any]]) -> list[str]:
    """Return every value that a setting can have, or nothing if those are more than a few words."""
    choices = []
    for option in options:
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
