"""D-LDA's recipe."""

from typing import Literal

from pydantic import Field

from pipeline.config.ranker import RankerSettings
from pipeline.config.section import ModelSettings


class DLDASettings(ModelSettings):
    topics: int = Field(48, ge=2, le=2000, description="The number of topics, K.")
    sweeps: int = Field(
        40, ge=1, le=100_000, description="Gibbs sweeps per chain. Ten make one pass of gensim."
    )
    chains: int = Field(3, ge=1, le=16, description="Chains whose answers are averaged.")
    delta_days: float | None = Field(
        None,
        gt=0,
        le=1e6,
        description="The smallest session width δ, in days. By default it is found from the log's gaps.",
    )
    delta_growth: float | None = Field(
        None,
        ge=1,
        le=100,
        description="Each further chain multiplies δ by this. At 1 all share their sessions. "
        "By default 8, or for a δ that is found, enough for the last chain to span the log.",
    )
    sessions: Literal["dynamic", "fixed", "single"] = Field(
        "dynamic", description="Sessions by clustering, as fixed windows of width δ, or one for each user."
    )
    decay: bool = Field(True, description="Later sessions weigh more in a user's profile.")
    counts: Literal["rating", "once"] = Field(
        "once", description="An event of the usual weight is one word, or 1 to 10 words by its rating."
    )
    alpha_sum: float = Field(
        3.0, ge=0.01, le=10_000, description="K × α: the prior on a session's topic mix, in words."
    )
    beta: float = Field(0.05, ge=1e-4, le=100, description="β: the prior on a topic's items.")
    engine: Literal["gibbs", "gensim"] = Field("gibbs", description="What fits the topics.")
    ranking: Literal["trend", "likelihood", "cosine", "walk"] = Field(
        "trend", description="By the reranker, P(item | profile), the paper's cosine, or a random walk."
    )
    predict_from: Literal["users", "items"] = Field("users", description="Whose neighbours predict a rating.")
    neighbours: int = Field(
        300, ge=1, le=20_000, description="The nearest users or items that predict a rating."
    )
    baseline: Literal["biases", "mean"] = Field(
        "biases",
        description="What neighbours' ratings deviate from: user and item biases, or their own mean.",
    )
    calibrate: bool = Field(
        True, description="With biases, scale the neighbours' deviation by how well it tells known ratings."
    )
    ranker: RankerSettings = RankerSettings()

    label = "D-LDA"
    prepare_task = "segment"
    search_space = {
        "topics": (16, 192),
        "delta_days": (0.01, 120.0),
        "alpha_sum": (0.5, 30.0),
        "beta": (0.01, 0.2),
    }
    presets = {
        "paper": {
            "delta_days": 280,
            "topics": 400,
            "sweeps": 200,
            "alpha_sum": 50,
            "beta": 0.01,
            "counts": "rating",
            "chains": 1,
            "ranking": "cosine",
            "neighbours": 300,
            "baseline": "mean",
        }
    }

    @property
    def session_prior(self) -> float:
        """α"""
        return self.alpha_sum / self.topics
