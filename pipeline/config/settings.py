"""All settings of a run."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, Literal, Self, cast

from pydantic import Field, create_model, field_validator, model_validator
from pydantic.fields import FieldInfo

from pipeline.config.browser import BrowserSettings
from pipeline.config.experiment import ExperimentSettings
from pipeline.config.feedback import FeedbackSettings
from pipeline.config.memory import FIXED_GB
from pipeline.config.models import trained_models
from pipeline.config.plugins import is_for_ranking, named_plugins, plugin_class
from pipeline.config.reading import DataSettings
from pipeline.config.results import ResultSettings
from pipeline.config.rules import Repeats, RuleSettings
from pipeline.config.scenarios import Scenarios
from pipeline.config.schedules import Cron
from pipeline.config.section import ModelSettings, Section
from pipeline.config.segment import SegmentSettings
from pipeline.config.study import StudySettings
from pipeline.errors import InputError

DEMO = "demo"
POSTED = "events:posted"  # the source that is the event store
DEFAULT_NAME = "default"
TUNING_ROUNDS = 3


class EvaluationSettings(Section):
    cuts: int = Field(3, ge=1, le=8, description="Rolling cuts in time to evaluate on.")
    window: float = Field(0.1, gt=0, le=0.5, description="The share of all events in each test window.")
    max_users: int = Field(
        10_000, ge=30, description="Users tested per cut. Past this a sample is drawn, and counted."
    )

    @property
    def held_out(self) -> float:
        return self.cuts * self.window


class ExportSettings(Section):
    top: int = Field(10, ge=0, le=1000, description="Items per user exported after a promotion; 0 for none.")
    shard_users: int = Field(100_000, ge=1, description="Users per exported file.")
    repeats: Repeats | None = Field(
        None,
        description="Whether exported lists hold a user's own items. By default, as `exclude_seen` says.",
    )
    scenario: str | None = Field(
        None, description="The scenario that exported lists follow. Its `n` replaces the default of `top`."
    )


class TuneSettings(Section):
    trials: int = Field(12, ge=TUNING_ROUNDS, le=500, description="Recipes that `tune` tries for each model.")
    cuts: int = Field(1, ge=1, le=4, description="Windows that each trial is scored on.")


class Settings(FeedbackSettings, DataSettings):
    """`parse` and `fields` add a section for each model in the table, under its kind."""

    data: str | None = Field(
        None,
        description=f"The log: a file, folder, glob, URL, database, public set, `demo`, or `{POSTED}`.",
    )
    history: str | None = Field(None, description=f"With `data` = `{POSTED}`: a log of earlier events.")
    posted_where: str | None = Field(
        None, description="A SQL condition that posted events must meet too. It does not apply to `history`."
    )
    items: str | None = Field(None, description="The catalogue: item ids, and any other columns.")
    user_attributes: str | None = Field(
        None, description="A table of user ids, and any other columns. It is kept until `none` clears it."
    )
    trust: str | None = Field(None, description="For SocialMF in a study: a table of who trusts whom.")
    tags: str | None = Field(None, description="For TagMF in a study: a table of user, item and tag.")
    name: str = Field(
        DEFAULT_NAME,
        pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$",
        description="Keeps this log's snapshots and models apart from others'. Letters, digits, _ . and -.",
    )
    preset: Literal["default", "paper"] | None = Field(
        None, description="Replace every recipe, in place of starting from the champions'."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="The same seed and data give the same models.")
    threads: int | None = Field(
        None, ge=1, description="Threads per task. By default the cores, shared among side-by-side tasks."
    )
    memory: float | None = Field(
        None,
        gt=FIXED_GB,
        description="The gigabytes that a task may use. Models are fitted on the newest events that have "
        "room in it. By default a third of the machine's memory, but at least 4 and at most 8.",
    )
    reuse_backtest: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Keep the last test results and rerankers until the log has grown by this share, "
        "if nothing else has changed. At 0 every run tests anew. "
        "By default it is 0.05, and 0 for a log of under 100,000 events.",
    )
    schedule: Cron | None = Field(None, description="When to retrain: a cron expression, in UTC.")
    items_schedule: Cron | None = Field(
        None, description="When to refresh the catalogue without training: a cron expression, in UTC."
    )
    asset: str = Field(
        "temporec_events", min_length=1, description="The Airflow asset whose events start a retrain."
    )
    notify: list[dict[str, Any]] = Field(
        [], description="Airflow notifiers for failures and refusals: `class`, and its arguments."
    )
    plugins: list[str] = Field(
        [],
        description="Your own models, feature groups and candidate sources, each as `module:Class`. "
        "Only in the project file.",
    )
    scenarios: Scenarios = Field(
        {},
        description="The site's widgets, each a table such as `[scenarios.home]`. Only in the project file.",
    )
    rules: RuleSettings = RuleSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    export: ExportSettings = ExportSettings()
    results: ResultSettings = ResultSettings()
    tune: TuneSettings = TuneSettings()
    study: StudySettings = StudySettings()
    experiment: ExperimentSettings = ExperimentSettings()
    browser: BrowserSettings = BrowserSettings()
    segment: SegmentSettings = SegmentSettings()

    @classmethod
    def fields(cls, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
        fields = super(Settings, _with_models(*trained_models().items())).fields(prefix)
        # The models' come before those of the steps that follow fitting.
        last = tuple(
            f"{prefix}{section}." for section in ("rules", "evaluation", "export", "results", "tune", "study")
        )
        return iter(sorted(fields, key=lambda field: field[0].startswith(last)))

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        return cast(Self, super(Settings, _with_models(*trained_models().items())).parse(values))

    def recipe(self, kind: str) -> dict[str, Any]:
        section: ModelSettings = getattr(self, kind)
        return section.flat()

    @property
    def feedback(self) -> FeedbackSettings:
        return FeedbackSettings.among(self.flat())

    @field_validator("evaluation")
    @classmethod
    def _leaves_a_past(cls, evaluation: EvaluationSettings) -> EvaluationSettings:
        if evaluation.held_out > 0.8:
            raise ValueError("cuts × window must be at most 0.8, to leave events to train on")
        return evaluation

    @model_validator(mode="after")
    def _logs_what_it_compares(self) -> Self:
        if self.experiment.baseline_share and not self.results.keep_days:
            raise ValueError("baseline_share needs the log of lists, which results.keep_days=0 turns off")
        if self.experiment.rollout and (fault := self.experiment.retention_fault(self.results.keep_days)):
            raise ValueError(fault)
        return self

    @field_validator("notify")
    @classmethod
    def _names_classes(cls, notifiers: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if not all(isinstance(notifier.get("class"), str) for notifier in notifiers):
            raise ValueError("each [[notify]] table needs `class`, the notifier's import path")
        return notifiers


@cache
def _with_models(*models: tuple[str, type[ModelSettings]]) -> type[Settings]:
    """Return the schema with a section for each model's settings, under the model's kind."""
    for path, origin in named_plugins():
        with plugin_class(path, origin) as plugin:
            if not is_for_ranking(plugin) and plugin.kind in (*Settings.model_fields, *dir(Settings)):
                raise InputError(f"Its kind {plugin.kind!r} is taken by a setting.")
    sections: dict[str, Any] = {kind: (section, section()) for kind, section in models}
    return create_model("Settings", __base__=Settings, **sections)


# Read when Airflow parses the DAG or a server starts, or able to load code, so no trigger may set them.
PROJECT_ONLY = (
    "schedule",
    "items_schedule",
    "asset",
    "notify",
    "plugins",
    "scenarios",
    "browser",
    "segment",
    "experiment",
)
SOURCES = ("data", "history", "items", "user_attributes", "trust", "tags")
# What describes one log, and so means nothing for another.
SOURCE_KEYS = (*SOURCES, "posted_where", *(key for key, _ in DataSettings.fields()))


def describes_source(key: str) -> bool:
    """Return whether a dotted key is among SOURCE_KEYS, or names a column under one of them."""
    return key in SOURCE_KEYS or key.startswith("catalogue.types.")
