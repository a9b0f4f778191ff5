"""Gives a model the posted events that its snapshot lacks."""

from contextlib import closing

from pipeline.data.forgotten import Forgotten
from pipeline.data.joined_log import under_members
from pipeline.data.place import Place
from pipeline.data.posted.overlap import held_by
from pipeline.data.posted.store import EventStore, Page
from pipeline.migrations.places import completed_place
from pipeline.recommender.recommender import Recommender


def take_page(model: Recommender, page: Page, forgotten: Forgotten) -> None:
    """Give the model a page's events, less those that its log has and those of forgotten users."""
    if page.positions:
        is_new = ~held_by(model.log, page.log)
        if (joined := under_members(page.log, model.visitors.logins)) is not page.log:
            is_new &= ~held_by(model.log, joined)  # A run gave them to their members.
        is_new &= ~forgotten.among(page.log.users.ids)[page.log.user]
        if is_new.any():
            model.update(page.log if is_new.all() else page.log.take(is_new))


def take_posted_events(name: str, model: Recommender, start: Place | None, created: int) -> None:
    """Give the model all events after `start`. Its version was `created` at that Unix millisecond."""
    with closing(EventStore(name)) as store:
        forgotten = store.forgotten()
        for page in store.pages(completed_place(start, created, store.received_at) or Place()):
            take_page(model, page, forgotten)
