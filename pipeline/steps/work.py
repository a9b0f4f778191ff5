"""What the tasks of one DAG run share: a plan, and a folder in the store."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from pipeline.config.project import Layer
from pipeline.config.recipes import MODELS, Recipe
from pipeline.config.settings import Settings
from pipeline.data.log import EventLog
from pipeline.evaluation.cuts import Cut, rolling_cuts
from pipeline.evaluation.exam import Exam
from pipeline.steps.snapshots import open_snapshot, open_titles
from pipeline.steps.store import Store

# The last cut: the whole log, for the model that ships.
WHOLE = "whole"


@dataclass(frozen=True)
class Trigger:
    """How a DAG run came about."""

    dag_id: str
    run_id: str
    started: str  # sortable, and safe in a path
    changes: Layer
    unattended: bool
    owner: str  # does one run at a time


class Champion(BaseModel):
    number: int
    recipe: Recipe
    snapshot: str


class Plan(BaseModel):
    format: Literal[1] = 1
    key: str
    run_id: str  # the MLflow parent run
    url: str
    settings: dict[str, Any]
    named: list[str]  # the keys that the project file or the trigger set
    snapshot: str
    titles: str | None
    read_at: float
    has_ratings: bool
    source: dict[str, Any]
    champions: dict[str, Champion]


class System(NamedTuple):
    """A model that a run fits. `label` names its files and its MLflow run."""

    label: str
    kind: str
    recipe: Recipe
    ships: bool = False


class Work:
    def __init__(self, folder: str, side_by_side: int = 1) -> None:
        self.folder, self.store, self._side_by_side = folder, Store(), side_by_side

    def key(self, *parts: str) -> str:
        return "/".join((self.folder, *parts))

    @cached_property
    def plan(self) -> Plan:
        return self.store.read(self.key("plan.json"), Plan)

    @cached_property
    def settings(self) -> Settings:
        return Settings.parse(self.plan.settings)

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def threads(self) -> int:
        from pipeline.models.threads import thread_count

        return self.settings.threads or max(1, thread_count(None) // self._side_by_side)

    @cached_property
    def log(self) -> EventLog:
        return open_snapshot(self.name, self.plan.snapshot)

    @cached_property
    def titles(self) -> dict[str, str]:
        return open_titles(self.name, self.plan.titles)

    @cached_property
    def cuts(self) -> dict[str, Cut]:
        evaluation = self.settings.evaluation
        cuts = rolling_cuts(self.log, evaluation.cuts, evaluation.window)
        return {f"cut-{number}": cut for number, cut in enumerate(cuts, 1)}

    def training_log(self, cut: str) -> EventLog:
        return self.log if cut == WHOLE else self.log.until(self.cuts[cut].time)

    def exam(self, train: EventLog, test: EventLog) -> Exam:
        return Exam.of(train, test, self.settings.exclude_seen, self.settings.evaluation.max_users)

    def exam_at(self, cut: str) -> Exam:
        return self.exam(*self.cuts[cut].split(self.log))

    @property
    def models(self) -> list[str]:
        return [model for model in MODELS if self.plan.has_ratings or model != "temporalmf"]

    def candidate(self, model: str) -> System:
        return System(model, model, getattr(self.settings, model).flat(), ships=True)

    def rival(self, model: str) -> System | None:
        """The champion's recipe, if it is another. It ships if the candidate is refused on newer data."""
        champion = self.plan.champions.get(model)
        if champion is None or champion.recipe == self.candidate(model).recipe:
            return None
        ships = champion.snapshot != self.plan.snapshot
        return System(f"{model}-champion-recipe", model, champion.recipe, ships)

    def contenders(self, model: str) -> list[System]:
        return [system for system in (self.candidate(model), self.rival(model)) if system]

    @property
    def baselines(self) -> list[System]:
        kinds = ["recent_popularity", "popularity"] + ["biases"] * self.plan.has_ratings
        return [System(kind, kind, {}) for kind in kinds]

    def report_key(self, suffix: str) -> str:
        return f"reports/{self.name}/{self.plan.key}-{suffix}"
