"""Rules in the state's codes: which items a list may hold, and how many of a kind."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property, lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np

from pipeline.config.edits import PLAIN_LIST, Edit, edits_in
from pipeline.config.rules import RuleSettings
from pipeline.config.scenarios import Scenario
from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.conditions import groups_of, meeting, numbers_of
from pipeline.data.exports.stock import AVAILABLE, HIDDEN, is_available
from pipeline.data.ids import as_ids
from pipeline.data.log import SECOND, UNKNOWN, Array, Vocabulary
from pipeline.data.where.now import at_moment, reads_the_clock
from pipeline.data.where.parameters import Known, mentions_in
from pipeline.errors import InputError
from pipeline.ranking.rules.boosts import log_boosts
from pipeline.ranking.rules.variants import products_of

_CONDITIONS_KEPT, _VISITORS_KEPT = 64, 256
_CLOCK_STEP = 2  # seconds for which requests share the result of a condition that reads the clock


class Cap(NamedTuple):
    """A list holds at most so many items of a group. An item counts against each of its groups."""

    group: Array  # per item, its group or a row of them; UNKNOWN stands for none
    most: int

    @property
    def groups(self) -> Array:
        """A row of groups for each item."""
        return self.group[:, None] if self.group.ndim == 1 else self.group


class Pinned(NamedTuple):
    """These ranks of a list go to items that pass."""

    passes: Array  # per item
    ranks: tuple[int, ...]


class Rules(NamedTuple):
    passes: Array | None = None  # per item; None if all do
    caps: tuple[Cap, ...] = ()
    variety: float = 0.0
    new_items: float = 0.0  # their share of a list
    product: Array | None = None  # per item, as `products_of` numbers them
    boost: Array | None = None  # per item, the log of the factor by which its rank is divided
    pins: tuple[Pinned, ...] = ()

    def along_with(self, other: "Rules") -> "Rules":
        """Both hold. All but the filters and the limits are this one's."""
        masks = [mask for mask in (self.passes, other.passes) if mask is not None]
        return self._replace(passes=_all(masks), caps=self.caps + other.caps)

    def without(self, codes: Array, items: int) -> "Rules":
        """Return rules that also bar these of so many `items`."""
        if not len(codes):
            return self
        passes = np.ones(items, bool) if self.passes is None else self.passes.copy()
        passes[codes] = False
        return self._replace(passes=passes)

    def among(self, is_open: Array) -> "Rules":
        """Return rules that also bar the items that are not open."""
        return self._replace(passes=is_open if self.passes is None else self.passes & is_open)

    def with_variants(self, codes: Array) -> Array:
        """Return these items, and the others of their products."""
        if self.product is None or not (products := set(self.product[codes].tolist()) - {UNKNOWN}):
            return codes
        return np.concatenate([codes, *((self.product == each).nonzero()[0] for each in products)])

    def longest(self, items: int) -> int:
        """No list can hold more."""
        passes = np.ones(items, bool) if self.passes is None else self.passes
        sizes = ((np.bincount(cap.groups[passes, 0] + 1, minlength=1), cap.most) for cap in self.caps)
        return int(
            min(
                [np.count_nonzero(passes), *(size[0] + size[1:].clip(max=most).sum() for size, most in sizes)]
            )
        )


def _all(masks: list[Array]) -> Array | None:
    return reduce(np.logical_and, masks) if masks else None


class Evaluated(NamedTuple):
    """Rules after their conditions and columns were evaluated on a catalogue."""

    by_row: Rules  # per row of the catalogue, and then once more for an item that has no row
    deny: Sequence[str]
    allow: Sequence[str] | None
    edits: Sequence[Edit] = ()


