"""The reranker's part of a recipe. Each group of features can be switched off alone."""

from pydantic import Field

from pipeline.config.section import Section


class RankerSettings(Section):
    taste: bool = Field(True, description="Use the model's own view of the user: topics or factors.")
    kinship: bool = Field(
        True, description="Use how near an item is, in topics or factors, to what the user last had or liked."
    )
    company: bool = Field(True, description="Use whether an item's users also had the user's last items.")
    agreement: bool = Field(True, description="Use what a small TemporalMF makes of the user's ratings.")
    words: bool = Field(
        True, description="Use whether an item's title, category and text are like those of the user's items."
    )
    momentum: bool = Field(True, description="Use an item's age, and its popularity at several half-lives.")
    audience: bool = Field(True, description="Use who has an item: returning, light or seasoned users.")
    together: bool = Field(True, description="Use what others had together with the user's items.")
    following: bool = Field(True, description="Use what others had right after the user's last items.")
    habits: bool = Field(True, description="Let the user's activity and idle time change how features count.")
    repeats: bool = Field(
        True, description="Use the user's own past with an item, if lists may repeat items."
    )
    hidden_units: int = Field(
        32, ge=0, le=256, description="Units through which features interact. At 0 the score is log-linear."
    )
    windows: int = Field(
        4, ge=0, le=16, description="Earlier windows to learn on, each after a fit. At 0 weights are fixed."
    )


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
