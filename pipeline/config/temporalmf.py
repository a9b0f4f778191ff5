"""TemporalMF's recipe."""

from typing import Literal

from pydantic import Field

from pipeline.config.ranker import RankerSettings
from pipeline.config.section import ModelSettings, Section

# What TemporalMF adds to the paper's model. Each is a setting that can be switched off alone.
ADDITIONS = (
    "biases",
    "implicit",
    "activity",
    "drift",
    "trends",
    "own_noise",
    "own_scale",
    "ceiling",
    "local",
)


class FactorizationSettings(ModelSettings):
    """What TemporalMF shares with PMF, SocialMF and TagMF."""

    factors: int = Field(24, ge=1, le=512, description="The length of each user's and item's vector.")
    sweeps: int = Field(100, ge=1, le=100_000, description="Steps of gradient descent.")
    biases: bool = Field(True, description="Give each user and item a level of their own.")
    regularisation: float = Field(
        14.0,
        gt=0,
        le=1e6,
        description="Gradient descent's λ for vectors, with ratings scaled to a variance of 1. "
        "Gibbs sampling learns its own.",
    )
    step: float = Field(
        0.5, gt=0, le=100, description="Gradient descent's first step. Later steps adapt to the objective."
    )
    neighbours: int = Field(20, ge=0, le=500, description="Influencers kept for each user and item.")
    network_weight: float = Field(
        1.0,
        ge=0,
        le=1000,
        description="The pull toward influencers: a multiple of the strength that Gibbs sampling learns, "
        "or of `regularisation` in gradient descent.",
    )
    ranker: RankerSettings = RankerSettings()


class ALSSettings(Section):
    """The implicit loss, which is solved by alternating least squares."""

    factors: int = Field(64, ge=1, le=512, description="Implicit loss: the length of each vector.")
    sweeps: int = Field(6, ge=1, le=1000, description="Implicit loss: passes over the users and the items.")
    confidence: float = Field(
        8.0, gt=0, le=1e4, description="Implicit loss: what an event weighs, where a pair without one is 1."
    )
    regularisation: float = Field(40.0, ge=0.01, le=1e6, description="Implicit loss: λ.")
    half_life_events: float = Field(
        2.0,
        gt=0,
        le=1e6,
        description="Implicit loss: in lists, this many later events halve an event's extra weight.",
    )


class TemporalMFSettings(FactorizationSettings):
    sweeps: int = Field(60, ge=1, le=100_000, description="Gibbs sweeps, or steps of gradient descent.")
    loss: Literal["auto", "implicit"] = Field(
        "auto",
        description="What lists are learned from. `implicit` is who interacted with what. "
        "`auto` is the same, unless every event has a rating.",
    )
    als: ALSSettings = ALSSettings()
    solver: Literal["gibbs", "map"] = Field(
        "gibbs", description="Gibbs sampling, or gradient descent on the paper's objective."
    )
    networks: Literal["both", "users", "items", "none"] = Field(
        "both", description="Which influence networks to build."
    )
    window_days: float = Field(
        30.0, gt=0, le=36_500, description="How soon one event must follow another to count as influence."
    )
    shuffle_times: bool = Field(
        False, description="Build the networks from shuffled times, to see what the order of events earns."
    )
    implicit: bool = Field(
        True, description="Gibbs only: let who rated what, whatever the rating, inform biases and vectors."
    )
    activity: bool = Field(
        True, description="Gibbs only: let a user's or item's count and age inform its bias and vector."
    )
    drift: bool = Field(True, description="Gibbs only: let biases wander, over minutes up to years.")
    trends: bool = Field(
        True, description="Gibbs only: learn how ratings move with the date, and a user's and an item's age."
    )
    own_noise: bool = Field(True, description="Gibbs only: trust erratic users' and items' ratings less.")
    own_scale: bool = Field(
        True, description="Gibbs only: learn how strongly each user follows the general opinion of an item."
    )
    ceiling: bool = Field(
        True, description="Gibbs only: where over a third of ratings are the top one, read it as 'at least'."
    )
    local: bool = Field(
        True, description="Gibbs only: correct a prediction by the errors on the user's most similar items."
    )

    label = "TemporalMF"
    metric = "rmse"
    prepare_task = "build_networks"
    search_space = {
        "factors": [8, 14, 24, 46],
        "neighbours": [10, 20, 40],
        "window_days": (1.0, 1000.0),
        "network_weight": (0.25, 2.0),
        "own_scale": [True, False],
        "trends": [True, False],
        "als.factors": [32, 64, 128],
        "als.confidence": (3.0, 30.0),
    }
    presets = {
        "paper": dict.fromkeys(ADDITIONS, False)
        | {
            "solver": "map",
            "factors": 10,
            "neighbours": 20,
            "sweeps": 200,
            "regularisation": 0.5,
            "network_weight": 30.0,
            "window_days": 180.0,
        }
    }
