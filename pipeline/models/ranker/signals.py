"""What the ranker knows about an item, a user and the two together.

Ages are measured on the log's own clock: an event's age is the share of the log that came after it. So
the same half-lives suit a week of clicks and a decade of reviews, and a stray timestamp is one event.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.config.ranker import RankerSettings
from pipeline.data.log import DAY, Array, EventLog
from pipeline.models.fallback import recent_popularity
from pipeline.models.histories import Histories, offsets, spans
from pipeline.models.logarithm import log_in_place
from pipeline.models.ranker.crowds import CROWDS, crowd_vectors
from pipeline.models.ranker.links import Links, find_links, follow, tied_runs
from pipeline.models.threads import kernel

# Each signal's group, in the order of the columns. Changing these changes the stored format.
ITEM_SIGNALS = {
    "trend": "trend",
    "count": "momentum",
    "count_2048th": "momentum",
    "count_512th": "momentum",
    "count_128th": "momentum",
    "count_32nd": "momentum",
    "count_8th": "momentum",
    "age": "momentum",
    "returning_64th": "audience",
    "returning_4th": "audience",
    "light_64th": "audience",
    "light_4th": "audience",
    "depth": "audience",
    "rating": "quality",
}
USER_SIGNALS = dict.fromkeys(["events", "lately", "idle", "tenure", "usual_count", "usual_age"], "habits")
PAIR_SIGNALS = {
    "taste": "taste",
    "like_last": "kinship",
    "like_liked": "kinship",
    "together": "together",
    "following": "following",
    "company": "company",
    "agreement": "agreement",
}
REPEAT_SIGNALS = dict.fromkeys(["had", "times", "times_lately", "last_had", "repeat_rate"], "repeats")
SIGNALS = ITEM_SIGNALS | USER_SIGNALS | PAIR_SIGNALS | REPEAT_SIGNALS

KINSHIP = ("like_last", "like_liked")
_USUAL = [list(ITEM_SIGNALS).index(name) for name in ("count", "age")]
_LAST_EVENTS = 256
_LINK_SCALE = np.float32(100)
# For each network: the most events from one end of a link to the other, and how fast closeness falls.
_NETWORKS = {"together": (100, 0.5), "following": (30, 1.0)}
_LINK_HALF_LIFE = 0.25


def _ages(log: EventLog, time: Array) -> Array:
    return np.asarray(1 - np.searchsorted(log.time, time, side="right") / len(log))


def measure(
    log: EventLog, everyone: Histories, half_life_days: float, settings: RankerSettings, threads: int
) -> dict[str, Array]:
    """All that `Signals` needs to know of a log, as arrays to store."""
    items = len(log.items)
    age = _ages(log, log.time)[np.argsort(log.user, kind="stable")]
    columns = _item_signals(log, everyone, age, half_life_days)
    pairs = np.sort(log.item.astype(np.int64) << 32 | log.user)
    takers = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] >> 32)
    arrays = {
        "items": np.stack([columns[name] for name in ITEM_SIGNALS], axis=1, dtype=np.float32),
        "rating_spread": np.array(1.0 if log.rating is None else log.rating.std() + 1e-9),
        "repeat_rate": np.log((np.bincount(log.item) + 2) / (takers + 2)).astype(np.float32),
    }
    for name, (reach, fall) in _NETWORKS.items():
        links = Links.none(items)
        if getattr(settings, name):
            closeness, weight = np.arange(reach + 1).clip(1) ** -fall, np.exp2(-age / _LINK_HALF_LIFE)
            links = find_links(everyone, items, weight, closeness, name == "following", threads)
        arrays |= {f"{name}.{field}": array for field, array in links._asdict().items()}
    return arrays | crowd_vectors(everyone, items, settings, threads)


def _item_signals(log: EventLog, everyone: Histories, age: Array, half_life_days: float) -> dict[str, Array]:
    def total(weight: Array) -> Array:
        return np.bincount(everyone.item, weight)

    count = np.bincount(everyone.item)
    signals = {
        "trend": np.log(recent_popularity(log, half_life_days) + 0.1 + count / count.max()),
        "count": np.log(count),
    }
    for name, rate in (("2048th", 2048), ("512th", 512), ("128th", 128), ("32nd", 32), ("8th", 8)):
        signals[f"count_{name}"] = np.log(total(np.exp2(-rate * age)) + 0.3)
    oldest = np.zeros(len(count))
    np.maximum.at(oldest, everyone.item, age)
    signals["age"] = np.log(oldest + 0.003)

    first = everyone.start[everyone.row]
    returning = everyone.time - everyone.time[first] >= DAY
    lightness = everyone.lengths[everyone.row] ** -0.5
    for name, rate in (("64th", 64), ("4th", 4)):
        weight = np.exp2(-rate * age)
        signals[f"returning_{name}"] = np.log(total(weight * returning) + 0.5)
        signals[f"light_{name}"] = np.log(total(weight * lightness) + 0.1)
    depth = np.log(np.add(*tied_runs(everyone)) / 2 - first + 1)
    signals["depth"] = total(depth - depth.mean()) / (count + 3)

    rating = np.nan_to_num(everyone.rating)
    signals["rating"] = total((rating - rating.mean()) / (rating.std() + 1e-9)) / (count + 5)
    return signals


class Trail(NamedTuple):
    """The users' last events, and each one's share in each of the PAIR_SIGNALS after taste."""

    row: Array
    item: Array
    weights: dict[str, Array]


@dataclass(frozen=True, eq=False)
class Signals:
    """No row of the histories may be empty."""

    log: EventLog
    arrays: Mapping[str, Array]

    @cached_property
    def links(self) -> dict[str, Links]:
        return {
            name: Links(*(self.arrays[f"{name}.{field}"] for field in Links._fields)) for name in _NETWORKS
        }

    def trail(self, histories: Histories) -> Trail:
        end = histories.start[1:]
        low, high = tied_runs(histories)
        first = low[
            end - np.minimum(histories.lengths, _LAST_EVENTS)
        ]  # Events that tie are all in or all out.
        at = spans(first, end - first)
        row, start = histories.row[at], offsets(end - first)[:-1]
        later = (end[row] - (low[at] + high[at] + 1) / 2).astype(np.float32)
        rating = histories.rating[at]
        below_best = (np.fmax.reduceat(rating, start)[row] - rating) / self.arrays["rating_spread"]
        liking = np.exp(-np.fmin(below_best, 5), dtype=np.float32)
        liking[np.isnan(rating)] = 0.5
        recency = 1 / (2 + later)
        weights = {
            "like_last": recency,
            "like_liked": liking,
            "together": liking**0.5 / (10 + later),
            "following": recency**1.5,
        }
        shares = {name: weight / np.add.reduceat(weight, start)[row] for name, weight in weights.items()}
        shares |= {"company": shares["like_last"], "agreement": shares["like_liked"]}
        return Trail(row, histories.item[at], shares)

    def of_users(self, histories: Histories) -> Array:
        """Rows × USER_SIGNALS."""
        first, time, lengths = histories.start[:-1], histories.time, histories.lengths
        last_time = time[histories.start[1:] - 1]
        lately = time >= self.log.time[len(self.log) * 15 // 16]
        columns = [
            np.log(lengths),
            np.log1p(np.add.reduceat(lately, first, dtype=np.int64)),
            np.log(_ages(self.log, last_time) + 0.001),
            np.log(np.minimum((last_time - time[first]) / DAY, 3650) + 0.1),
            *(np.add.reduceat(self.arrays["items"][:, at][histories.item], first) / lengths for at in _USUAL),
        ]
        return np.stack(columns, axis=1, dtype=np.float32)

    def fill_links(self, trail: Trail, out: Array) -> None:
        """Together and following × rows × items."""
        for sums, (name, links) in zip(out, self.links.items(), strict=True):
            sums.fill(1)
            follow(links, trail.row, trail.item, trail.weights[name] * _LINK_SCALE, sums)
            log_in_place(sums)

    def fill_kinship(self, trail: Trail, sources: Array, targets: Array, out: Array) -> None:
        """Like the last and like the liked × rows × items."""
        rows = out.shape[1]
        blends: Array = np.zeros((len(KINSHIP), rows, sources.shape[1]), dtype=np.float32)
        for at, name in enumerate(KINSHIP):
            _add_rows(sources, trail.row, trail.item, trail.weights[name], blends[at])
        # For one user, two matrix-vector products are much quicker than one product of matrices.
        if rows > 1:
            blends, out = blends.reshape(-1, sources.shape[1]), out.reshape(-1, len(targets))
        log_in_place(np.matmul(blends, targets.T, out=out))

    def fill_crowds(self, trail: Trail, out: Array) -> None:
        """CROWDS × rows × items: the mean cosine with the row's items."""
        for cosines, name in zip(out, CROWDS, strict=True):
            vectors = self.arrays[name]
            blend = np.zeros((len(cosines), vectors.shape[1]), dtype=np.float32)
            _add_rows(vectors, trail.row, trail.item, trail.weights[name], blend)
            np.matmul(blend, vectors.T, out=cosines)

    def of_repeats(self, histories: Histories) -> tuple[Array, Array, Array]:
        """Each row and item that the row has had, and their REPEAT_SIGNALS. For other items these are 0."""
        pairs, pair = np.unique(histories.row.astype(np.int64) << 32 | histories.item, return_inverse=True)
        row, item = pairs >> 32, pairs & 0xFFFFFFFF
        age, newest = _ages(self.log, histories.time), np.ones(len(pairs))
        np.minimum.at(newest, pair, age)
        columns = [
            np.ones(len(pairs)),
            np.log(np.bincount(pair)),
            np.log1p(np.bincount(pair, np.exp2(-8 * age))),
            -np.log(newest + 0.003),
            self.arrays["repeat_rate"][item],
        ]
        return row, item, np.stack(columns, axis=1, dtype=np.float32)