class CatalogueRules:
    """The standing rules on one catalogue.

    Evaluating a condition may take seconds. It reads only the catalogue, which never changes, so it needs no
    lock on the state. Encoding the result reads the state's items, and is quick.
    """

    scenario: Scenario | None = None  # the one whose rules hold too

    def __init__(self, settings: RuleSettings, catalogue: Catalogue, edits: Sequence[Edit] = ()) -> None:
        self.settings, self.catalogue, self.edits = settings, catalogue, edits
        self._within: dict[str, ScenarioRules] = {}
        self.passed_over: dict[str, str] = {}  # why a scenario's boost or pin does not fit, by its setting
        self._meeting = lru_cache(_CONDITIONS_KEPT)(lambda *asked: meeting(catalogue, *asked))
        self._groups = lru_cache(_CONDITIONS_KEPT)(lambda *asked: groups_of(catalogue, *asked))
        self.reads_the_clock = reads_the_clock(settings.where or "")
        self._evaluated_at = lru_cache(2)(self._evaluate)
        self._standing: tuple[Vocabulary, int, Evaluated, Rules] | None = None
        self._first_rows: tuple[Vocabulary, Array] | None = None
        self.mentions = mentions_in(settings.where)  # of a user's attributes and a request's context
        self._known: Known | None = None
        self._shared = self  # holds what is the same for every visitor and scenario
        self._visitors = lru_cache(_VISITORS_KEPT)(self._knowing)

    def for_visitor(self, known: Known) -> "CatalogueRules":
        """Return these rules as they hold for any visitor of whom this is known."""
        return self._visitors(known)

    def _knowing(self, known: Known) -> "CatalogueRules":
        rules = copy(self)
        rules._known, rules._within, rules._standing = known, {}, None
        rules._evaluated_at = lru_cache(2)(rules._evaluate)
        return rules

    def _passing_rows(self, condition: str, now: int, setting: str, may_lack: bool = False) -> Array:
        known = self._known if mentions_in(condition) else None
        return self._meeting(at_moment(condition, now), setting, may_lack, known)

    def within(self, name: str, scenario: Scenario) -> "CatalogueRules":
        """Return these rules together with a scenario's."""
        found = self._within.get(name)
        if found is None or found.scenario is not scenario:
            found = self._within[name] = ScenarioRules(self, name, scenario)
        return found

    def evaluate(self, now: int | None = None) -> Evaluated:
        """Evaluate the standing rules at the time `now`, which by default is the wall clock's."""
        return self._evaluated_at(moment_or_clock(now) if self.reads_the_clock else 0)

    def _evaluate(self, now: int) -> Evaluated:
        """Evaluate the standing rules, with those that need no setting."""
        found = self.evaluated(self.settings, None, now, "rules.")
        built_in = self._shared._built_in
        by_row = found.by_row.along_with(built_in)._replace(product=built_in.product)
        return found._replace(by_row=by_row, edits=edits_in(self.edits, PLAIN_LIST))

    @cached_property
    def _built_in(self) -> Rules:
        """The rules on stock and on variants."""
        has_stock = self.catalogue.has(AVAILABLE) or self.catalogue.has(HIDDEN)
        return Rules(is_available(self.catalogue) if has_stock else None, product=products_of(self.catalogue))

    def evaluated(
        self, settings: RuleSettings, allow: Sequence[str] | None, now: int, prefix: str = ""
    ) -> Evaluated:
        """Evaluate any rules at the time `now`. An error names each of them with the `prefix`."""
        passes = self._passing_rows(settings.where, now, f"{prefix}where") if settings.where else None
        caps = tuple(
            Cap(self._groups(column, f"{prefix}max_per"), most)
            for column, most in settings.max_per.items()
            if most
        )
        return Evaluated(
            Rules(passes, caps, settings.variety, settings.new_items), as_ids(settings.deny), allow
        )

    def standing(self, items: Vocabulary, evaluated: Evaluated | None = None) -> Rules:
        """Return the standing rules in the codes of `items`, as they were `evaluated` or as they are now.

        It is the same object until `items` grows or the rules are evaluated anew.
        """
        last, evaluated = self._standing, evaluated or self.evaluate()
        if not last or last[0] is not items or last[1] != len(items) or last[2] is not evaluated:
            last = self._standing = items, len(items), evaluated, self.encoded(evaluated, items)
        return last[3]

    def passing(self, items: Vocabulary, now: int | None = None) -> Array:
        """Return whether a list may hold each of `items` at the time `now`, by default the wall clock's.

        Raises InputError if the rules do not fit the catalogue.
        """
        passes = self.standing(items, self.evaluate(now)).passes
        return np.ones(len(items), bool) if passes is None else passes

    def encoded(self, evaluated: Evaluated, items: Vocabulary, is_states: bool = True) -> Rules:
        """Return evaluated rules in the codes of `items`. Those are a state's, or else a request's."""
        by_row, deny, allow, edits = evaluated
        rows = partial(self._rows, items) if is_states else partial(self.catalogue.ids.lookup, items.ids)
        masks = [] if allow is None else [_among(items, allow)]
        if deny:
            masks.append(~_among(items, deny))
        if by_row.passes is not None:
            masks.append(by_row.passes[rows()])
        caps = tuple(Cap(cap.group[rows()], min(cap.most, len(items))) for cap in by_row.caps)
        product = None if by_row.product is None else by_row.product[rows()]
        boost = None if by_row.boost is None else by_row.boost[rows()]
        pins = tuple(pin._replace(passes=pin.passes[rows()]) for pin in by_row.pins)
        rules = by_row._replace(passes=_all(masks), caps=caps, product=product, boost=boost, pins=pins)
        return _edited(rules, edits, items) if edits else rules

    def without_added(self, later: Catalogue, items: Vocabulary) -> Rules:
        """Return a rule that bars the items which a `later` catalogue adds, as nobody has judged them yet."""
        ids = later.ids.ids
        return Rules(~_among(items, ids[self.catalogue.ids.lookup(ids) == UNKNOWN].tolist()))

    def _rows(self, items: Vocabulary) -> Array:
        """Return each item's row in the catalogue. An item that joined after the first call has none."""
        first = self._shared._first_rows
        if not first or first[0] is not items:
            first = self._shared._first_rows = items, self.catalogue.ids.lookup(items.ids)
        return np.append(first[1], np.full(len(items) - len(first[1]), UNKNOWN))


