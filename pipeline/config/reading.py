"""Settings for reading and validating a log."""

from pydantic import Field

from pipeline.config.section import Section


class Columns(Section):
    user: str | None = Field(None, description="The user column, if its name is not recognised.")
    item: str | None = Field(None, description="The item column, if its name is not recognised.")
    rating: str | None = Field(None, description="The rating column, if its name is not recognised.")
    timestamp: str | None = Field(None, description="The time column, if its name is not recognised.")


class DataSettings(Section):
    """How a source is read and checked. These are top-level keys of a run's settings."""

    columns: Columns = Columns()
    encoding: str = Field("utf-8", description="The encoding of text files.")
    rating_scale: tuple[float, float] | None = Field(None, description="The lowest and highest rating.")
    accept_data_change: bool = Field(False, description="Accept a log that does not continue the last one.")
