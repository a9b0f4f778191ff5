"""D-LDA's recipe."""

from typing import Any, Literal

from pydantic import Field

from pipeline.config.section import Section


class DLDASettings(Section):
    topics: int = Field(64, ge=2, le=2000, description="The number of topics, K.")
    sweeps: int = Field(100, ge=1, description="Gibbs sweeps per chain.")
    chains: int = Field(3, ge=1, description="Chains whose answers are averaged.")
    delta_days: float = Field(7.0, gt=0, description="The smallest session width δ, in days.")
    counts: Literal["rating", "once"] = Field("once", description="How often an event counts as a word.")
    ranking: Literal["trend", "likelihood", "cosine"] = Field("trend", description="How items are ranked.")
    engine: Literal["gibbs", "gensim"] = Field("gibbs", description="What fits the topics.")


PAPER: dict[str, Any] = {"delta_days": 280, "topics": 400, "counts": "rating", "chains": 1, "ranking": "cosine"}
