"""What statistics, candidate sources and feature groups have in common."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from pipeline.config.plugins import NAME
from pipeline.data.catalogue import Catalogue
from pipeline.data.log import Array, EventLog
from pipeline.errors import InputError
from pipeline.models.learned import Nothing
from pipeline.ranking.state.state import State

Kind = TypeVar("Kind", bound="Component")


class Component:
    """A part of ranking that may learn from the log at each fit, and follow live events until the next.

    Users and items are known by their codes: their positions in `state.users` and `state.items`. Threads
    answer at once, so only `follow_events` and `follow_items` may change a component.

    It needs no code to forget a user: every component is then fitted again on the events that remain.
    """

    role: ClassVar[str]  # with `name`, it keys the stored arrays
    name: ClassVar[str]
    needs: ClassVar[tuple[type["Component"], ...]] = ()  # the statistics that it reads, through `shared`
    learned_type: ClassVar[type[Any]] = Nothing  # of what `fit` returns: a NamedTuple of arrays and numbers

    learned: Any

    def __init__(self, state: State, needed: Mapping[type, "Component"], threads: int) -> None:
        self.state, self.threads, self._needed = state, threads, needed

    @classmethod
    def check(cls) -> None:
        """Raise InputError if the class is declared wrongly."""
        if not isinstance(name := getattr(cls, "name", None), str) or not NAME.fullmatch(name):
            raise InputError("Its `name` must be up to 32 small letters, digits and _, a letter first.")
        if (cls.fit is Component.fit) != (cls.learned_type is Nothing):
            raise InputError(
                "It must have both `fit` and `learned_type`, the type that `fit` returns, or neither."
            )

    def shared(self, kind: type[Kind]) -> Kind:
        """Return one of the statistics that `needs` names. All components read the same one."""
        return self._needed[kind]  # type: ignore[return-value]

    def fit(self, log: EventLog) -> Any:
        """Learn from `log`, whose codes are the state's.

        The result is stored with the model, as `learned`.
        """
        return Nothing()

    def follow_events(self) -> None:
        """Catch up with the live events that the state has just taken, so that the next query need not.

        A replay never calls it, so what a component computes must not depend on it.
        """

    def follow_items(self, changes: Catalogue, items: Array) -> None:
        """Catch up with the `changes` to `items` that the state's catalogue has just taken."""


class Statistic(Component):
    """Something that is computed once, for any number of candidate sources and feature groups."""

    role = "statistics"
