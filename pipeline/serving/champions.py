"""Keeps each model's champion in memory, with any challenger and baseline, and follows the registry."""

import gc
import logging
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import pandas as pd

from pipeline.config.experiment import ExperimentSettings
from pipeline.config.models import trained_models
from pipeline.config.project import Layer, read_project
from pipeline.data.forgotten import Forgotten
from pipeline.data.log import Vocabulary
from pipeline.data.place import Place
from pipeline.data.posted.connections import StoreError
from pipeline.data.posted.edits import EditStore
from pipeline.data.secrets import scrub
from pipeline.errors import InputError, RunError
from pipeline.migrations.places import completed_place
from pipeline.online.experiment import BASELINE, CHALLENGER, CHAMPION, Experiment
from pipeline.ranking.rules.finishing import load_kernels
from pipeline.recommender.baseline import baseline_like
from pipeline.recommender.recommender import Recommender
from pipeline.recommender.removal import NothingLeft
from pipeline.serving.feed import Feed
from pipeline.serving.problems import Problems
from pipeline.shop.following import SETTLING_SECONDS, Following
from pipeline.store import Store
from pipeline.tracking import location
from pipeline.tracking.experiments import running
from pipeline.tracking.pyfunc import Packaged
from pipeline.tracking.registry import Registered, Version

_POLL_SECONDS = 1.0
_EVENT_POLL_SECONDS = 0.2
_RETRY_SECONDS = 15.0
_PREVIEW = "preview"  # a version that is held only for a person to look at
_PREVIEW_SECONDS = 600
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loaded:
    title: str
    version: int
    packaged: Packaged
    shop: Following
    created: int  # Numbers start again when a registered model is deleted, so one alone names no version.
    posted: Place | None = None  # where its events in the store begin
    forgotten: int = 0  # the length of the list of forgotten users that it is rid of
    experiment: Experiment | None = None  # in which it is the challenger


class _Slot(NamedTuple):
    kind: str
    arm: str

    @property
    def label(self) -> str:
        """Its name in the feed and among the problems."""
        return self.kind if self.arm == CHAMPION else f"{self.kind} {self.arm}"


