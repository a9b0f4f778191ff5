"""A small shop, as ranking sees it and as plain rows from which references are worked out.

Its log has ties, repeats, ratings, event types, refunds, impressions and titles. Its last events come live,
and bring items that only the catalogue knew.
"""

from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import pandas as pd

from pipeline.config.ranker import RankerSettings
from pipeline.data.catalogue import Catalogue
from pipeline.data.log import DAY, SECOND, EventLog
from pipeline.ranking.candidates.base import Offer
from pipeline.ranking.components import Components
from pipeline.ranking.feature_tables import feature_tables
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.queries import Queries
from tests.ranking.tables import context_and_scorer

WEIGHTS = {"view": 0.5, "favourite": 1.0, "cart": 1.5, "purchase": 3.0, "refund": -1.0, "impression": 0.0}
FEEDBACK = Feedback(exclude_seen=False, weights=WEIGHTS, targets=("purchase",))
MINUTE = 60 * SECOND
_USERS, _OLD_ITEMS, _NEW_ITEMS, _QUERIED_USERS = 60, 400, 4, 12


def _session(rng, user, start, length, choices):
    """Return a user's events at most two minutes apart, of which some tie."""
    times = start + np.cumsum(rng.integers(0, 3, length)) * MINUTE
    events = rng.choice(list(WEIGHTS), length, p=[0.42, 0.08, 0.13, 0.27, 0.06, 0.04])
    ratings = np.where(events == "purchase", rng.integers(1, 6, length), np.nan)
    items = [f"i{item:03}" for item in rng.choice(choices, length)]
    return zip([f"u{user:02}"] * length, items, times, ratings, events, strict=True)


