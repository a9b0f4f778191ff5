"""Counts the credits of posted events for /metrics."""

from contextlib import suppress

from pipeline.config.settings import Settings
from pipeline.data.clock import now
from pipeline.data.posted.connections import StoreError
from pipeline.data.units import SECOND
from pipeline.data.visitors import Visitors
from pipeline.online.attribution import Attribution
from pipeline.online.results import start_of_last, totals_of
from pipeline.serving.list_log import WRITE_SECONDS
from pipeline.serving.metrics import Metrics

# By then an event's list has left the buffer of whichever worker served it.
_DELAY = round(3 * WRITE_SECONDS * SECOND)


class Tally:
    """Workers claim events in turn, so the sum of all servers' counters has each event once."""

    def __init__(self, name: str, settings: Settings, visitors: Visitors, metrics: Metrics) -> None:
        self._attribution, self._keep_days = Attribution(name, settings), settings.results.keep_days
        self._visitors, self._metrics = visitors, metrics
        self._started = now()

    def count(self) -> None:
        """Count the next events that no worker has counted."""
        events = self._attribution.events
        with suppress(StoreError):  # The feed reports a store that fails.
            after, until = events.claim(self._started, now() - _DELAY)
            if after < until:
                for page in events.unpruned(start_of_last(self._keep_days), after, until):
                    self._metrics.count_credits(totals_of(self._attribution.of(page, self._visitors.logins)))
