"""TemporalMF's recipe."""

from typing import Any, Literal

from pydantic import Field

from pipeline.config.section import Section


class TemporalMFSettings(Section):
    factors: int = Field(16, ge=1, le=512, description="The length of each user's and item's vector.")
    sweeps: int = Field(100, ge=1, description="Gibbs sweeps, or steps of gradient descent.")
    solver: Literal["gibbs", "map"] = Field("gibbs", description="Gibbs sampling, or gradient descent.")
    neighbours: int = Field(20, ge=0, description="Influencers kept for each user and item.")
    window_days: float = Field(30.0, gt=0, description="How soon one event must follow another to count.")


PAPER: dict[str, Any] = {"solver": "map", "factors": 10, "neighbours": 20}
