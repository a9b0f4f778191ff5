"""Keeps each model's champion in memory, and follows the alias."""

import gc
import logging
import threading
import time
import uuid
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from pipeline.config.models import trained_models
from pipeline.config.project import Layer
from pipeline.data.forgotten import Forgotten
from pipeline.data.log import Vocabulary
from pipeline.data.place import Place
from pipeline.data.posted.connections import StoreError
from pipeline.data.secrets import scrub
from pipeline.errors import RunError
from pipeline.ranking.rules.finishing import load_kernels
from pipeline.recommender.removal import NothingLeft
from pipeline.serving.feed import Feed
from pipeline.serving.problems import Problems
from pipeline.shop.following import Following
from pipeline.store import Store
from pipeline.tracking import location
from pipeline.tracking.pyfunc import Packaged
from pipeline.tracking.registry import Registered

_POLL_SECONDS = 1.0
_EVENT_POLL_SECONDS = 0.2
_RETRY_SECONDS = 15.0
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
        self.feed, self.problems = Feed(name), Problems("Cannot follow the champion of %s: %s")
        self.shop_problems = Problems("Cannot follow the %s: %s")
        self._failed: dict[str, tuple[tuple[int, int], float]] = {}
        self._changed = self._looked = 0.0
        self._forgotten = Forgotten()
        self._unused: list[str] = []  # the kinds of replaced models that no request holds any more
        self._stop, self._swapping = threading.Event(), threading.Lock()

    def refresh(self) -> None:
        for model in self.models:
            try:
                self._follow(Registered(self.name, model))
            except Exception as error:
                # Whatever went wrong, the model in memory still answers.
                self.problems.note(model, scrub(str(error), location.tracking_uri()))

    def follow_shop(self) -> None:
        """Put every model under the current catalogue and rules. Through a fault, the last good ones stay."""
        causes: dict[str, str | None] = {"catalogue": None, "rules": None}
        for loaded in self.loaded.copy().values():
            try:
                causes["rules"] = loaded.shop.follow_edition() or causes["rules"]
            except Exception as error:
                causes["catalogue"] = scrub(str(error), Store().url)
        for part, cause in causes.items():
            if cause:
                self.shop_problems.note(part, f"Lists follow the last good {part}. {cause}")
            else:
                self.shop_problems.clear(part)

    def drop_forgotten(self) -> None:
        """Remove forgotten users from the models in memory, without waiting for MLflow or the erasure."""
        with suppress(StoreError), self._swapping:
            size = len(self.feed.store.forgotten())
            for model, loaded in self.loaded.copy().items():
                if loaded.forgotten < size:
                    self.feed.hits.clear()
                    try:
                        self._swap_in(model, loaded, is_answering=True)
                    except NothingLeft:
                        self.feed.leave(model)
                        del self.loaded[model]

    def start(self) -> None:
        """Follow the aliases and the event store. Each has its thread, as either may hang."""
        self.repeat(self._refresh_if_changed, _POLL_SECONDS)
        self.repeat(self.follow_shop, _POLL_SECONDS)
        self.repeat(self.feed.poll, _EVENT_POLL_SECONDS)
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

    def _free_unused(self) -> None:
        """Free the memory of replaced models.

        Their caches form reference cycles. Python seldom looks for those among old objects, and never among
        those that the server froze at its start.
        """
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
                return
            self._changed, self._looked = changed, time.time()
        self.refresh()

    def _follow(self, registered: Registered) -> None:
        model, champion = registered.model, registered.champion()
        current = self.loaded.get(model)
        if champion is None and current:
            raise RunError(
                f"{registered.title} has no champion any more. Version {current.version} answers from memory."
            )
        held = (current.version, current.created) if current else None
        is_rewritten = current and champion and champion.forgotten > current.forgotten
        is_outdated = is_rewritten or model in self.feed.outdated
        if champion and ((wanted := (champion.number, champion.created)) != held or is_outdated):
            failed, when = self._failed.get(model, (None, 0.0))
            if failed == wanted and time.monotonic() - when < _RETRY_SECONDS:
                return
            self._failed[model] = (wanted, time.monotonic())
            packaged = registered.load(champion, self._mapped)
            packaged.model.threads = self._threads
            posted, shop = champion.origin.posted, Following(self.name, packaged.model, self._rules)
            if answering := next(iter(self.loaded.copy().values()), None):
                shop.start_from(answering.shop)
            with suppress(StoreError):
                # A rule may name a column that was only posted.
                shop.follow_posts(self.feed.items)
                posted = posted and self.feed.store.completed(posted, champion.created * 1000)
            shop.follow_edition()
            about = champion.created, posted, champion.forgotten
            with self._swapping:
                self._swap_in(model, Loaded(registered.title, champion.number, packaged, shop, *about))
            del self._failed[model]
            if current and champion.number <= current.version and champion.created > current.created:
                log.warning("%s was registered anew, and its numbers have started again.", registered.title)
            log.info("Answering from %s version %d.", registered.title, champion.number)
        self.problems.clear(model)

    def _swap_in(self, kind: str, loaded: Loaded, is_answering: bool = False) -> None:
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
        weakref.finalize(loaded.packaged, self._unused.append, kind)
        _warm(loaded.packaged)
        self.feed.join(
            kind, model, loaded.posted, forgotten, shop, partial(self.loaded.update, {kind: loaded})
        )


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
            model.recommend(users, events=events, explain=True)
            model.recommend(users[1:], events=events, at=moment)
        if model.rates and model.log.rating is not None:
            model.predict(pd.DataFrame({"user": users, "item": item}), events=events)
    if model.ranks:
        model.similar_items([item])
        for scenario in model.scenarios:
            model.recommend(users, scenario=scenario)
        load_kernels()
