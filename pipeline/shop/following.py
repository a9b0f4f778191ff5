"""Keeps a loaded version under its name's current catalogue and rules."""

import threading
import time
from collections.abc import Sequence
from contextlib import closing
from copy import copy

from pipeline.config.project import Layer
from pipeline.config.scenarios import as_tables
from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.changes import Change, as_catalogue
from pipeline.data.clock import now
from pipeline.data.described import ROLES
from pipeline.data.log import UNKNOWN
from pipeline.data.posted.edits import EditStore
from pipeline.data.posted.items import ItemStore, Posted
from pipeline.errors import InputError
from pipeline.migrations.shops import roles_in_versions
from pipeline.recommender.recommender import Recommender
from pipeline.shop.editions import Edition, KeptScenarios, current_edition, edition_catalogue
from pipeline.shop.rules import Project, combined
from pipeline.shop.scenarios import current_scenarios
from pipeline.shop.visitors import FollowedVisitors

# An editor empties a file before it writes it, so a change counts only if it is still there after this.
SETTLING_SECONDS = 0.1


class Following:
    """Lays the catalogue, the posted cells and the rules of a name over one model, as they change.

    The posted cells are in one store and all else is in another. Either may fail, so each has its method.
    """

    def __init__(self, name: str, model: Recommender, overrides: Layer | None = None) -> None:
        """The rules among `overrides` replace all others, key by key."""
        self._name, self.model, self._overrides = name, model, overrides or {}
        self._stored_rules, self._lock = model.rules, threading.Lock()
        self._stored_scenarios = KeptScenarios(tables=as_tables(model.scenarios))
        self._edition: Edition | None = None
        self._unposted = model.catalogue
        self._posted: dict[tuple[str, str], Change] = {}  # the oldest first
        self._last_post, self._cleared_at = Posted((), 0), 0
        self._project: Project | None = None  # the last one whose rules could be used
        self._gone: set[str] = set()  # the items that only an earlier catalogue had
        self._is_current = False
        self._editing = threading.Lock()  # Or a slow reading of the edits could replace a newer one.

    def without_users(self, users: Sequence[str]) -> "Following":
        """Return one for a copy of the model that lacks these users."""
        with self._lock:
            other = copy(self)
            other._posted, other._lock = dict(self._posted), threading.Lock()
        # The copy may get cells that are posted meanwhile, and takes them again without harm.
        other.model = self.model.without_users(users)
        return other

    def start_from(self, other: "Following") -> None:
        """Take the project's last good rules, and the edits, from the version that this one replaces."""
        self._project = other._project
        if other.model.edits:
            self.model.edits = other.model.edits

    def follow(self) -> None:
        """Take all that is new from both stores and the project file. Rules that cannot be used raise."""
        with closing(ItemStore(self._name)) as items:
            self.follow_posts(items)
        with closing(EditStore(self._name)) as edits:
            self.follow_edits(edits)
        self.follow_visitors()
        if problem := self.follow_edition():
            raise InputError(problem)

    def follow_visitors(self) -> None:
        """Take the name's user attributes and logins. A server's feed does this for all its models."""
        if not isinstance(self.model.visitors, FollowedVisitors):
            self.model.visitors = FollowedVisitors(self._name)
        self.model.visitors.follow()

    def follow_edits(self, store: EditStore) -> None:
        """Take the edits that hold now. While the store fails, the last ones stay until they expire."""
        with self._editing:
            edits = [edit for edit in self.model.edits if edit.until > now()]
            try:
                edits = [recorded.edit for recorded in store.in_force()]
            finally:
                if edits != list(self.model.edits):
                    self.model.edits = edits

    def follow_posts(self, items: ItemStore) -> None:
        """Take the cells that were posted or cleared since the last call."""
        with self._lock:
            cleared_at = items.cleared_at()
            starts_over = cleared_at != self._cleared_at or items.has_lost(self._last_post)
            posted = items.read(0 if starts_over else self._last_post.end)
            if starts_over:
                self._posted, self._cleared_at = {}, cleared_at
            if starts_over or posted.changes:
                self._last_post = Posted(tuple(posted.changes[-1:]), posted.end)
            for change in posted.changes:
                self._posted.pop((change.item, change.column), None)
                self._posted[change.item, change.column] = change
            is_back = any(change.item in self._gone for change in posted.changes)
            if self._is_current and (starts_over or is_back):
                self.model.replace_catalogue(self._catalogue())
            elif self._is_current:
                self.model.change_items(posted.changes)

    def follow_edition(self) -> str | None:
        """Take the current edition and the project file's rules.

        If those rules cannot be used, the last good ones stay and the cause is returned. With no earlier
        ones, only the kept rules count, and the cause is raised.
        """
        edition = current_edition(self._name)
        try:
            self._take(edition, self._settled_project())
        except InputError as error:
            is_first = self._project is None
            self._take(edition, self._project or Project({}))
            if is_first:
                raise
            return str(error)
        return None

    def _settled_project(self) -> Project:
        project = Project.read()
        if self._project not in (None, project):
            time.sleep(SETTLING_SECONDS)
            project = Project.read()
        return project

    def _take(self, edition: Edition | None, project: Project) -> None:
        with self._lock:
            edition = edition or self._edition  # A store that is being restored has no record for a while.
            if self._is_current and (edition, project) == (self._edition, self._project):
                return
            before = self._unposted
            try:
                if edition and _files(edition) != _files(self._edition):
                    self._unposted = self._read(edition)
                catalogue, kept = self._catalogue(), edition.rules if edition else None
                rules = combined(kept, self._stored_rules, project, self._overrides, self.model.items)
                scenarios = current_scenarios(
                    edition.scenarios if edition else self._stored_scenarios, project.scenarios, project.file
                )
                self.model.replace_catalogue(catalogue, rules, scenarios)
            except Exception:
                self._unposted = before
                raise
            self._edition, self._project, self._is_current = edition, project, True

    def _read(self, edition: Edition) -> Catalogue:
        """Return the edition's catalogue. The version's own titles serve for items that it lacks."""
        own = self.model.log.catalogue or EMPTY
        catalogue = edition_catalogue(self._name, edition)
        wanted = dict.fromkeys(["title", *roles_in_versions(edition.described, ROLES)])
        roles = [role for role in wanted if own.has(role)]
        in_log = (self.model.log.items.lookup(own.ids.ids) != UNKNOWN).nonzero()[0]
        columns = {role: own.columns[own.name_of(role)].take(in_log) for role in roles}
        return catalogue.filled_from(Catalogue.of(own.ids.ids[in_log], columns) if roles else None)

    def _catalogue(self) -> Catalogue:
        """Return the whole catalogue, in which items that only an earlier one had are unavailable."""
        whole = with_posted(self._unposted, list(self._posted.values()))
        known = self.model.catalogue.ids.ids
        gone = self.model.without_events(known[whole.ids.lookup(known) == UNKNOWN])
        self._gone = set(gone.tolist())
        return whole.changed(unavailable(gone.tolist())) if len(gone) else whole


def with_posted(catalogue: Catalogue, posted: Sequence[Change]) -> Catalogue:
    return catalogue.changed(as_catalogue(posted, catalogue)) if posted else catalogue


def unavailable(items: Sequence[str]) -> Catalogue:
    """Return a catalogue that says only that these items are unavailable."""
    return Catalogue.of(items, {"available": ["0"] * len(items)})


def _files(edition: Edition | None) -> tuple[str | None, ...] | None:
    return (edition.stock.items, edition.stock.left, edition.described) if edition else None
