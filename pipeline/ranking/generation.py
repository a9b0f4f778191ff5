"""A generation: a context with the live events that it holds. A new one replaces it when it is full."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pipeline.data.array_file import Contents, Growing
from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.log import Array
from pipeline.kernels.arrays import grown
from pipeline.models.learned import Arrays
from pipeline.ranking.context import Context
from pipeline.ranking.dropped import recoded
from pipeline.ranking.live_state import LiveState, copied, flattened, restored, saved
from pipeline.ranking.state.timelines import Events
from pipeline.ranking.statistics.pair_lift import PairLift
from pipeline.ranking.statistics.user_embeddings import UserEmbeddings

# Any other component reads the state. These would too, but need seconds for a million events.
_SUMS, _SUMS_ATTRIBUTES = (PairLift, UserEmbeddings), ("_sums", "decay")
_COLUMNS = [f"taken.{name}" for name in ("user", *Events._fields)]


class Generation:
    def __init__(self, context: Context, number: int = 0) -> None:
        self.context, self.count, self._number = context, 0, number
        self._columns: list[Array] = []  # the events' users and columns as they came, with room to spare
        self._settled = 0  # how many of them the context has

    def note(self, user: Array, events: Events, is_settled: bool = False) -> None:
        """Hold events, which the context has taken if `is_settled`. Otherwise it gets them from `settle`."""
        columns, first, end = [user, *events], self.count, self.count + len(user)
        if not self._columns or end > len(self._columns[0]):
            self._columns = [grown(column, end) for column in self._columns or [c[:0] for c in columns]]
        for column, more in zip(self._columns, columns, strict=True):
            column[first:end] = more
        self.count, self._settled = end, end if is_settled else self._settled

    def note_from(self, other: "Generation", rows: Array | slice) -> None:
        """Hold these events of another generation."""
        if other.count:
            (user, events), source, state = other._events(rows), other.context.state, self.context.state
            item = recoded(events.item, source.items, state.items)
            self.note(recoded(user, source.users, state.users), events._replace(item=item))

    def settle(self) -> None:
        """Give the context the events that it lacks."""
        if self._settled < self.count:
            self.context.add(*self._events(slice(self._settled, self.count)))
            self._settled = self.count

    def successor(self, among: int, kept: int, catalogue: Catalogue) -> "Generation":
        """Return a generation that holds `kept` of the first so many events, and is not settled."""
        is_kept = _newest_of_each_kind(self._events(slice(among))[1].weight == 0, kept)
        state = LiveState.after_dropping(self.context.state, *self._events(np.flatnonzero(~is_kept)))
        successor = Generation(self._context_of(state, catalogue), self._number + 1)
        successor.note_from(self, np.flatnonzero(is_kept))
        return successor

    def saved(self) -> Contents:
        """Return what `restored` needs. Later events do not change it."""
        context, sums = self.context, Contents()
        for kind in set(_SUMS).intersection(context.kinds):
            component = context.get(kind)
            with component._lock:  # Queries change the sums too, while those are behind.
                component.follow_events()
                own = {name: getattr(component, name) for name in _SUMS_ATTRIBUTES}
                sums |= copied(flattened(own, f"{kind.name}."))
        taken = zip(_COLUMNS, self._columns, strict=False)
        events: Contents = {name: Growing(column[: self.count]) for name, column in taken}
        numbers = flattened({"count": self.count, "number": self._number})
        return saved(context.state) | sums | events | numbers

    def restored(self, arrays: Arrays, catalogue: Catalogue) -> "Generation":
        """Return the generation that was `saved` as these arrays. It must have had the same fit as this."""
        state = LiveState.restored(self.context.state, arrays)
        other = Generation(self._context_of(state, catalogue), int(arrays["number"]))
        other._columns = [arrays[name] for name in _COLUMNS if name in arrays]
        other.count = other._settled = int(arrays["count"])
        for kind in _SUMS:
            if f"{kind.name}.decay.taken" in arrays:
                component = other.context.get(kind)
                for name in _SUMS_ATTRIBUTES:
                    own = restored(getattr(component, name), arrays, f"{kind.name}.{name}")
                    setattr(component, name, own)
        return other

    def continues(self, arrays: Arrays) -> bool:
        """Tell whether its events begin with those of the generation that was `saved` as these arrays."""
        count = int(arrays["count"])
        if count > self.count or arrays["number"] != self._number:
            return False
        return not count or np.array_equal(arrays["taken.time"][:count], self._events(slice(count))[1].time)

    def _events(self, rows: Array | slice) -> tuple[Array, Events]:
        user, *others = (column[rows] for column in self._columns)
        return user, Events(*others)

    def _context_of(self, state: LiveState, catalogue: Catalogue) -> Context:
        context = self.context.with_state(state)
        if catalogue is not (state.log.catalogue or EMPTY):
            context.add_items(catalogue, catalogue)
        context.fit(self.context.kinds)
        return context


class Replacement:
    """A generation that is built on a thread of its own, and then follows the one that it will replace."""

    def __init__(self, old: Generation, build: Callable[[], Generation], first: int) -> None:
        """`build` gives a generation that stands for the old one's events up to the `first`."""
        self._old, self._followed = old, first
        self._thread = ThreadPoolExecutor(1, "replacement")
        self._latest = self._thread.submit(build)
        self.follow_events()

    @property
    def lag(self) -> int:
        """The old generation's events that `follow_events` has not passed on."""
        return self._old.count - self._followed

    def follow_events(self) -> None:
        old, rows = self._old, slice(self._followed, self._old.count)
        self._followed = rows.stop
        self._then(lambda new: new.note_from(old, rows))
        self._then(Generation.settle)

    def follow_items(self, changes: Catalogue, whole: Catalogue) -> None:
        self._then(lambda new: new.context.add_items(changes, whole))

    def result(self) -> Generation:
        """Return the new generation, once it has taken all that was passed on."""
        return self._latest.result()

    def _then(self, step: Callable[[Generation], object]) -> None:
        previous = self._latest

        def run() -> Generation:
            step(new := previous.result())
            return new

        self._latest = self._thread.submit(run)


def _newest_of_each_kind(is_weightless: Array, count: int) -> Array:
    """Mark so many rows: the newest of each kind in turn, so that impressions push out no purchase."""
    places = (np.cumsum(kind[::-1])[::-1] for kind in (is_weightless, ~is_weightless))
    is_chosen = np.zeros(len(is_weightless), bool)
    is_chosen[np.argsort(np.where(is_weightless, *places), kind="stable")[:count]] = True
    return is_chosen
