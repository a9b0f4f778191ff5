"""Records what a run decided for each model, and puts it into words."""

import textwrap
from collections.abc import Mapping

from pydantic import BaseModel

from pipeline.config.models import entry
from pipeline.migrations.records import DecisionsFormat
from pipeline.steps.context import RunContext

_WIDTH = 110
_TAG, _REFUSED = "decision.", ": refused."


class Decision(BaseModel):
    model: str
    title: str
    version: int
    promoted: bool
    reason: str
    is_refresh: bool
    system: str | None = None  # its label in the run
    is_unchanged: bool = False  # `version` is then an earlier run's
    changes: list[str] = []  # settings that differ from the champion's
    answering: int | None = None  # the champion when the run's decisions were made
    baseline: str | None = None  # as in its `Version`
    is_challenger: bool = False

    @property
    def is_refused(self) -> bool:
        return not (self.promoted or self.is_unchanged or self.is_challenger)

    @property
    def headline(self) -> str:
        what = f"{self.title} version {self.version}"
        if self.baseline:
            what += f" (the baseline: {entry(self.baseline).label})"
        what += " (the champion's recipe on the new data)" * self.is_refresh
        if self.is_unchanged:
            return f"{what}: unchanged, so there is no new version."
        if self.promoted:
            return f"{what}: promoted to champion."
        if self.is_challenger:
            return f"{what}: it is now the challenger. See `temporec experiment status`."
        if self.answering is None:
            return f"{what}{_REFUSED} There is no champion to answer."
        return f"{what}{_REFUSED} Version {self.answering} is the one that answers."

    @property
    def reasons(self) -> list[str]:
        changed = [f"changed: {', '.join(self.changes)}"] * bool(self.changes)
        clauses = (clause.removeprefix("and ") for clause in (*changed, *self.reason.split("; ")))
        return [f"{clause[:1].upper()}{clause[1:]}." for clause in clauses]

    def __str__(self) -> str:
        return self.text([])

    def text(self, advice: list[str]) -> str:
        """Return the headline, with the reasons and then the `advice` as a list beneath it."""
        wrapper = textwrap.TextWrapper(_WIDTH, "  - ", "    ", break_long_words=False, break_on_hyphens=False)
        return "\n".join([self.headline, *map(wrapper.fill, [*self.reasons, *advice])])


class Decisions(BaseModel):
    format: DecisionsFormat = 3
    made: list[Decision]


def as_tags(made: list[Decision]) -> dict[str, str]:
    return {f"{_TAG}{decision.system}": str(decision) for decision in made}


def refusals_in(tags: Mapping[str, str]) -> list[str]:
    """Return the headline of each refusal among an MLflow run's tags."""
    headlines = (text.partition("\n")[0] for key, text in sorted(tags.items()) if key.startswith(_TAG))
    return [headline for headline in headlines if _REFUSED in headline]


def save_decisions(run: RunContext, made: list[Decision]) -> None:
    run.store.write(run.key("decisions.json"), Decisions(made=made))


def load_decisions(run: RunContext) -> list[Decision]:
    return run.store.read(run.key("decisions.json"), Decisions).made
