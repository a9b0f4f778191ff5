"""Settings for the log of served lists, and for crediting events to them."""

from pydantic import Field

from pipeline.config.section import Section


class ResultSettings(Section):
    window_hours: float = Field(
        24,
        ge=0,
        le=24 * 365,
        description="An event that names no list is credited to one that held its item at most this long "
        "before.",
    )
    keep_days: float = Field(
        60,
        ge=0,
        le=3650,
        description="How long servers keep served lists in their log. At 0 they log none.",
    )
