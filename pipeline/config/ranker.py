"""The shared ranker's part of a recipe."""

from pydantic import Field

from pipeline.config.section import Section


class RankerSettings(Section):
    taste: bool = Field(True, description="Use the model's own view of the user: topics or factors.")