class ScenarioRules(CatalogueRules):
    """The standing rules and one scenario's, on one catalogue."""

    scenario: Scenario

    def __init__(self, standing: CatalogueRules, name: str, scenario: Scenario) -> None:
        edits = edits_in(standing.edits, name)
        super().__init__(standing.settings.along_with(scenario.rules), standing.catalogue, edits)
        self.scenario, self._outer, self._prefix = scenario, standing, f"scenarios.{name}."
        self._numbers = lru_cache(_CONDITIONS_KEPT)(lambda *asked: numbers_of(standing.catalogue, *asked))
        self._meeting, self._groups = standing._meeting, standing._groups
        self.reads_the_clock |= any(map(reads_the_clock, scenario.campaigns))
        self.mentions |= mentions_in(*scenario.campaigns)
        self._shared, self.passed_over = standing._shared, standing.passed_over

    def _evaluate(self, now: int) -> Evaluated:
        scenario, prefix, known = self.scenario, self._prefix, self._known
        outer = (self._outer if known is None else self._outer.for_visitor(known)).evaluate(now)
        own, boost, pins = self.evaluated(scenario.rules, None, now, prefix), None, []
        if scenario.boost:
            with self._passed_over_if_unfitting(scenario.boost, setting := f"{prefix}boost"):
                boost = log_boosts(self._numbers(at_moment(scenario.boost, now), setting, known))
        for pin in scenario.pin:
            with self._passed_over_if_unfitting(pin.where, setting := f"{prefix}pin"):
                # A campaign's column may not exist until its first cell is posted.
                pins.append(Pinned(self._passing_rows(pin.where, now, setting, True), pin.ranks))
        both = outer.by_row.along_with(own.by_row)._replace(
            variety=self.settings.variety, new_items=self.settings.new_items, boost=boost, pins=tuple(pins)
        )
        return Evaluated(both, [*outer.deny, *own.deny], None, self.edits)

    @contextmanager
    def _passed_over_if_unfitting(self, expression: str, setting: str) -> Iterator[None]:
        """Note an error that comes from the cells, as one odd post must not cost a widget its list."""
        try:
            yield
        except InputError as error:
            numbers_of(EMPTY, expression, setting)  # Faulty SQL fails without any cells too.
            self.passed_over[setting] = str(error)


def moment_or_clock(now: int | None) -> int:
    """Return `now`, or else the wall clock's time, which moves in steps of a few seconds."""
    return int(time.time()) // _CLOCK_STEP * _CLOCK_STEP * SECOND if now is None else now


def _edited(rules: Rules, edits: Sequence[Edit], items: Vocabulary) -> Rules:
    """Return the rules with editors' blocks, boosts and pins. Of two pins on one rank, the later wins."""
    codes = items.lookup([edit.item for edit in edits])
    blocked, pinned, boosted = (
        {code: edit.amount for edit, code in zip(edits, codes, strict=True) if edit.action == action}
        for action in ("block", "pin", "boost")
    )
    for found in (blocked, pinned, boosted):
        found.pop(UNKNOWN, None)
    if boosted:
        boost = np.zeros(len(items), np.float32) if rules.boost is None else rules.boost.copy()
        boost[list(boosted)] += np.log(list(boosted.values()))
        rules = rules._replace(boost=boost)
    if pinned:
        every = np.arange(len(items))
        others = (pin._replace(passes=pin.passes & ~np.isin(every, list(pinned))) for pin in rules.pins)
        own = (Pinned(every == code, (rank,)) for code, rank in pinned.items())
        rules = rules._replace(pins=(*others, *own))
    return rules.without(np.array(list(blocked)), len(items))


def _among(items: Vocabulary, ids: Sequence[str]) -> Array:
    mask = np.zeros(len(items) + 1, bool)
    mask[items.lookup(ids)] = True
    return mask[:-1]


class Rulebook:
    """Standing rules for whichever catalogue a backtest's state has, evaluated once for each."""

    def __init__(self, settings: RuleSettings | None = None) -> None:
        self.settings = settings or RuleSettings()
        self._last: CatalogueRules | None = None

    def standing(self, items: Vocabulary, catalogue: Catalogue, now: int) -> Rules:
        rules = self._last
        if not rules or rules.catalogue is not catalogue:
            rules = self._last = CatalogueRules(self.settings, catalogue)
        return rules.standing(items, rules.evaluate(now))
