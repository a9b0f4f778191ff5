"""The baselines' settings."""

from pydantic import Field

from pipeline.config.section import ModelSettings


class NoSettings(ModelSettings):
    pass


class RecentPopularitySettings(ModelSettings):
    half_life_days: float | None = Field(
        None, gt=0, description="The age at which an event counts half. Empty: chosen on earlier windows."
    )
