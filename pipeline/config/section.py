"""The base of every group of settings."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from pipeline.errors import InputError


class Section(BaseModel):
    """Strict and frozen. Each field's description appears in the trigger form and the docs."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def fields(cls, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
        """Every setting under its dotted key."""
        for name, field in cls.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
                yield from field.annotation.fields(f"{prefix}{name}.")
            else:
                yield prefix + name, field

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Build from nested or dotted keys, or say what is wrong in the user's terms."""
        dotted, fields = flatten(values), dict(cls.fields())
        for key in (key for key, field in fields.items() if get_origin(field.annotation) is dict):
            dotted = _with_table(dotted, key)
        require_known(dotted, list(fields))
        try:
            return cls.model_validate(nest(dotted))
        except ValidationError as error:
            raise InputError("\n".join(_describe(problem) for problem in error.errors())) from None

    @classmethod
    def among(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Build from those of the dotted `values` that are its own, each under `prefix`."""
        return cls.parse({key: values[prefix + key] for key, _ in cls.fields() if prefix + key in values})

    def changed(self, changes: Mapping[str, Any]) -> Self:
        return self.parse(self.flat() | flatten(changes))

    def flat(self) -> dict[str, Any]:
        return flatten(self.model_dump(mode="json"))


PRESETS = ("default", "paper")
# A list holds choices. A pair holds the bounds of a range, which is searched on a log scale if above 0.
SearchSpace = Mapping[str, tuple[float, float] | list[Any]]


class ModelSettings(Section):
    """A model's settings are its fields. The class variables are all else that a run must know of it.

    A field `ranker: RankerSettings` puts the reranker after the model.
    """

    label: ClassVar[str] = ""  # its name in reports; by default, its kind
    search_space: ClassVar[SearchSpace] = {}
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # what each `preset` changes
    metric: ClassVar[str] = "ndcg_at_10"  # of its main job, which tuning improves
    floor: ClassVar[str | None] = None  # the baseline to match on `metric`; by default, the job's own
    prepare_task: ClassVar[str | None] = None  # gives `Model.prepare` a task; a plug-in's is prepare_KIND


def names_in(value: Any) -> list[str]:
    """Return the distinct names in a list or in text such as `a, b`, sorted and in lower case."""
    parts = value.strip("[]").split(",") if isinstance(value, str) else value
    return sorted({text for part in parts if (text := str(part).strip(" \"'").lower())})


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    dotted: dict[str, Any] = {}
    for key, value in values.items():
        dotted |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return dotted


def nest(dotted: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in dotted.items():
        *sections, leaf = key.split(".")
        level = nested
        for section in sections:
            level = level.setdefault(section, {})
        level[leaf] = value
    return nested


def _with_table(dotted: Mapping[str, Any], table: str) -> dict[str, Any]:
    """For a setting whose keys are the user's: `table.KEY`, and text of the form KEY=VALUE,KEY=VALUE."""
    entries: dict[str, Any] = {}
    others: dict[str, Any] = {}
    for key, value in dotted.items():
        if key.startswith(f"{table}."):
            entries[key.removeprefix(f"{table}.")] = value
        elif key == table and isinstance(value, str):
            pairs = (part.rpartition("=") for part in value.split(",") if part.strip())
            entries |= {name.strip(): text for name, _, text in pairs}
        else:
            others[key] = value
    if "" in entries:
        raise InputError(f"Setting {table!r}: give names and values, as in NAME=2,OTHER=1.")
    return {table: entries} | others


def require_known(keys: Iterable[str], known: list[str]) -> None:
    for key in keys:
        if key not in known:
            same_leaf = [candidate for candidate in known if candidate.endswith(f".{key}")]
            nearest = same_leaf or difflib.get_close_matches(key, known, n=1, cutoff=0)
            raise InputError(f"Unknown setting {key!r}. Did you mean {' or '.join(map(repr, nearest))}?")


def _describe(problem: Mapping[str, Any]) -> str:
    # The value is left out: a source may hold a password.
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    cause = problem["msg"].removeprefix("Value error, ")
    return f"Setting {key!r}: {cause}." if key else f"Settings: {cause}."
