"""The base of the models that rank through the shared ranker."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from pipeline.config.ranker import RankerSettings
from pipeline.data.log import Array, EventLog
from pipeline.models.base import Arrays, Recommender, Settings
from pipeline.models.fallback import choose_half_life
from pipeline.models.histories import Histories
from pipeline.models.ranker import reasons
from pipeline.models.ranker.learning import Lessons, draw_lessons, learn, prior_weights
from pipeline.models.ranker.scorer import Scorer, Weights
from pipeline.models.ranker.signals import PAIR_SIGNALS, SIGNALS, Evidence, Signals, measure
from pipeline.models.threads import blocks, run_jobs
from pipeline.models.windows import Window, window

# Windows run to the end of the log. Their starts crowd toward it, and reach this share of the log back.
_FARTHEST_BACK = 0.35
_WINDOW_FADE = 0.85
_MOST_USERS = 9000


class RankedRecommender(Recommender[Settings]):
    """A model that supplies taste, and leaves it to the ranker how much that counts beside trends.

    Its settings have a field `ranker: RankerSettings`. The ranker learns on earlier windows of the log.
    For each it fits a copy of the model on the window's past, with `_rehearsal_changes`, and calls only
    `_prepare`, `_fit`, `_taste` and `_kinship_factors` on it.
    """

    def _taste(self, histories: Histories) -> Array:
        """Rows × items, float32: how well each item suits the user, popularity aside. No row is empty.

        The scale must be the same from fit to fit. One like that of a log-odds ratio suits tiny logs best.
        """
        raise NotImplementedError

    def _kinship_factors(self) -> tuple[Array, Array]:
        """Two items × anything arrays: sources[j] · targets[i] > 0 is how much having j speaks for i.

        1 means not at all. By default it is 1 + 0.9 × the cosine of `_item_vectors`.
        """
        vectors, ones = self._unit_item_vectors, np.ones((len(self.log.items), 1), dtype=np.float32)
        if vectors is None:
            return ones, ones
        return np.hstack([ones, 0.9 * vectors]), np.hstack([ones, vectors])

    def _explain_taste(self, history: Histories, items: Array) -> list[str]:
        """For one user, a phrase per item that names the topic or influencers behind its taste."""
        return ["suits this user's taste"] * len(items)

    def _rehearsal_changes(self) -> dict[str, Any]:
        """Changes to the settings that make a fit several times cheaper, and its taste much the same."""
        return {}

    @property
    def _ranker_settings(self) -> RankerSettings:
        return getattr(self.settings, "ranker", RankerSettings())

    def _fit_ranking(self, log: EventLog, seed: int, threads: int) -> Arrays:
        settings = self._ranker_settings
        half_life = choose_half_life(log, self.exclude_seen)
        used = np.array([getattr(settings, group, True) for group in SIGNALS.values()])
        weights, usual = prior_weights(used), np.zeros(len(SIGNALS), dtype=np.float32)
        parts = list(self._lessons(half_life, weights, seed, threads))
        users = sum(len(part.gain) for part in parts)
        if users:
            lessons = Lessons(*(np.concatenate(column) for column in zip(*parts, strict=True)))
            rng = np.random.default_rng(seed)
            weights, usual, self.curves["ranker_loss"] = learn(
                lessons, weights, used, settings.hidden_units, rng
            )
        self.facts |= {"half_life_days": half_life, "ranker_users": users}
        self.facts |= {
            f"weight_{name}": float(w)
            for name, w in zip(SIGNALS, weights.linear, strict=True)
            if name in PAIR_SIGNALS or name == "trend"
        }
        arrays = (
            measure(log, self.histories, half_life, settings, threads) | weights._asdict() | {"usual": usual}
        )
        return super()._fit_ranking(log, seed, threads) | _prefixed(arrays)

    def _lessons(self, half_life: float, prior: Weights, seed: int, threads: int) -> Iterator[Lessons]:
        count = self._ranker_settings.windows
        for back in range(count):
            first = 1 - _FARTHEST_BACK * ((back + 1) / count) ** 1.3
            found = window(self.log, first, 1, self.exclude_seen, _MOST_USERS // count, newcomers=False)
            if found:
                rehearsal = self._rehearsal(found.past, half_life, seed, threads)
                yield from rehearsal._lessons_of(found, prior, seed, back)
                del found, rehearsal  # before the next ones are built

    def _rehearsal(self, past: EventLog, half_life: float, seed: int, threads: int) -> Self:
        model = type(self)(self.settings.changed(self._rehearsal_changes()))
        model._begin(past, self.exclude_seen, threads)
        if self._ranker_settings.taste or self._ranker_settings.kinship:
            model.arrays |= model._fit(past, model._prepare(past, seed, threads), seed, threads)
        model.arrays |= _prefixed(measure(past, model.histories, half_life, self._ranker_settings, threads))
        return model

    def _lessons_of(self, found: Window, prior: Weights, seed: int, back: int) -> list[Lessons]:
        # A hit is worth what it adds to NDCG, and less where a user had more items than a list holds.
        worth = _WINDOW_FADE**back / found.ideal(10) / np.sqrt(np.maximum(1, found.totals / 10))

        def draw(block: slice) -> Lessons:
            rows = np.arange(block.start, block.stop)
            histories, row = found.histories.take(rows), np.repeat(rows, np.diff(found.start)[block])
            gain = np.zeros((len(rows), len(self.log.items)), dtype=np.float32)
            gain[row - block.start, found.wanted[found.start[block.start] : found.start[block.stop]]] = worth[
                row
            ]
            rng = np.random.default_rng([seed, back, block.start])
            return draw_lessons(
                self._evidence(histories), histories if self.exclude_seen else None, gain, prior, rng
            )

        return run_jobs(draw, blocks(len(worth), self._rows_per_block), self.threads)

    @cached_property
    def _ranker_arrays(self) -> Arrays:
        return {
            name.removeprefix("ranker."): array
            for name, array in self.arrays.items()
            if name.startswith("ranker.")
        }

    @cached_property
    def _signals(self) -> Signals:
        return Signals(self.log, self._ranker_arrays)

    @cached_property
    def _scorer(self) -> Scorer:
        arrays = self._ranker_arrays
        return Scorer(Weights(*(arrays[field] for field in Weights._fields)), arrays["items"])

    @cached_property
    def _kinship(self) -> tuple[Array, Array]:
        sources, targets = self._kinship_factors()
        return np.ascontiguousarray(sources, np.float32), np.ascontiguousarray(targets, np.float32)

    def _evidence(self, histories: Histories) -> Evidence:
        settings, signals = self._ranker_settings, self._signals
        trail = signals.trail(histories)
        # The allocator keeps one large array for the next block, where it would hand several back.
        pairs = np.empty((len(PAIR_SIGNALS), len(histories), len(self.log.items)), dtype=np.float32)
        taste, kinship, links, crowds = pairs[0], pairs[1:3], pairs[3:5], pairs[5:]
        taste[:] = self._taste(histories) if settings.taste else 0
        if settings.kinship:
            signals.fill_kinship(trail, *self._kinship, kinship)
        else:
            kinship.fill(0)
        signals.fill_links(trail, links)
        signals.fill_crowds(trail, crowds)
        return Evidence(
            items=signals.arrays["items"],
            users=signals.of_users(histories),
            pairs=tuple(pairs),
            repeats=None if self.exclude_seen else signals.of_repeats(histories),
        )

    def _scores(self, histories: Histories) -> Array:
        return self._scorer.scores(self._evidence(histories))

    def _explain(self, history: Histories, items: Array) -> list[str]:
        table = self._evidence(history).table(np.zeros(len(items), dtype=np.int64), items)
        effects = reasons.effects(table, self._scorer.weights, self._ranker_arrays["usual"])
        kinship = self._kinship if self._ranker_settings.kinship else None
        phrases = reasons.phrases(self._signals, history, items, kinship, self._item_names)
        if self._ranker_settings.taste:
            phrases["taste"] = self._explain_taste(history, items)
        return reasons.sentences(effects, phrases)


def _prefixed(arrays: Arrays) -> Arrays:
    return {f"ranker.{name}": array for name, array in arrays.items()}
