"""The tasks of one DAG run share a plan and a folder in the store, which they reach through a context."""

import gc
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel

from pipeline.config.models import entry
from pipeline.config.project import Layer
from pipeline.config.recipes import Conditions, Recipe
from pipeline.config.rules import RuleSettings
from pipeline.config.scenarios import Scenario, as_scenarios
from pipeline.config.settings import Settings
from pipeline.data.cuts import Cut
from pipeline.data.earlier import EarlierEvents, MappedFile
from pipeline.data.earlier_writing import write_earlier
from pipeline.data.log import EventLog
from pipeline.data.parts import PartedLog
from pipeline.data.place import Place
from pipeline.data.window import Window
from pipeline.evaluation.backtest import Schedule, System
from pipeline.evaluation.holdout import Holdout
from pipeline.evaluation.jobs import AS_GIVEN, Job, jobs_of, own_item_baselines
from pipeline.migrations.records import PlanFormat
from pipeline.models.catalogue import model_type
from pipeline.ranking.activity import activity_cuts
from pipeline.ranking.feedback import Feedback
from pipeline.shop.editions import Edition, open_catalogue
from pipeline.steps.snapshots import open_snapshot
from pipeline.store import Store

# The last cut: the whole log, for the model that ships.
WHOLE = "whole"
# The folder of files that are large, and of no use once the run has finished.
SCRATCH = "scratch"
_EARLIER = f"{SCRATCH}/earlier.arrow"


@dataclass(frozen=True)
class Trigger:
    """A trigger says who started a DAG run, and with which settings."""

    dag_id: str
    run_id: str
    started: str  # sortable, and safe in a path
    changes: Layer
    unattended: bool
    owner: str  # does one run at a time
    link_to: Callable[[str], object] = lambda url: None  # is told the MLflow run's address


class Champion(BaseModel):
    number: int
    recipe: Recipe  # as stored, so without the settings that came later
    snapshot: str
    read_at: float
    conditions: Conditions
    tested_until: int | None = None  # as in its `Origin`
    baseline: str | None = None  # as in its `Version`


class Backtest(BaseModel):
    """The record of a finished backtest, by which later runs can reuse it."""

    snapshot: str
    events: int
    cuts: list[Cut]
    window_start: int | None = None  # as in `Conditions`
    systems: list[str] = []  # a digest of each
    files: list[str] = []  # in the run's folder

    @property
    def until(self) -> int:
        return self.cuts[-1].until


class Plan(BaseModel):
    format: PlanFormat = 4
    key: str
    run_id: str  # the MLflow parent run
    url: str
    settings: dict[str, Any]
    named: list[str]  # the keys that the project file or the trigger set
    snapshot: str
    items: str | None  # the digest of the catalogue that `items` gave
    catalogue: str | None  # and of the whole one
    rules: RuleSettings  # with any file read
    read_at: float
    has_ratings: bool
    source: dict[str, Any]
    champions: dict[str, Champion]
    code: dict[str, str]  # a digest for each model that the run trains
    notes: list[str]  # what it chose and why
    posted: Place | None = None
    edition: Edition | None = None  # which becomes the name's once it has passed validation
    rule_changes: Layer = {}  # the rules that the trigger set
    window: Window | None = None  # the events that models are fitted on. Without one they get all.
    reused: Backtest | None = None  # an earlier run's, which stands for this one's