@kernel
def _add_rows(vectors: Array, row: Array, item: Array, weight: Array, sums: Array) -> None:
    for event in range(len(row)):
        own_row, own_item, own_weight = np.uint64(row[event]), np.uint64(item[event]), weight[event]
        for k in range(vectors.shape[1]):
            sums[own_row, k] += own_weight * vectors[own_item, k]


@dataclass(frozen=True, eq=False)
class Evidence:
    """Every signal for a block of users."""

    items: Array  # items × ITEM_SIGNALS
    users: Array  # rows × USER_SIGNALS
    pairs: tuple[Array, ...]  # rows × items, for each of PAIR_SIGNALS
    repeats: tuple[Array, Array, Array] | None

    def table(self, row: Array, item: Array) -> Array:
        """Pairs × SIGNALS."""
        repeats = np.zeros((len(row), len(REPEAT_SIGNALS)), dtype=np.float32)
        if self.repeats:
            had_row, had_item, values = self.repeats
            had, asked = had_row << 32 | had_item, row.astype(np.int64) << 32 | item
            at = np.searchsorted(had, asked).clip(max=len(had) - 1)
            repeats = values[at] * (had[at] == asked)[:, None]
        pairs = np.stack([signal[row, item] for signal in self.pairs], axis=1)
        return np.hstack([self.items[item], self.users[row], pairs, repeats])