def _log(events):
    user, item, time, rating, event = map(np.array, zip(*events, strict=True))
    position = np.where(event == "impression", 1 + time // MINUTE % 7, np.nan)
    return EventLog.from_columns(user, item, time, rating, event=event, position=position)


def _impressions(events):
    """Return impressions that led to some of these events, and a few at the end that led to none."""
    shown = [(user, item, time - MINUTE) for user, item, time, *_ in events[::3]]
    end = max(time for _, _, time, *_ in events)
    shown += [(f"u{at % 5:02}", f"i{at % 7:03}", end - at // 3 * 4 * MINUTE) for at in range(60)]
    return [(*each, np.nan, "impression") for each in shown]


@cache
def logs():
    """Return the log that is fitted, and the one that comes live."""
    rng, fitted, live = np.random.default_rng(0), [], []
    # Each user chooses among a few favourites, the popular items and the long tail.
    choices = [
        np.r_[
            np.repeat(rng.integers(0, _OLD_ITEMS, 4), 6), rng.integers(0, 12, 20), rng.choice(_OLD_ITEMS, 50)
        ]
        for _ in range(_USERS)
    ]
    for user in range(_USERS):
        for hour in rng.choice(np.arange(0, 40 * 24, 6), rng.integers(2, 14), replace=False):
            fitted += _session(rng, user, hour * 60 * MINUTE, rng.integers(2, 12), choices[user])
    # Users take turns, so that each stays within their quota of live traffic.
    for turn, user in enumerate([*range(3, _USERS)] * 2):
        new = np.repeat(np.arange(_NEW_ITEMS) + _OLD_ITEMS, 5)
        live += _session(rng, user, 41 * DAY + turn // 2 * 45 * MINUTE, 3, np.r_[choices[user], new])
    fitted, live = fitted + _impressions(fitted), live + _impressions(live)
    words = [f"word{at}" for at in range(40)]
    items = range(_OLD_ITEMS + _NEW_ITEMS)
    columns = {
        "title": [" ".join(rng.choice(words, 3)) if at % 9 else "" for at in items],
        "price": [str(1 + at % 50) for at in items],
        "vendor": [f"{'bB'[at % 2]}rand {at % 25}" if at % 8 else "" for at in items],
        "author": [f"writer {at % 60}" + f"|editor {at % 4}" * (at % 3 == 0) for at in items],
        "discount": [str(at % 7) for at in items],
    }
    return replace(_log(fitted), catalogue=Catalogue.of([f"i{at:03}" for at in items], columns)), _log(live)


class Shop:
    """Arrays by item have an entry for each of the state's codes."""

    def __init__(self):
        self.log, self.live = logs()
        self.context, self.scorer = context_and_scorer(self.log, FEEDBACK)
        self.state, self.components = self.context.state, Components.chosen(RankerSettings(), FEEDBACK)
        self.context.fit(self.components.kinds)
        self.context.add(*self.state.encode(self.live))
        self.items, self.now = len(self.state.items), int(self.live.time[-1]) + 5 * MINUTE

        rows = pd.concat([self._rows(self.log, False), self._rows(self.live, True)])
        self.shown = rows[rows["weight"] == 0]
        rows = rows[rows["weight"] != 0].reset_index(drop=True)
        liked = rows[rows["weight"] > 0]
        rows["previous_time"] = liked.groupby(["user", "item"])["time"].shift()
        rows["is_interaction"] = (rows["weight"] > 0) & ~(rows["time"] - rows["previous_time"] < DAY)
        self.clock = rows["time"][rows["is_interaction"]].to_numpy()
        # An event's age is the number of interactions from its time on.
        self.rows = rows.assign(age=self.age_at(rows["time"]))
        self.interactions = self.rows[rows["is_interaction"]]
        self.fitted_interactions = int((~self.interactions["is_live"]).sum())
        self.timelines = {user: own.to_records(index=False) for user, own in self.rows.groupby("user")}
        self.users = [User(self, code) for code in range(_QUERIED_USERS)]

    def _rows(self, log, is_live):
        rows = log.to_frame().assign(time=log.time, is_live=is_live).drop(columns="timestamp")
        codes = {"user": self.state.users.lookup(rows["user"]), "item": self.state.items.lookup(rows["item"])}
        return rows.assign(weight=rows["event"].astype(object).map(WEIGHTS), **codes)

    def age_at(self, time):
        return len(self.clock) - np.searchsorted(self.clock, time)

    def by_item(self, values):
        """Return a Series by item code as an array, with 0 for the items that it lacks."""
        return values.astype(float).reindex(range(self.items), fill_value=0).to_numpy()

    def padded(self, array):
        """Return a fitted array with zeros for the items that came after the fit."""
        return np.pad(array.astype(float), [(0, self.items - len(array)), *[(0, 0)] * (array.ndim - 1)])

    def queries(self, exclude_seen=False, state=None):
        """Return each user's query for later, and then each one's for the next item."""
        state, users = state or self.state, np.tile(np.arange(_QUERIED_USERS, dtype=np.int32), 2)
        is_next = np.arange(len(users)) >= _QUERIED_USERS
        queries = Queries.at_present(
            state, state.timelines(users), is_next, self.now, exclude_seen=exclude_seen
        )
        return queries.for_model(self.scorer)

    @property
    def cases(self):
        """Each query's user, and whether it is for the next item."""
        return [(user, is_next) for is_next in (False, True) for user in self.users]

    @cached_property
    def table(self):
        """The feature table, in which every item that no source offered is backfill."""
        queries = self.queries()
        everything = Offer(np.tile(np.arange(self.items), (len(queries), 1)))
        models = [(self.scorer, self.components)]
        return next(feature_tables(self.context, queries, models, lambda candidates: [everything]))


class User:
    """One user's rows, with their sessions counted back from the last, and their history weights."""

    def __init__(self, shop, code):
        self.shop, self.code = shop, code
        rows = shop.rows[shop.rows["user"] == code]
        session = (rows["time"].diff() > 30 * MINUTE).cumsum()
        self.rows = rows = rows.assign(session=session.max() - session)
        self.liked_rows = liked = rows[rows["weight"] > 0]

        latest = liked[liked["time"] == liked.groupby("item")["time"].transform("max")]
        size = np.sqrt(latest.groupby("item")["weight"].max())
        latest = latest.drop_duplicates("item").set_index("item")
        later = latest["time"].rank(method="min", ascending=False) - 1
        behind = later + (latest["time"].map(rows["time"].value_counts()) - 1) / 2
        refunded = rows[rows["weight"] < 0].groupby("item")["time"].max().reindex(latest.index)
        size = size.reindex(latest.index).mask(refunded >= latest["time"], 0)
        liking = np.exp((latest["rating"] - rows["rating"].max()) / np.nanstd(shop.log.rating)).fillna(0.5)
        self.last, self.recent, self.lasting, self.liked = (
            shop.by_item(weights / weights.sum())
            for weights in (
                size / (1 + later) / (1 + behind) ** 1.5,
                size / (2 + behind) ** 1.25,
                size * np.sqrt(liking) / (10 + behind),
                size * liking,
            )
        )
        self.weighted_times = latest["time"][size > 0]  # by item

    def query(self, is_next):
        return self.code + _QUERIED_USERS * is_next

    def shared_candidates(self, is_next):
        """Return the candidates that are the same for every model, to which some features are scaled."""
        candidates, query = self.shop.table.candidates, self.query(is_next)
        return candidates.item[query, : candidates.shared[query]]


@cache
def shop():
    return Shop()
