"""The settings of experiments on live traffic."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from pipeline.config.models import DEFAULT_FOR_LISTS, trained_models
from pipeline.config.schedules import Cron
from pipeline.config.section import Section

Measure = Literal["clicks", "conversions", "revenue"]
POPULAR = "popular"  # in place of a challenger's version
_SHARE_IN_A_SPLIT = 0.05


class ExperimentSettings(Section):
    rollout: bool = Field(
        False,
        description="Whether a new recipe that passes the gate starts as a challenger, and is promoted only "
        "when live traffic says so.",
    )
    model: str = Field(
        DEFAULT_FOR_LISTS,
        description="The model whose lists the site shows. Rollouts and `baseline_share` apply to it alone.",
    )
    share: float | None = Field(
        None,
        gt=0,
        le=1,
        description="The share of users who get the challenger's lists, or interleaved ones. "
        f"By default it is {_SHARE_IN_A_SPLIT}, and 1 with `interleave`.",
    )
    interleave: bool = Field(False, description="Whether to mix both arms' items in each list.")
    measure: Measure = Field("clicks", description="What the arms are compared by, per user.")
    min_days: float = Field(
        7, ge=0, description="The days before a rollout may be promoted. Harm stops it at any time."
    )
    max_days: float = Field(28, gt=0, description="The days after which an experiment is stopped.")
    baseline_share: float = Field(
        0, ge=0, le=0.5, description="The share of users who always get the popularity baseline's lists."
    )
    schedule: Cron = Field("0 * * * *", description="When the DAG `monitor` runs: a cron expression, in UTC.")

    @property
    def chosen_share(self) -> float:
        return self.share or (1.0 if self.interleave else _SHARE_IN_A_SPLIT)

    def retention_fault(self, keep_days: float) -> str | None:
        """Return why an experiment cannot run if served lists are kept for so many days, or else None."""
        if keep_days >= self.max_days:
            return None
        return (
            f"results.keep_days={keep_days:g} would delete an experiment's lists before it ends; "
            f"it must be at least experiment.max_days, which is {self.max_days:g}"
        )

    @field_validator("model")
    @classmethod
    def _is_trained(cls, model: str) -> str:
        if model not in trained_models():
            raise ValueError(f"choose from {', '.join(trained_models())}")
        return model

    @model_validator(mode="after")
    def _can_be_decided(self) -> Self:
        if self.share == 1 and not self.interleave:
            raise ValueError("a share of 1 leaves the champion no users; give less, or interleave")
        if self.rollout and self.min_days > self.max_days:
            raise ValueError("min_days must be at most max_days, or no rollout could be promoted")
        return self
