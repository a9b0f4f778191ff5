"""Settings for reading and validating a log."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import Field, create_model, field_validator

from pipeline.config.catalogue import CatalogueSettings
from pipeline.config.encoding import Encoding
from pipeline.config.event_fields import OPTIONAL_FIELDS
from pipeline.config.section import Section

UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds", "excel")
ORDERS = ("day-first", "month-first", "year-first")
NO_COLUMN = "none"

_NUMBER = r"""["']?(-?\d+(?:\.\d+)?)["']?"""
_RANGE = re.compile(rf"[\[(]?\s*{_NUMBER}\s*(?:,|;|:|-|–|\.\.|to|\s)\s*{_NUMBER}\s*[\])]?")


class _RequiredColumns(Section):
    user: str | None = Field(None, description="The user column: its name, or its position from 1.")
    item: str | None = Field(None, description="The item column: its name, or its position from 1.")
    timestamp: str | None = Field(None, description="The time column: its name, or its position from 1.")


_OPTIONAL_COLUMNS = {name: field.holds for name, field in OPTIONAL_FIELDS.items()}
_OPTIONAL_COLUMNS |= {
    "clicked": "whether shown items were clicked",
    "shown": "the items shown with each row's",
}
_OPTIONAL_COLUMNS |= {"title": "items' titles", "category": "items' categories"}

if TYPE_CHECKING:
    Columns = _RequiredColumns
else:
    Columns = create_model(
        "Columns",
        __base__=_RequiredColumns,
        **{
            name: (
                str | None,
                Field(None, description=f"The column of {what}: its name, position or `none`."),
            )
            for name, what in _OPTIONAL_COLUMNS.items()
        },
    )


class DataSettings(Section):
    """How a source is read and checked. These are top-level keys of a run's settings."""

    columns: Columns = Columns()
    encoding: Encoding = Field(
        "utf-8", description="The encoding of text files that are not UTF-8, such as cp1252."
    )
    timezone: str = Field("UTC", description="The zone of times that name none, such as Europe/Berlin.")
    time_format: str | None = Field(
        None,
        description="How times are written, where the column cannot tell: "
        f"{', '.join(ORDERS + UNITS)}, or a strptime format.",
    )
    guest_ids: tuple[str, ...] = Field((), description="User ids that stand for no user, such as NULL or 0.")
    no_item_ids: tuple[str, ...] = Field(
        (), description="Item ids that stand for no item, such as NULL or 0."
    )
    table: str | None = Field(None, description="The table or view to read from a database.")
    query: str | None = Field(None, description="The SQL query to read from a database, in place of a table.")
    where: str | None = Field(
        None, description="A SQL condition on the source's own columns. Only rows that meet it are read."
    )
    sheet: str | None = Field(None, description="The sheet to read from a workbook.")
    mirror: str | None = Field(None, description="An address or folder that holds the named sets' files.")
    rating_scale: tuple[float, float] | None = Field(
        None, description="The lowest and highest rating, such as 1,5."
    )
    off_scale: Literal["stop", "reject"] = Field(
        "stop", description="Whether a rating outside `rating_scale` stops the run or is a bad row."
    )
    max_rejected_share: float = Field(
        0.01, ge=0, le=1, description="The share of bad rows above which a run stops."
    )
    suites: tuple[str, ...] = Field(
        (), description="Your own Great Expectations suites: JSON files, or folders of them."
    )
    accept_data_change: bool = Field(False, description="Accept a log that does not continue the last one.")
    max_rows: int = Field(120_000_000, ge=1, description="The most rows that a source may have.")
    max_field_length: int = Field(
        1_000_000, ge=100, le=100_000_000, description="The most characters in a field or a line of text."
    )
    max_unpacked_gb: float = Field(20.0, gt=0, description="The most that a source may unpack to, in GB.")
    catalogue: CatalogueSettings = CatalogueSettings()

    @field_validator("rating_scale", mode="before")
    @classmethod
    def _scale_from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if match := _RANGE.fullmatch(value.strip()):
            return match.groups()
        raise ValueError("give the lowest and the highest rating, such as 1,5")

    @field_validator("rating_scale")
    @classmethod
    def _scale_rises(cls, scale: tuple[float, float] | None) -> tuple[float, float] | None:
        if scale and scale[0] >= scale[1]:
            raise ValueError("the lowest rating comes first, and must be below the highest")
        return scale

    @field_validator("suites", "guest_ids", "no_item_ids", mode="before")
    @classmethod
    def _parts_from_text(cls, value: Any) -> Any:
        if not isinstance(value, str | int | Path):
            return value
        if (text := str(value)).startswith('["'):
            return json.loads(text)
        return [part.strip() for part in text.strip("[]").split(",") if part.strip()]

    @field_validator("max_rejected_share", mode="before")
    @classmethod
    def _share_from_percent(cls, value: Any) -> Any:
        return float(value[:-1]) / 100 if isinstance(value, str) and value.endswith("%") else value

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        if name.upper() == "UTC":
            return "UTC"
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError("no such zone; give a name such as Europe/Berlin or America/New_York") from None
        return name

    @field_validator("time_format")
    @classmethod
    def _known_format(cls, name: str | None) -> str | None:
        if name is None or name in UNITS + ORDERS or "%" in name:
            return name
        raise ValueError(f"give one of {', '.join(ORDERS + UNITS)}, or a format such as %d/%m/%Y %H:%M")
