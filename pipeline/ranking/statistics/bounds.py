"""The bounds on the work that a long history causes."""

from typing import NamedTuple

from pipeline.data.log import EventLog
from pipeline.ranking.component import Statistic


class Sources(NamedTuple):
    """Each is the number of a user's last items whose links are followed in one of the item networks."""

    cooccurrence: int = 96
    transitions: int = 32


class Bounds(Statistic):
    """A model stores them, so that it keeps to those that its reranker was trained with."""

    name = "bounds"
    learned_type = Sources
    learned: Sources

    def fit(self, log: EventLog) -> Sources:
        return Sources()
