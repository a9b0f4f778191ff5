"""The reranker's part of a recipe. Each group of features can be switched off alone."""

from typing import Any

from pydantic import Field, field_validator

from pipeline.config.section import Section, names_in


class RankerSettings(Section):
    taste: bool = Field(True, description="Use the model's own view of the user: topics or factors.")
    kinship: bool = Field(
        True,
        description="Use how near an item is, in topics or factors, to the user's last or best rated items.",
    )
    company: bool = Field(True, description="Use whether an item's users also chose the user's last items.")
    agreement: bool = Field(True, description="Use what a small TemporalMF predicts from the ratings.")
    words: bool = Field(
        True, description="Use whether an item's title, category and text are like those of the user's items."
    )
    momentum: bool = Field(True, description="Use an item's age, and its popularity at several half-lives.")
    audience: bool = Field(True, description="Use an item's popularity among returning and light users.")
    together: bool = Field(True, description="Use what others chose together with the user's items.")
    following: bool = Field(True, description="Use what others chose right after the user's last items.")
    habits: bool = Field(True, description="Let the user's activity and idle time change how features count.")
    repeats: bool = Field(
        True, description="Use the user's own past with an item, if lists may repeat items."
    )
    without: str = Field(
        "",
        description="Further feature groups and candidate sources to leave out, as in funnel,own.",
    )
    hidden_units: int = Field(
        32, ge=0, le=256, description="Units through which features interact. At 0 the score is log-linear."
    )
    windows: int = Field(
        4, ge=0, le=16, description="Earlier windows to learn on, each after a fit. At 0 weights are fixed."
    )

    def uses(self, name: str) -> bool:
        """Tell whether the feature group or candidate source of this name is on."""
        return name not in names_in(self.without) and (name not in FEATURE_GROUPS or getattr(self, name))

    @field_validator("without", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return ",".join(names_in(value or ""))


FEATURE_GROUPS = (
    "taste",
    "kinship",
    "company",
    "agreement",
    "words",
    "momentum",
    "audience",
    "together",
    "following",
    "habits",
    "repeats",
)
