"""Settings of the `study` DAG."""

from datetime import date
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from pipeline.config.section import Section

Kind = Literal["activity", "dlda", "temporalmf", "compare", "ablation"]
Split = Literal["time", "last-session", "random"]
System = Literal[
    "dlda",
    "dlda-paper",
    "temporalmf",
    "temporalmf-paper",
    "titemknn",
    "tuserknn",
    "timesvdpp",
    "elda",
    "pmf",
    "bptf",
    "socialmf",
    "tagmf",
    "ease",
    "als",
    "tifuknn",
    "sequential_rules",
    "recent_popularity",
    "own_frequent",
    "own_recent",
    "popularity",
    "biases",
]
STUDIES: tuple[str, ...] = get_args(Kind)
SPLITS: tuple[str, ...] = get_args(Split)
# The keys of a run's settings that only a study uses.
STUDY_ONLY = ("study", "trust", "tags")


def _grid(default: tuple[Any, ...], description: str) -> Any:
    return Field(default, min_length=1, max_length=20, description=description)


class StudySettings(Section):
    kind: Kind = Field("compare", description="Which study to run.")
    split: Split = Field(
        "time",
        description="What is held out. Each user's last session, and a random share, let the future in.",
    )
    cuts: int = Field(2, ge=1, le=8, description="Rolling cuts in time, each testing on `evaluation.window`.")
    last_session_days: float = Field(7.0, gt=0, le=1e6, description="The δ that finds users' last sessions.")
    paper_filter: bool = Field(
        False, description="Drop users with under 20 events and items with under 5, as the D-LDA paper does."
    )
    since: date | None = Field(None, description="The first day to use, in UTC, such as 2006-01-01.")
    until: date | None = Field(None, description="The last day to use, in UTC.")
    systems: tuple[System, ...] = Field((), description="The systems to run. Empty: all.")
    trials: int = Field(4, ge=1, le=60, description="Recipes tried for each system, its own among them.")
    tuning_cuts: int = Field(1, ge=1, le=4, description="Earlier windows that each trial is scored on.")
    window_days: float = Field(
        120.0, ge=0.01, le=1e6, description="The fixed window that sorts users into short, middle and long."
    )
    deltas: tuple[Annotated[float, Field(gt=0, le=1e6)], ...] = _grid(
        (1.0, 7.0, 60.0, 280.0), "The session widths δ to try, in days."
    )
    topics: tuple[Annotated[int, Field(ge=2, le=2000)], ...] = _grid(
        (16, 64, 400), "The numbers of topics to try."
    )
    neighbours: tuple[Annotated[int, Field(ge=1, le=20_000)], ...] = _grid(
        (10, 100, 300, 1000), "The numbers of D-LDA's neighbours to try."
    )
    factors: tuple[Annotated[int, Field(ge=1, le=512)], ...] = _grid(
        (5, 10, 20), "The numbers of factors to try."
    )
    network_weights: tuple[Annotated[float, Field(ge=0, le=1000)], ...] = _grid(
        (0.0, 0.25, 1.0, 4.0), "The networks' weights to try, as multiples of the tuned ones."
    )

    @field_validator("systems", "deltas", "topics", "neighbours", "factors", "network_weights", mode="before")
    @classmethod
    def _list_from_text(cls, value: Any) -> Any:
        if not isinstance(value, str | int | float):
            return value
        return [part.strip(" \"'") for part in str(value).strip("[]").split(",") if part.strip()]

    @field_validator("deltas", "topics", "neighbours", "factors", "network_weights")
    @classmethod
    def _rising(cls, values: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(values)))

    @model_validator(mode="after")
    def _dates_in_order(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise ValueError("`since` must not come after `until`")
        return self
