"""What lists may hold."""

import hashlib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from pipeline.config.section import Section

Repeats = Literal["none", "mixed", "only"]
MAX_CONDITION = 10_000
_TABLES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet", ".xlsx", ".gz", ".zip")


class RuleSettings(Section):
    deny: tuple[str, ...] = Field(
        (), description="Items that no list may hold: ids with commas, or a file. `[]` clears it."
    )
    where: str | None = Field(
        None,
        max_length=MAX_CONDITION,
        description="A SQL condition on the catalogue, which listed items must meet. `none` clears it.",
    )
    max_per: dict[str, Annotated[int, Field(ge=0)]] = Field(
        {},
        description="The most items of a list that may share a value in a column of the catalogue, such as "
        "category=2,brand=1, or one column as `rules.max_per.COLUMN`. 0 lifts a limit.",
    )
    variety: float = Field(
        0,
        ge=0,
        le=1,
        description="How far lists avoid the items that many lists hold, at a cost in accuracy.",
    )
    new_items: float = Field(
        0,
        ge=0,
        le=0.5,
        description="The share of each list that goes to new items, so that they earn events.",
    )
    max_impressions: int = Field(
        0,
        ge=0,
        description="Stop listing an item for a user who was shown it so many times in 30 days, and has "
        "shown no interest in it since. 0 sets no limit.",
    )

    @field_validator("deny", mode="before")
    @classmethod
    def _list_from_text(cls, value: Any) -> Any:
        if isinstance(value, int):
            return [value]
        if not isinstance(value, str):
            return value
        if deny_file(value):
            return [value]
        return [text for part in value.strip().strip("[]").split(",") if (text := part.strip(" \"'"))]

    @field_validator("where")
    @classmethod
    def _none_from_text(cls, value: str | None) -> str | None:
        return None if value is None or value.strip().lower() in ("", "none") else value

    @field_validator("max_per")
    @classmethod
    def _in_any_case(cls, limits: dict[str, int]) -> dict[str, int]:
        return {column.encode(errors="replace").lower().decode(): most for column, most in limits.items()}

    def along_with(self, other: "RuleSettings") -> "RuleSettings":
        """Both hold. A variety or a share of new items that `other` states replaces this one's."""
        conditions = [f"({where.strip().rstrip(';')}\n)" for where in (self.where, other.where) if where]
        both = {
            "deny": tuple(dict.fromkeys(self.deny + other.deny)),
            "where": " AND ".join(dict.fromkeys(conditions)) or None,
            "max_per": self.max_per
            | {key: min(most, self.max_per.get(key) or most) for key, most in other.max_per.items() if most},
            "max_impressions": min(filter(None, (self.max_impressions, other.max_impressions)), default=0),
        }
        both |= {key: getattr(other, key) for key in other.model_fields_set & {"variety", "new_items"}}
        return self.model_copy(update=both)

    def digest(self) -> str | None:
        """None where there is no rule."""
        stated = self.model_dump_json(exclude=None if self.max_impressions else {"max_impressions"})
        return hashlib.sha256(stated.encode()).hexdigest()[:20] if self.describe() else None

    def describe(self) -> list[str]:
        """Each rule that is set, as a setting."""
        deny = ",".join(self.deny[:10]) + ",..." * (len(self.deny) > 10)
        rules = {"deny": deny, "where": self.where, "variety": self.variety, "new_items": self.new_items}
        rules["max_impressions"] = self.max_impressions
        rules |= {f"max_per.{column}": most for column, most in self.max_per.items()}
        return [f"rules.{key}={value}" for key, value in rules.items() if value]


def deny_file(deny: Any, folder: Path = Path()) -> Path | None:
    """The file that a value of `deny` names, unless it is ids. A name like a table's need not exist."""
    if isinstance(deny, list | tuple) and len(deny) == 1:
        deny = deny[0]
    if not isinstance(deny, str) or "://" in deny or len(deny) > 250:
        return None
    path = folder / (Path(deny).expanduser() if deny.startswith("~/") else deny)
    return path if deny.lower().endswith(_TABLES) or path.is_file() else None
