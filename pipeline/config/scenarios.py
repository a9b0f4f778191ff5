"""Scenarios: the named widgets of a site, each with its own kind of list, length and rules."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from pipeline.config.rules import MAX_CONDITION, Repeats, RuleSettings, deny_file
from pipeline.config.section import Section, flatten
from pipeline.errors import InputError

MAX_LENGTH = 100
TRENDING_DAYS = 7.0
Kind = Literal["personal", "trending", "related", "together", "again"]


class Pin(Section):
    where: str = Field(min_length=1, max_length=MAX_CONDITION)
    ranks: tuple[Annotated[int, Field(ge=1)], ...] = Field(min_length=1)


class Scenario(RuleSettings):
    """Its rules hold beside the standing ones. Its variety and share of new items, if any, replace theirs."""

    kind: Kind = "personal"
    n: int = Field(10, ge=1, le=MAX_LENGTH)
    variety: float | None = Field(None, ge=0, le=1)  # type: ignore[assignment]
    new_items: float | None = Field(None, ge=0, le=0.5)  # type: ignore[assignment]
    boost: str | None = Field(None, min_length=1, max_length=MAX_CONDITION)
    pin: tuple[Pin, ...] = ()
    horizon: Literal["next", "later"] | None = None
    repeats: Repeats | None = None
    days: float | None = Field(None, gt=0, le=3650)
    reasons: bool = False

    @field_validator("pin", mode="before")
    @classmethod
    def _one_or_several(cls, pins: Any) -> Any:
        return [pins] if isinstance(pins, Mapping) else pins

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        ranks = [rank for pin in self.pin for rank in pin.ranks]
        if len(set(ranks)) < len(ranks):
            raise ValueError("a rank is pinned twice")
        if max(ranks, default=0) > self.n:
            raise ValueError(f"rank {max(ranks)} is pinned, but the list has only n = {self.n} items")
        if self.days is not None and self.kind != "trending":
            raise ValueError("only the kind trending takes `days`")
        if self.kind == "again" and self.repeats not in (None, "only"):
            raise ValueError("the kind again lists only repeats, so it takes no `repeats`")
        if self.kind not in ("personal", "again") and self.repeats == "only":
            raise ValueError("for a list of repeats only, use the kind again")
        if deny_file(self.deny):
            raise ValueError("its `deny` takes ids. For a file of ids, use rules.deny")
        return self

    @property
    def rules(self) -> RuleSettings:
        """Its filters and limits. New items get no share of a trending list, unless it says so itself."""
        stated = self.model_dump(include=set(RuleSettings.model_fields), exclude_none=True)
        return RuleSettings.model_validate({"new_items": 0} | stated if self.kind == "trending" else stated)

    @property
    def campaigns(self) -> list[str]:
        """The SQL of its boost and its pins."""
        return [*filter(None, [self.boost]), *(pin.where for pin in self.pin)]

    @property
    def options(self) -> dict[str, Any]:
        """What it gives the options that a request leaves out."""
        by_kind = {"again": "only", "trending": "mixed"}.get(self.kind)
        return {
            "n": self.n,
            "horizon": self.horizon,
            "repeats": self.repeats or by_kind,
            "reasons": self.reasons,
        }


def _parsed(values: Any) -> Any:
    """Parse each scenario, from nested tables or from keys such as `home.pin.where`."""
    if not isinstance(values, Mapping):
        raise ValueError("give a table for each, such as [scenarios.home]")
    found = {name: own for name, own in values.items() if isinstance(own, Scenario)}
    tables: dict[str, dict[str, Any]] = {}
    for key, value in flatten({name: values[name] for name in values if name not in found}).items():
        name, _, setting = key.partition(".")
        if not setting:
            raise ValueError(f"{name!r} must be a table, as in [scenarios.{name}]")
        tables.setdefault(name, {})[setting] = value
    for name, table in tables.items():
        pin = {key.removeprefix("pin."): table.pop(key) for key in list(table) if key.startswith("pin.")}
        try:
            found[name] = Scenario.parse(table | ({"pin": [pin]} if pin else {}))
        except InputError as error:
            raise ValueError(f"in {name!r}: {error}".rstrip(".")) from None
    return found


Scenarios = Annotated[
    dict[Annotated[str, Field(pattern=r"^[\w-]{1,64}$")], Scenario], BeforeValidator(_parsed)
]


class _Table(Section):
    scenarios: Scenarios = {}


def as_scenarios(values: Mapping[str, Any]) -> dict[str, Scenario]:
    """Return the scenarios that a table of tables describes, or raise an InputError."""
    return _Table.parse(
        {"scenarios": {name: own or {"kind": "personal"} for name, own in values.items()}}
    ).scenarios


def as_tables(scenarios: Mapping[str, Scenario]) -> dict[str, Any]:
    """Return the scenarios as JSON, from which `as_scenarios` makes them again."""
    return {name: scenario.model_dump(mode="json") for name, scenario in scenarios.items()}


def named(scenarios: Mapping[str, Scenario], name: str) -> Scenario:
    """Return one of the scenarios, or raise an InputError that lists them."""
    if name not in scenarios:
        known = (
            f"They are {', '.join(scenarios)}." if scenarios else "Add [scenarios.NAME] to the project file."
        )
        raise InputError(f"There is no scenario {name!r:.60}. {known}")
    return scenarios[name]
