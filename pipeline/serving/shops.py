"""Keeps all of a server's models under the current catalogue, rules and edits."""

from contextlib import suppress

from pipeline.config.project import Layer
from pipeline.data.posted.connections import StoreError
from pipeline.data.posted.edits import EditStore
from pipeline.data.posted.items import ItemStore
from pipeline.data.secrets import scrub
from pipeline.errors import InputError
from pipeline.online.experiment import CHAMPION
from pipeline.recommender.recommender import Recommender
from pipeline.serving.held import Held
from pipeline.serving.problems import Problems
from pipeline.shop.following import Following
from pipeline.store import Store


class Shops:
    def __init__(self, name: str, held: Held, items: ItemStore, rules: Layer) -> None:
        """`rules` replace those of every version."""
        self._name, self._held, self._items, self._rules = name, held, items, rules
        self.edits, self.problems = EditStore(name), Problems("Cannot follow the %s: %s")

    def following(self, model: Recommender) -> Following:
        """Put a model under the current catalogue and rules, and return what keeps it so."""
        shop = Following(self._name, model, self._rules)
        if answering := next(iter(self._held.by_arm[CHAMPION].copy().values()), None):
            shop.start_from(answering.shop)
        with suppress(StoreError):
            shop.follow_posts(self._items)  # A rule may name a column that was only posted.
        shop.follow_edition()
        with suppress(StoreError):
            shop.follow_edits(self.edits)
        return shop

    def follow_editions(self) -> None:
        """Put every model under the current catalogue and rules. Through a fault, the last good ones stay."""
        causes: dict[str, str | None] = {"catalogue": None, "rules": None}
        for _, loaded in self._held.all():
            try:
                causes["rules"] = loaded.shop.follow_edition() or causes["rules"]
            except Exception as error:
                causes["catalogue"] = scrub(str(error), Store().url)
        for part, cause in causes.items():
            if cause:
                self.problems.note(part, f"Lists follow the last good {part}. {cause}")
            else:
                self.problems.clear(part)
        if passed_over := [
            cause for _, loaded in self._held.all() for cause in loaded.packaged.model.passed_over
        ]:
            self.problems.note("scenarios", f"Lists pass over a setting. {passed_over[0]}")
        else:
            self.problems.clear("scenarios")

    def follow_edits(self) -> None:
        """Put every model under the edits that hold now. The feed reports a store that fails."""
        for _, loaded in self._held.all():
            with suppress(StoreError, InputError):
                loaded.shop.follow_edits(self.edits)
