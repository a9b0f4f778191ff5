"""Decides which column of a table plays which role, such as the user or the time."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pipeline.config.event_fields import OPTIONAL_FIELDS
from pipeline.config.reading import NO_COLUMN, Columns
from pipeline.data.log import Vocabulary
from pipeline.data.names import (
    BROAD,
    NAMES,
    by_sureness,
    listed,
    looks_like_date,
    looks_like_time,
    mostly_times,
    plain,
)
from pipeline.data.platforms import PATTERNS, all_say, log_column
from pipeline.errors import InputError

_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
# One cell with the items of a list, each marked as clicked or not, as in `N7-1 N9-0`.
MARKED_ITEMS = r"\S+-[01](\s+\S+-[01])+"
# These columns say what was shown. They become rows, and are no fields of an event.
SHOWN = {"clicked": tuple(PATTERNS["clicked"]), "shown": tuple(PATTERNS["shown_items"])}
_NAMES = NAMES | SHOWN
Head = Callable[[int], list[str]]  # the first cells of the column at a position


@dataclass(frozen=True)
class Layout:
    """The roles that one kind of table has. Without a header they come in this order."""

    roles: tuple[str, ...]
    optional: tuple[str, ...] = ()
    # Taken by name or setting only, and left out where in doubt.
    details: tuple[str, ...] = ()
    # In a side table, the log's ids for each role that holds ids.
    known: Mapping[str, Vocabulary] = field(default_factory=dict)
    chosen: Mapping[str, str] = field(default_factory=dict)
    # `columns.*` describes the log, so in any other table it is only a hint.
    is_log: bool = False
    # Shaped like the log, but written by someone who may use plain names instead.
    is_addition: bool = False
    keeps_all: bool = False  # Columns that play no role are read too.
    section: str = "columns"  # the settings that choose this table's columns
    # Roles whose setting may name a column of the catalogue instead.
    shared: tuple[str, ...] = ()

    @property
    def required(self) -> list[str]:
        return [role for role in self.roles if role not in self.optional]

    def choosing(self, columns: Columns) -> "Layout":
        chosen = {role: name for role, name in columns if name and role in self.roles + self.details}
        return replace(self, chosen=chosen)

    def recognised(self, names: Sequence[str]) -> int:
        """Return how many roles these cells would name if they were a header."""
        return sum(bool(self.candidates(role, names)) for role in self.roles)

    def by_name(
        self, names: Sequence[str], head: Head, where: str, keys: Mapping[str, int], notes: list[str]
    ) -> dict[str, int]:
        """Return each role's position under a header.

        A role gets the column with the surest name whose contents agree, unless another fits as well.
        """
        positions = self.chosen_positions(names, where) | dict(keys)
        for role in self._open_roles(positions, self.roles + self.details):
            groups = self.candidates(role, names) or self._nested(role, names, positions)
            groups = [free for group in groups if (free := [a for a in group if a not in positions.values()])]
            found = _fitting(role, groups, names, head) if self.is_log and groups else next(iter(groups), [])
            if len(found) == 1:
                positions[role] = found[0]
            elif found:
                problem = f"more than one {role} column: {' and '.join(repr(names[at]) for at in found)}"
                lines = " or ".join(self.setting_line(role, names[at]) for at in found)
                cure = f"Choose with {lines}" if self._can_choose(role) else "Keep one"
                if role not in self.details:
                    raise InputError(f"{where} has {problem}. {cure}.")
                notes.append(f"Took no {role}, as there is {problem}. {cure}.")
            elif role in self.required:
                cure = f"Name it with --set {self.section}.{role}=NAME"
                raise InputError(
                    f"{where} has no {role} column that is recognised. Its columns are {listed(names)}. "
                    f"{cure if self._can_choose(role) else f'Call that column {role!r}'}."
                )
        return positions

    def by_position(self, rows: Sequence[Sequence[str]], width: int, where: str) -> dict[str, int]:
        """Return each role's position in a table with no header."""
        settled = self.chosen_positions([""] * width, where)
        if (
            self.is_log
            and width == 5
            and all(re.fullmatch(MARKED_ITEMS, row[-1].strip()) for row in rows[:5])
        ):
            # MIND's behaviors.tsv. Its fourth column is a history without times.
            usual = {"list": 0, "user": 1, "timestamp": 2, "item": 4}
            if settled.items() <= usual.items():
                return {role: usual[role] for role in self._open_roles({}, list(usual))}
        free = [at for at in range(width) if at not in settled.values()]
        roles = self._open_roles(settled, self.roles)
        if len(free) < len(roles) or (settled and len(free) > len(roles)):
            roles = [role for role in roles if role not in self.optional]
        if "rating" in roles and "timestamp" in roles and not _holds_times(rows, free[len(roles) - 1]):
            roles[-2:] = "timestamp", "rating"
        guessed = dict(zip(roles, free, strict=False))
        if "timestamp" in guessed and not self.is_log:  # A log may serve as pairs.
            guessed["timestamp"] = free[-1]
        ids = [at for role, at in guessed.items() if role in ("user", "item")]
        dated = self.is_log and any(_outdoes(rows, at, guessed.get("timestamp")) for at in ids)
        spare = len(free) > len(roles) > 0 and (self.is_log or len(self.roles) == 1)
        timeless = "timestamp" in guessed and not _holds_times(rows, guessed["timestamp"])
        if timeless and not self.is_log:
            del guessed["timestamp"]
        elif len(free) < len(roles) or spare or timeless or dated:
            cure = ", or give positions from 1, as in --set columns.user=1 --set columns.timestamp=4"
            cure = f"Add a header{cure if self.is_log else ''}."
            problem = (
                f"{where} has no header that is recognised, and its {width} column(s) do not look like "
                f"{', '.join(self.roles)}."
            )
            raise InputError(f"{problem} Its first row is {listed(rows[0])}. {cure}", f"{problem} {cure}")
        return settled | guessed

    def is_header(self, row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
        """Tell whether a first row with no known name is a header, being words above numbers or times."""

        def is_value(cell: str) -> bool:
            return bool(_NUMBER.fullmatch(cell.strip())) or looks_like_time(cell)

        def holds_values(at: int) -> bool:
            cells = [other[at] for other in below if len(other) > at and other[at].strip()]
            return sum(map(is_value, cells)) > 0.9 * len(cells)

        if len(self.roles) == 1 or len(row) == 1 or any(map(is_value, row)):
            return False
        return any(map(holds_values, range(len(row))))

    def setting_line(self, role: str, name: str) -> str:
        return setting_line(role, name, self.section)

    def _can_choose(self, role: str) -> bool:
        return role in Columns.model_fields

    def _open_roles(self, settled: Mapping[str, int], roles: Sequence[str]) -> list[str]:
        ignored = [r for r in ("rating", *self.details) if self.chosen.get(r, "").lower() == NO_COLUMN]
        return [role for role in roles if role not in settled and role not in ignored]

    def named(self, role: str, names: Sequence[str]) -> list[int]:
        if not (wanted := self.chosen.get(role)) or (wanted.isdecimal() and not self.is_log):
            return []
        exact = [at for at, name in enumerate(names) if name.strip() == wanted]
        return exact or [at for at, name in enumerate(names) if plain(name) == plain(wanted) != ""]

    def chosen_positions(self, names: Sequence[str], where: str) -> dict[str, int]:
        """Return the positions of the roles that the settings `columns.*` fix."""
        positions: dict[str, int] = {}
        for role in self._open_roles({}, self.roles + self.details):
            if (wanted := self.chosen.get(role)) is None:
                continue
            binding = self.is_log and not (self.is_addition and any(names))
            if binding and wanted.isdecimal() and 1 <= int(wanted) <= len(names):
                positions[role] = int(wanted) - 1
            elif found := self.named(role, names):
                positions[role] = found[0]
            elif binding and (role not in self.shared or wanted.isdecimal()):
                has = f"columns are {listed(names)}" if any(names) else f"columns are 1 to {len(names)}"
                raise InputError(f"columns.{role} is {wanted!r}, but {where} has no such column. Its {has}.")
        if len(set(positions.values())) < len(positions):
            raise InputError(
                f"Two of the settings {self.section}.* name one column of {where}. Give each its own."
            )
        return positions

    def candidates(self, role: str, names: Sequence[str]) -> list[list[int]]:
        """Return the columns whose names fit a role, in groups from the surest to the least sure."""
        if not self.chosen.get(role, "").isdecimal() and (named := self.named(role, names)):
            return [named]
        if self.is_log and (platforms := log_column(role, names)):
            return [platforms]
        return by_sureness(self.patterns(role), names)

    def patterns(self, role: str) -> tuple[str, ...]:
        """Return the patterns for the names of a role's column, from the surest to the least sure."""
        bare_id = ("id",) if not self.is_log and role == self.roles[0] else ()
        return _NAMES[role][:1] + bare_id + _NAMES[role][1:]

    def _nested(self, role: str, names: Sequence[str], taken: Mapping[str, int]) -> list[list[int]]:
        """Return candidates by the ends of nested names. An optional column must lie beside the item."""
        parent = names[taken["item"]].partition(".")[0] + "." if "item" in taken else "."
        parts = [n.split(".") if role in self.required or n.startswith(parent) else [] for n in names]
        for depth in (2, 1):
            if groups := by_sureness(_NAMES[role], [".".join(keys[1:][-depth:]) for keys in parts]):
                return groups
        return []


def setting_line(role: str, name: str, section: str = "columns") -> str:
    """Return the option that chooses a column, quoted for a shell."""
    name = "".join(letter for letter in name.strip()[:100] if letter.isprintable())
    return "--set " + shlex.quote(f"{section}.{role}={name}")


def _fitting(role: str, groups: list[list[int]], names: Sequence[str], head: Head) -> list[int]:
    """Return the columns that fit a role in a log best, by their names and their contents."""
    surest, others = groups[0], [at for group in groups[1:] for at in group]
    if role == "timestamp" and len(surest + others) > 1:
        # `watch_time` may be a duration. Only `timestamp` is taken at its word.
        def agrees(at: int) -> bool:
            return plain(names[at]) == role or not all(map(_is_small_number, head(at)))

        return next((timed for group in groups if (timed := list(filter(agrees, group)))), surest)
    if role == "event" and others and all(all_say(head(at), "record_kinds") for at in surest):
        return groups[1]
    if role == "item" and len(surest) == 1 and BROAD.match(plain(names[surest[0]])):
        return surest + [at for at in others if len(set(head(at))) > len(set(head(surest[0])))]
    if role == "item" and len(surest) == 1 and plain(names[surest[0]]).endswith(("title", "name")):
        return surest + [at for at in range(len(names)) if _tells_apart(head(at), head(surest[0]))]
    return surest


def _is_small_number(cell: str) -> bool:
    return bool(re.fullmatch(r"\d{0,8}([.,]\d+)?", cell.strip())) and not re.match(
        r"(19|20)\d\d[01]\d{3}", cell
    )


def _tells_apart(ids: list[str], titles: list[str]) -> bool:
    """Tell whether a column repeats as ids do, and splits items that share a title."""
    return 5 <= len(set(titles)) < len(set(ids)) == len(set(zip(ids, titles, strict=True))) <= len(ids) / 2


def clock_column(names: Sequence[str], day: int) -> int | None:
    """Return the column with the time of day for a date column, such as `time` beside `date`."""
    plains = [plain(name) for name in names]
    partner = re.sub("(date|day)$", "time", plains[day])
    return plains.index(partner) if partner != plains[day] and partner in plains else None


def _holds_times(rows: Sequence[Sequence[str]], at: int) -> bool:
    return mostly_times([row[at] if len(row) > at else "" for row in rows])


def _outdoes(rows: Sequence[Sequence[str]], at: int, time: int | None) -> bool:
    """Tell whether a column in the place of ids looks more like the time than the time column does."""

    def is_timed(column: int | None) -> bool:
        cells = [row[column] for row in rows if column is not None and len(row) > column]
        return all(looks_like_date(cell) or re.fullmatch(r"1\d{9}(\d{3})*", cell) for cell in cells)

    dates = all(looks_like_date(row[at]) for row in rows if len(row) > at)
    return dates or (len(rows) >= 20 and is_timed(at) and not is_timed(time))


# The optional fields that are taken by name only. A rating may also be taken by its position.
DETAILS = tuple(name for name in OPTIONAL_FIELDS if name != "rating")
LOG = Layout(
    ("user", "item", "rating", "timestamp"),
    optional=("rating",),
    details=(*DETAILS, *SHOWN, "title", "category"),
    is_log=True,
)
EVENTS = replace(LOG, details=(*DETAILS, *SHOWN), is_addition=True)
USERS = Layout(("user",))
ITEMS = Layout(("item",))
PAIRS = Layout(("user", "item", "timestamp"), optional=("timestamp",))
TRUST = Layout(("truster", "trusted", "weight"), optional=("weight",))
TAGS = Layout(("user", "item", "tag"))