class Champions:
    """The loaded champions. A request keeps the `Loaded` that it took, so a swap cannot affect it."""

    def __init__(
        self, name: str, threads: int | None = None, mapped: bool = False, rules: Layer | None = None
    ) -> None:
        """Processes share the arrays of `mapped` models. `rules` replace those of every version."""
        self.name, self._threads, self._mapped = name, threads, mapped
        self._rules = rules or {}
        self.models = list(trained_models())
        self.loaded: dict[str, Loaded] = {}
        self.challengers: dict[str, Loaded] = {}
        self.baselines: dict[str, Loaded] = {}
        self.baseline_share = 0.0
        self._by_arm = {CHAMPION: self.loaded, CHALLENGER: self.challengers, BASELINE: self.baselines}
        self._by_arm[_PREVIEW], self._previewed, self._previewing = {}, 0.0, threading.Lock()
        self.edits = EditStore(name)
        self.feed, self.problems = Feed(name), Problems("Cannot follow %s: %s")
        self.shop_problems = Problems("Cannot follow the %s: %s")
        self._failed: dict[_Slot, tuple[tuple[int, int], float]] = {}
        self._changed = self._looked = 0.0
        self._forgotten = Forgotten()
        self._unused: list[str] = []  # the kinds of replaced models that no request holds any more
        self._stop, self._swapping = threading.Event(), threading.Lock()

    def refresh(self) -> None:
        for model in self.models:
            registered = Registered(self.name, model)
            with self._noting(_Slot(model, CHAMPION)):
                experiment = running(registered)
                try:
                    self._follow_champion(registered)
                finally:  # An experiment must stop even while the champion cannot be followed.
                    with self._noting(_Slot(model, CHALLENGER)):
                        self._follow_challenger(registered, experiment)
        self._follow_baseline()

    def follow_shop(self) -> None:
        """Put every model under the current catalogue and rules. Through a fault, the last good ones stay."""
        causes: dict[str, str | None] = {"catalogue": None, "rules": None}
        for _, loaded in self._held():
            try:
                causes["rules"] = loaded.shop.follow_edition() or causes["rules"]
            except Exception as error:
                causes["catalogue"] = scrub(str(error), Store().url)
        for part, cause in causes.items():
            if cause:
                self.shop_problems.note(part, f"Lists follow the last good {part}. {cause}")
            else:
                self.shop_problems.clear(part)
        if passed_over := [
            cause for _, loaded in self._held() for cause in loaded.packaged.model.passed_over
        ]:
            self.shop_problems.note("scenarios", f"Lists pass over a setting. {passed_over[0]}")
        else:
            self.shop_problems.clear("scenarios")

    def follow_edits(self) -> None:
        """Put every model under the edits that hold now. The feed reports a store that fails."""
        for _, loaded in self._held():
            with suppress(StoreError, InputError):
                loaded.shop.follow_edits(self.edits)

    def preview(self, kind: str, number: int) -> Loaded:
        """Return any version, as current as the champion. It answers no request, and is held for a while."""
        slot, registered = _Slot(kind, _PREVIEW), Registered(self.name, kind)
        with self._previewing:
            self._previewed, version = time.monotonic(), registered.find(str(number))
            for held, loaded in self._held():
                if held.kind == kind and held.arm != BASELINE and loaded.created == version.created:
                    return loaded
            self._failed.pop(slot, None)
            self._follow(slot, registered, version)
            return self._by_arm[_PREVIEW][kind]

    def drop_forgotten(self) -> None:
        """Remove forgotten users from the models in memory, without waiting for MLflow or the erasure."""
        with suppress(StoreError), self._swapping:
            size = len(self.feed.store.forgotten())
            for slot, loaded in self._held():
                if loaded.forgotten < size:
                    self.feed.hits.clear()
                    try:
                        self._swap_in(slot, loaded, is_answering=True)
                    except NothingLeft:
                        self._drop(slot)

    def start(self) -> None:
        """Follow the aliases and the event store. Each has its thread, as either may hang."""
        self.repeat(self._refresh_if_changed, _POLL_SECONDS)
        self.repeat(self.follow_shop, _POLL_SECONDS)
        self.repeat(self.follow_edits, _POLL_SECONDS)
        self.repeat(self.feed.poll, _EVENT_POLL_SECONDS)
        self.repeat(self.feed.follow_attributes, _POLL_SECONDS)
        self.repeat(self.feed.check, _POLL_SECONDS)
        self.repeat(self.drop_forgotten, _EVENT_POLL_SECONDS)
        self.repeat(self._free_unused, _POLL_SECONDS)

    def repeat(self, step: Callable[[], None], seconds: float) -> None:
        """Run `step` in a thread of its own, every so many seconds, until `stop` is called."""

        def loop() -> None:
            while not self._stop.wait(seconds):
                try:
                    step()
                except Exception:
                    log.exception("A background step failed, and will be tried again.")

        threading.Thread(target=loop, daemon=True).start()

    def stop(self) -> None:
        self._stop.set()
        self.feed.store.close()
        self.feed.items.close()
        self.feed.users.close()
        self.feed.messages.close()
        self.edits.close()

    def _free_unused(self) -> None:
        """Free the memory of replaced models.

        Their caches form reference cycles. Python seldom looks for those among old objects, and never among
        those that the server froze at its start.
        """
        if self._by_arm[_PREVIEW] and time.monotonic() - self._previewed > _PREVIEW_SECONDS:
            with self._previewing, self._swapping:
                for kind in list(self._by_arm[_PREVIEW]):
                    self._drop(_Slot(kind, _PREVIEW))
        if self._unused:
            self._unused.clear()
            gc.unfreeze()
            gc.collect()
            gc.freeze()

    def _refresh_if_changed(self) -> None:
        """Refresh the champions, unless the home's registry file shows that nothing has changed.

        A call to MLflow holds up requests for milliseconds.
        """
        if location.is_in_home() and (path := location.database_path()).exists():
            changed = path.stat().st_ctime
            # A file's time is coarse, so it proves nothing until it is older than the last look.
            is_unchanged = changed == self._changed and self._looked > changed + 2
            if is_unchanged and not self.problems and not self.feed.outdated:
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
        self._follow(_Slot(registered.model, CHAMPION), registered, champion)

    def _follow_challenger(self, registered: Registered, experiment: Experiment | None) -> None:
        slot = _Slot(registered.model, CHALLENGER)
        current = self.challengers.get(slot.kind)
        if current and current.experiment and current.experiment.id != (experiment and experiment.id):
            with self._swapping:
                self._drop(slot)
        challenger = registered.numbered(experiment.challenger) if experiment else None
        if experiment and not challenger:
            raise RunError(f"{registered.title} has no version {experiment.challenger} any more.")
        self._follow(slot, registered, challenger, experiment)

    def _follow(
        self,
        slot: _Slot,
        registered: Registered,
        version: Version | None,
        experiment: Experiment | None = None,
    ) -> None:
        current = self._by_arm[slot.arm].get(slot.kind)
        held = (current.version, current.created) if current else None
        is_rewritten = current and version and version.forgotten > current.forgotten
        is_outdated = is_rewritten or slot.label in self.feed.outdated
        if version and ((wanted := (version.number, version.created)) != held or is_outdated):
            if not self._may_try(slot, wanted):
                return
            packaged = registered.load(version, self._mapped)
            packaged.model.threads = self._threads
            posted, shop = version.origin.posted, self._shop_for(packaged.model)
            with suppress(StoreError):
                posted = completed_place(posted, version.created, self.feed.store.received_at)
            about = version.created, posted, version.forgotten, experiment
            with self._swapping:
                self._swap_in(slot, Loaded(registered.title, version.number, packaged, shop, *about))
            del self._failed[slot]
            if current and version.number <= current.version and version.created > current.created:
                log.warning("%s was registered anew, and its numbers have started again.", registered.title)
            role = " as the challenger" * (slot.arm == CHALLENGER)
            if slot.arm != _PREVIEW:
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
            slot, current = _Slot(kind, BASELINE), self.baselines.get(kind)
            is_outdated = (
                not current or current.created != champion.created or slot.label in self.feed.outdated
            )
            if kind != settings.model or not settings.baseline_share:
                with self._swapping if current else nullcontext():
                    self._drop(slot)
                self.problems.clear(slot.label)
            elif is_outdated and self._may_try(slot, (champion.version, champion.created)):
                with self._noting(slot):
                    model = baseline_like(champion.packaged.model)
                    baseline = replace(champion, packaged=Packaged(model), shop=self._shop_for(model))
                    with self._swapping:
                        self._swap_in(slot, baseline)
                    del self._failed[slot]
                    self.problems.clear(slot.label)

    def _may_try(self, slot: _Slot, wanted: tuple[int, int]) -> bool:
        """Return False if this version failed a moment ago. Otherwise it counts as failed until it is in."""
        failed, when = self._failed.get(slot, (None, 0.0))
        if failed == wanted and time.monotonic() - when < _RETRY_SECONDS:
            return False
        self._failed[slot] = (wanted, time.monotonic())
        return True

    def _shop_for(self, model: Recommender) -> Following:
        """Put a model under the current catalogue and rules, and return what keeps it so."""
        shop = Following(self.name, model, self._rules)
        if answering := next(iter(self.loaded.copy().values()), None):
            shop.start_from(answering.shop)
        with suppress(StoreError):
            shop.follow_posts(self.feed.items)  # A rule may name a column that was only posted.
        shop.follow_edition()
        with suppress(StoreError):
            shop.follow_edits(self.edits)
        return shop

    def _held(self) -> list[tuple[_Slot, Loaded]]:
        return [
            (_Slot(kind, arm), loaded)
            for arm, by_kind in self._by_arm.items()
            for kind, loaded in by_kind.copy().items()
        ]

    def _drop(self, slot: _Slot) -> None:
        if self._by_arm[slot.arm].pop(slot.kind, None):
            self.feed.leave(slot.label)

    @contextmanager
    def _noting(self, slot: _Slot) -> Iterator[None]:
        """Note a failure and go on. Whatever went wrong, the models in memory still answer."""
        try:
            yield
        except Exception as error:
            self.problems.note(slot.label, scrub(str(error), location.tracking_uri()))

    def _swap_in(self, slot: _Slot, loaded: Loaded, is_answering: bool = False) -> None:
        """Answer from this model, once it is rid of forgotten users and has taken the stored events.

        A model that `is_answering` has taken events already, so a copy of it starts again from its fit.
        """
        with suppress(StoreError):  # `drop_forgotten` makes up for it once the store is back.
            # A store that was restored from a backup may have an older list.
            self._forgotten = max(self.feed.store.forgotten(), self._forgotten, key=len)
        forgotten, model = self._forgotten, loaded.packaged.model
        shop = loaded.shop
        if (users := forgotten.known_to(model.log)) or is_answering:
            shop = shop.without_users(users)
            model = shop.model
        size = max(loaded.forgotten, len(forgotten))
        loaded = replace(loaded, packaged=Packaged(model), shop=shop, forgotten=size)
        weakref.finalize(loaded.packaged, self._unused.append, slot.kind)
        _warm(loaded.packaged)
        swap = partial(self._by_arm[slot.arm].update, {slot.kind: loaded})
        self.feed.join(slot.label, model, loaded.posted, forgotten, shop, swap)


def _experiment_settings() -> ExperimentSettings:
    return ExperimentSettings.among(read_project(), "experiment.")


def _warm(packaged: Packaged) -> None:
    """Load the kernels and build the indexes before the swap, so that no request waits for them."""
    model = packaged.model
    last = model.log.take(slice(-1, None))
    user, item, moment = last.users.ids[0], last.items.ids[0], last.to_frame()["timestamp"][0]
    model.update(last)  # It has this one, so nothing changes.
    # Ids that it lacks, and a history that differs from the trained one, take paths of their own.
    users = [user, uuid.uuid4().hex]
    for known in (model.log.users, model.log.items):
        known.lookup(users)
    fresh = replace(last, time=last.time + 1)
    for events in (None, fresh, replace(fresh, users=Vocabulary(users[1:]))):
        if model.ranks:
            model.recommend(users, events=events, explain=True, reasons=True)
            model.recommend(users[1:], events=events, at=moment)
        if model.rates and model.log.rating is not None:
            model.predict(pd.DataFrame({"user": users, "item": item}), events=events)
    if model.ranks:
        model.similar_items([item])
        for scenario in model.scenarios:
            model.recommend(users, scenario=scenario)
        load_kernels()
