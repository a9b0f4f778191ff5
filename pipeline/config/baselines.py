"""The baselines' settings."""

from pydantic import Field

from pipeline.config.section import Section


class NoSettings(Section):
    pass


class RecentPopularitySettings(Section):
    half_life_days: float | None = Field(
        None, gt=0, description="The age at which an event counts half. Empty: chosen on earlier windows."
    )
