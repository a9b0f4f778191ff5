"""The part of the state that is counted exactly at each fit, and stays as it is until the next."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipeline.data.log import Array, EventLog
from pipeline.kernels.simd import in_lanes
from pipeline.kernels.threads import serial_blas
from pipeline.models.base import MOST_REPEATS, without_many_repeats
from pipeline.models.directions import audience_directions
from pipeline.models.histories import Histories
from pipeline.models.popularity import ages
from pipeline.ranking.links import Links, find_links
from pipeline.ranking.opinions import Opinions

_LINK_HALF_LIFE = 0.25  # as a share of the log


class Networks(NamedTuple):
    together: Links
    following: Links
    company: Array  # items as unit vectors that are near when the same users had them
    opinions: Opinions

    @classmethod
    def of(cls, log: EventLog, weight: Array, threads: int) -> "Networks":
        """From the events whose `weight` shows interest."""
        kept = np.zeros(len(log), dtype=bool)
        kept[without_many_repeats(log, np.flatnonzero(weight > 0), weight, MOST_REPEATS)] = True
        opinions, items = Opinions.of(log, kept, threads), len(log.items)
        recency = np.zeros(len(log), np.float32)
        recency[kept] = np.exp2(-ages(log.time[kept]) / np.float32(_LINK_HALF_LIFE))
        everyone = Histories.of(replace(log, weight=recency), kept)

        def links(reach: int, fall: float, directed: bool) -> Links:
            closeness = np.arange(reach + 1).clip(1) ** -fall
            return find_links(everyone, items, everyone.weight, closeness, directed, threads)

        with serial_blas():
            company = in_lanes(audience_directions(everyone, items, 48))
        return cls(links(100, 0.5, directed=False), links(30, 1.0, directed=True), company, opinions)