class RunContext:
    def __init__(self, folder: str, side_by_side: int = 1) -> None:
        self.folder, self.store, self._side_by_side = folder, Store(), side_by_side
        self._threads: int | None = None

    def key(self, *parts: str) -> str:
        return "/".join((self.folder, *parts))

    @cached_property
    def plan(self) -> Plan:
        return self.store.read(self.key("plan.json"), Plan)

    @cached_property
    def settings(self) -> Settings:
        return Settings.parse(self.plan.settings)

    @cached_property
    def scenarios(self) -> dict[str, Scenario]:
        return as_scenarios(self.plan.edition.scenarios.tables if self.plan.edition else {})

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def threads(self) -> int:
        from pipeline.kernels.threads import thread_count

        return self._threads or self.settings.threads or max(1, thread_count(None) // self._side_by_side)

    def with_threads(self, threads: int) -> Self:
        """Return a context with so many threads, which shares all that this one has loaded."""
        other = copy(self)
        other._threads = threads
        return other

    def collect_garbage(self) -> None:
        """Free earlier steps' models, which form reference cycles.

        It is worth the time only where the log is longer than its window.
        """
        if (window := self.plan.window) and window.left_out:
            gc.collect()

    @cached_property
    def snapshot(self) -> PartedLog:
        return open_snapshot(self.name, self.plan.snapshot)

    @cached_property
    def log(self) -> EventLog:
        """The events of the window, which models are fitted and tested on."""
        window, catalogue = self.plan.window, open_catalogue(self.name, self.plan.catalogue)
        log = self.snapshot.since(window.start) if window else self.snapshot.whole()
        earlier = EarlierEvents(self._earlier_file) if window and window.left_out else None
        return replace(log, catalogue=catalogue or None, earlier=earlier)

    def keep_earlier_events(self) -> None:
        """Store the events before the window by user, unless there are none or that is done."""
        if (window := self.plan.window) and window.left_out and not self.store.exists(self.key(_EARLIER)):
            with self.store.writing(self.key(_EARLIER)) as path:
                write_earlier(self.snapshot, window.start, self._feedback.has_weight, path)

    def _earlier_file(self) -> MappedFile:
        self.keep_earlier_events()
        with self.store.reading(self.key(_EARLIER)) as path:
            return MappedFile(path)

    @cached_property
    def cuts(self) -> dict[str, Cut]:
        evaluation, reused = self.settings.evaluation, self.plan.reused
        cuts = reused.cuts if reused else activity_cuts(self.log, evaluation.cuts, evaluation.window)
        return {f"cut-{number}": cut for number, cut in enumerate(cuts, 1)}

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.systems, self.log, list(self.cuts.values()))

    @cached_property
    def all_cuts(self) -> dict[str, Cut]:
        """The tested cuts, after the earlier ones that only give a reranker its examples."""
        earlier = {*filter(None, self.schedule.cuts)} - {*self.cuts.values()}
        return {f"warm-up-{number}": cut for number, cut in enumerate(sorted(earlier), 1)} | self.cuts

    def cut_at(self, label: str) -> Cut | None:
        return None if label == WHOLE else self.all_cuts[label]

    def training_log(self, cut: str) -> EventLog:
        return self.log if cut == WHOLE else self.log.until(self.all_cuts[cut].time)

    def holdout(self, train: EventLog, test: EventLog, rules: RuleSettings | None = None) -> Holdout:
        """Return the holdout of `test`, under these `rules` or else the run's."""
        feedback = Feedback.given(self.log, self.settings)
        return Holdout.of(train, test, feedback, self.settings.evaluation.max_users, rules or self.plan.rules)

    def holdout_at(self, cut: str) -> Holdout:
        return self.holdout(*self.cuts[cut].split(self.log))

    @property
    def models(self) -> list[str]:
        return list(self.plan.code)

    def jobs(self, model: str) -> list[Job]:
        return jobs_of(model, self.plan.has_ratings, self._own_baselines, self._feedback.has_impressions)

    @cached_property
    def _own_baselines(self) -> tuple[str, ...]:
        return own_item_baselines(self.log, self._feedback)

    @cached_property
    def _feedback(self) -> Feedback:
        return Feedback.given(self.log, self.settings.feedback)

    @property
    def tested_from(self) -> int | None:
        """Where the events of the backtest start, unless they are the whole log."""
        if self.plan.reused:
            return self.plan.reused.window_start
        return window.start if (window := self.plan.window) and window.left_out else None

    def conditions(self, system: System) -> Conditions:
        settings, code = self.settings, self.plan.code.get(system.kind)
        return Conditions(
            feedback=system.feedback,
            seed=settings.seed,
            evaluation=settings.evaluation,
            code=code,
            catalogue=self.plan.catalogue,
            rules=self.plan.rules.digest(),
            window_start=self.tested_from,
        )

    def candidate(self, model: str) -> System:
        return System(model, model, self.settings.recipe(model), self.settings.feedback, ships=True)

    def incumbent(self, model: str) -> System | None:
        """Return the champion's recipe, if it is another.

        It ships if the candidate is refused and the data is newer than the champion's.
        """
        if (champion := self.plan.champions.get(model)) is None or champion.baseline:
            return None
        kind, candidate, feedback = model_type(model), self.candidate(model), champion.conditions.feedback
        recipe = kind.settings_type.parse({**kind.settings_when_absent, **champion.recipe}).flat()
        if (recipe, feedback) == (candidate.recipe, candidate.feedback):
            return None
        then, plan = champion.conditions, self.plan
        ships = (champion.snapshot, then.catalogue, then.rules) != (
            plan.snapshot,
            plan.catalogue,
            plan.rules.digest(),
        )
        return System(f"{model}-champion-recipe", model, recipe, feedback, ships)

    def contenders(self, model: str) -> list[System]:
        return [system for system in (self.candidate(model), self.incumbent(model)) if system]

    @property
    def baselines(self) -> list[System]:
        needed = [kind for model in self.models for job in self.jobs(model) for kind in job.baselines]
        kinds = dict.fromkeys(["recent_popularity", "popularity", *needed])
        return [System(kind, kind, {}, self.settings.feedback) for kind in kinds if kind != AS_GIVEN]

    @property
    def systems(self) -> list[System]:
        return [system for model in self.models for system in self.contenders(model)] + self.baselines

    def report_key(self, suffix: str) -> str:
        return f"reports/{self.name}/{self.plan.key}-{suffix}"


def title(system: System) -> str:
    """Return the name by which a report shows a system."""
    return entry(system.kind).label + ", champion's recipe" * (system.label != system.kind)
