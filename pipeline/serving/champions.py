"""Follows the registry, to hold each model's champion with any challenger and baseline."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from pipeline.config.experiment import ExperimentSettings
from pipeline.config.models import trained_models
from pipeline.config.project import Layer, read_project
from pipeline.data.posted.connections import StoreError
from pipeline.data.secrets import scrub
from pipeline.errors import InputError, RunError
from pipeline.migrations.places import completed_place
from pipeline.online.experiment import BASELINE, CHALLENGER, CHAMPION, Experiment
from pipeline.recommender.baseline import baseline_like
from pipeline.serving.background import Background
from pipeline.serving.checkpoints import keep_checkpoints, write_last_checkpoints
from pipeline.serving.feed import Feed
from pipeline.serving.held import PREVIEW, Held, Loaded, Slot
from pipeline.serving.memory import free_memory
from pipeline.serving.problems import Problems
from pipeline.serving.shops import Shops
from pipeline.shop.following import SETTLING_SECONDS
from pipeline.tracking import location
from pipeline.tracking.experiments import running
from pipeline.tracking.pyfunc import Packaged
from pipeline.tracking.registry import Registered, Version

_POLL_SECONDS = 1.0
_EVENT_POLL_SECONDS = 0.2
_RETRY_SECONDS = 15.0
_PREVIEW_SECONDS = 600
log = logging.getLogger(__name__)


class Champions:
    """Decides which versions a server holds."""

    def __init__(
        self, name: str, threads: int | None = None, mapped: bool = False, rules: Layer | None = None
    ) -> None:
        """Processes share the arrays of `mapped` models. `rules` replace those of every version."""
        self.name, self._threads, self._mapped = name, threads, mapped
        self.models = list(trained_models())
        self.feed, self.problems = Feed(name), Problems("Cannot follow %s: %s")
        self.held = Held(self.feed)
        self.loaded, self.drop_forgotten = self.held.by_arm[CHAMPION], self.held.drop_forgotten
        self.challengers, self.baselines = self.held.by_arm[CHALLENGER], self.held.by_arm[BASELINE]
        self.baseline_share = 0.0
        self._shops = Shops(name, self.held, self.feed.items, rules or {})
        self.follow_shop, self.follow_edits = self._shops.follow_editions, self._shops.follow_edits
        self.edits, self.shop_problems = self._shops.edits, self._shops.problems
        self._background = Background()
        self.repeat = self._background.repeat
        self._failed: dict[Slot, tuple[tuple[int, int], float]] = {}
        self._changed = self._looked = self._previewed = 0.0
        self._refreshing, self._previewing = threading.Lock(), threading.Lock()

    def refresh(self) -> None:
        with self._refreshing:
            for model in self.models:
                registered = Registered(self.name, model)
                with self._noting(Slot(model, CHAMPION)):
                    experiment = running(registered)
                    try:
                        self._follow_champion(registered)
                    finally:  # An experiment must stop even while the champion cannot be followed.
                        with self._noting(Slot(model, CHALLENGER)):
                            self._follow_challenger(registered, experiment)
            self._follow_baseline()

    def preview(self, kind: str, number: int) -> Loaded:
        """Return any version, as current as the champion. It answers no request, and is held for a while."""
        slot, registered = Slot(kind, PREVIEW), Registered(self.name, kind)
        with self._previewing:
            self._previewed, version = time.monotonic(), registered.find(str(number))
            for held, loaded in self.held.all():
                if held.kind == kind and held.arm != BASELINE and loaded.created == version.created:
                    return loaded
            self._failed.pop(slot, None)
            self._follow(slot, registered, version)
            return self.held.by_arm[PREVIEW][kind]

    def swap_after_erasure(self) -> None:
        """Take the versions that an erasure has rewritten, and rebuild any other model in memory."""
        self.refresh()
        self.drop_forgotten()
        free_memory()

    def start(self) -> None:
        """Follow the aliases and the event store in the background."""
        self.repeat(self._refresh_if_changed, _POLL_SECONDS)
        self.repeat(self.follow_shop, _POLL_SECONDS)
        self.repeat(self.follow_edits, _POLL_SECONDS)
        self.repeat(self.feed.poll, _EVENT_POLL_SECONDS)
        self.repeat(self.feed.follow_attributes, _POLL_SECONDS)
        self.repeat(self.feed.check, _POLL_SECONDS)
        self.repeat(self.held.follow_forgotten, _EVENT_POLL_SECONDS)
        self.repeat(self.held.drop_overdue, _POLL_SECONDS)
        self.repeat(self._free_unused, _POLL_SECONDS)
        self.repeat(self.keep_checkpoints, _POLL_SECONDS)

    def keep_checkpoints(self) -> None:
        keep_checkpoints(self.feed, self.held.checkpoints(), is_shared=self._mapped)

    def write_last_checkpoints(self) -> None:
        write_last_checkpoints(self.held.checkpoints())

    def stop(self) -> None:
        self._background.stop()
        self.feed.store.close()
        self.feed.items.close()
        self.feed.users.close()
        self.feed.messages.close()
        self.edits.close()

    def _free_unused(self) -> None:
        """Drop the previews that nobody looks at any more, and free the memory of replaced models."""
        if self.held.by_arm[PREVIEW] and time.monotonic() - self._previewed > _PREVIEW_SECONDS:
            with self._previewing:
                for kind in list(self.held.by_arm[PREVIEW]):
                    self.held.drop(Slot(kind, PREVIEW))
        self.held.free_unused()

    def _refresh_if_changed(self) -> None:
        """Refresh the champions, unless the home's registry file shows that nothing has changed.

        A call to MLflow holds up requests for milliseconds.
        """
        if location.is_in_home() and (path := location.database_path()).exists():
            changed = path.stat().st_ctime
            # A file's time is coarse, so it proves nothing until it is older than the last look.
            is_unchanged = changed == self._changed and self._looked > changed + 2
            if is_unchanged and not self.problems and not self.feed.outdated:
                with self._refreshing:
                    self._follow_baseline()
                return
            self._changed, self._looked = changed, time.time()
        self.refresh()

    def _follow_champion(self, registered: Registered) -> None:
        champion, current = registered.champion(), self.loaded.get(registered.model)
        if champion is None and current:
            raise RunError(
                f"{registered.title} has no champion any more. Version {current.version} answers from memory."
            )
        self._follow(Slot(registered.model, CHAMPION), registered, champion)

    def _follow_challenger(self, registered: Registered, experiment: Experiment | None) -> None:
        slot = Slot(registered.model, CHALLENGER)
        current = self.challengers.get(slot.kind)
        if current and current.experiment and current.experiment.id != (experiment and experiment.id):
            self.held.drop(slot)
        challenger = registered.numbered(experiment.challenger) if experiment else None
        if experiment and not challenger:
            raise RunError(f"{registered.title} has no version {experiment.challenger} any more.")
        self._follow(slot, registered, challenger, experiment)

    def _follow(
        self,
        slot: Slot,
        registered: Registered,
        version: Version | None,
        experiment: Experiment | None = None,
    ) -> None:
        current = self.held.get(slot)
        held = (current.version, current.created) if current else None
        is_rewritten = current and version and version.forgotten > current.forgotten
        is_outdated = is_rewritten or slot.label in self.feed.outdated
        if version and ((wanted := (version.number, version.created)) != held or is_outdated):
            if not self._may_try(slot, wanted):
                return
            packaged = registered.load(version, self._mapped)
            packaged.model.threads = self._threads
            posted, shop = version.origin.posted, self._shops.following(packaged.model)
            with suppress(StoreError):
                posted = completed_place(posted, version.created, self.feed.store.received_at)
            about = version.created, posted, version.forgotten, experiment
            self.held.swap_in(slot, Loaded(registered.title, version.number, packaged, shop, *about))
            del self._failed[slot]
            if current and version.number <= current.version and version.created > current.created:
                log.warning("%s was registered anew, and its numbers have started again.", registered.title)
            role = " as the challenger" * (slot.arm == CHALLENGER)
            if slot.arm != PREVIEW:
                log.info("Answering from %s version %d%s.", registered.title, version.number, role)
        self.problems.clear(slot.label)

    def _follow_baseline(self) -> None:
        """Hold the baseline that the project file asks for, fitted on the champion's log."""
        try:
            settings = _experiment_settings()
            if self.baselines and settings.baseline_share != self.baseline_share:
                # A file that is being saved may be empty, and a change of the share restarts its comparison.
                time.sleep(SETTLING_SECONDS)
                settings = _experiment_settings()
        except InputError:
            return  # `follow_shop` reports a broken file, and the last good share stays.
        self.baseline_share = settings.baseline_share
        for kind, champion in self.loaded.copy().items():
            slot, current = Slot(kind, BASELINE), self.baselines.get(kind)
            is_same = current and current.created == champion.created
            is_behind = current and current.forgotten < champion.forgotten
            is_outdated = not is_same or is_behind or slot.label in self.feed.outdated
            if kind != settings.model or not settings.baseline_share:
                self.held.drop(slot)
                self.problems.clear(slot.label)
            elif is_outdated and self._may_try(slot, (champion.version, champion.created)):
                with self._noting(slot):
                    model = baseline_like(champion.packaged.model)
                    baseline = replace(champion, packaged=Packaged(model), shop=self._shops.following(model))
                    self.held.swap_in(slot, baseline)
                    del self._failed[slot]
                    self.problems.clear(slot.label)

    def _may_try(self, slot: Slot, wanted: tuple[int, int]) -> bool:
        """Return False if this version failed a moment ago. Otherwise it counts as failed until it is in."""
        failed, when = self._failed.get(slot, (None, 0.0))
        if failed == wanted and time.monotonic() - when < _RETRY_SECONDS:
            return False
        self._failed[slot] = (wanted, time.monotonic())
        return True

    @contextmanager
    def _noting(self, slot: Slot) -> Iterator[None]:
        """Note a failure and go on. Whatever went wrong, the models in memory still answer."""
        try:
            yield
        except Exception as error:
            self.problems.note(slot.label, scrub(str(error), location.tracking_uri()))


def _experiment_settings() -> ExperimentSettings:
    return ExperimentSettings.among(read_project(), "experiment.")
