"""The record of an experiment, and the assignment of users to its arms."""

import hashlib
from typing import Literal

from pydantic import BaseModel

from pipeline.config.experiment import Measure
from pipeline.data.ids import tidy, without_float

CHAMPION, CHALLENGER, BASELINE = "champion", "challenger", "baseline"
Verdict = Literal["champion", "challenger", "undecided"]


class Ending(BaseModel):
    time: int  # microseconds
    reason: str
    verdict: Verdict = "undecided"


class Experiment(BaseModel):
    """An experiment compares one model's champion with a challenger, on a share of the users."""

    format: Literal[1] = 1
    number: int
    id: str  # It is logged with each list, and salts the hash that assigns users.
    model: str
    challenger: int  # its version, which a run may replace with the same recipe on newer data
    is_popular: bool  # whether the challenger is the popularity baseline
    is_rollout: bool  # whether a run started it, so that the challenger is promoted if it wins
    recipes: tuple[str, str]  # digests of the champion's recipe and the challenger's, at the start
    share: float
    interleave: bool
    measure: Measure
    min_days: float
    max_days: float
    started: int  # microseconds
    ending: Ending | None = None
    announced: list[str] = []  # the kinds of news that the notifiers have had

    def includes(self, user: str) -> bool:
        """Return whether the user gets the challenger's lists, or interleaved ones."""
        return _is_among(user, self.id, self.share)


def is_on_baseline(name: str, user: str, share: float) -> bool:
    """Return whether the user is in the lasting share on the baseline. A larger share keeps its users."""
    return _is_among(user, f"{name} {BASELINE}", share)


def salted_hash(salt: str, text: str) -> int:
    """Return 64 bits that are the same in every process."""
    return int.from_bytes(hashlib.blake2b(f"{salt}\0{text}".encode(errors="replace"), digest_size=8).digest())


def plain_id(user: str) -> str:
    """Return the one spelling of an id that does not depend on any version's log: 12 for 12.0."""
    return without_float(tidy(user))


def _is_among(user: str, salt: str, share: float) -> bool:
    return salted_hash(salt, plain_id(user)) < share * 2**64
