"""Which column of a table plays which role."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pipeline.config.reading import NO_COLUMN, Columns
from pipeline.errors import InputError

_USERS = (
    "user customer reviewer visitor member client account buyer shopper listener viewer reader subscriber"
)
_ITEMS = "item product movie film book business track song artist article video game anime recipe app content"


def _ids(nouns: str) -> str:
    return f"({nouns.replace(' ', '|')})(id|uuid|key|no|number|code|idx)"


# Per role, patterns for whole names from the surest to the least sure. Two columns that match
# the same pattern are ambiguous.
NAMES = {
    "user": (
        f"users?|userids|uid|custid|{_ids(_USERS)}",
        f"{_USERS.replace(' ', '|')}|{_ids('profile person player student patron author')}|userpseudoid",
        "username|login|customeremail|email",
    ),
    "item": (
        f"items?|itemids|iid|asin|stockcode|sku|isbn|artid|traid|{_ids(_ITEMS)}",
        f"{_ITEMS.replace(' ', '|')}|parentasin|{_ids('imdb venue place course listing album show post')}",
        f"({_ITEMS.replace(' ', '|')})(name|title)|title",
    ),
    "rating": (
        "ratings?|stars?|overall",
        "(user|star|book|movie|item|review|overall|my|your)(rating|score)|ratingvalue|reviewoverall",
        "score|rate|grade|vote",
    ),
    "timestamp": (
        "timestamp(utc|ms|s)?|unix(review)?time(stamp)?|epoch|uts|ts|tstamp",
        "datetime(utc)?|utctime|timeutc|tdat|(event|rating|rated|invoice|purchased?|transaction|occurred"
        "|(review|order|play|watch|view|listen|click)(ed)?|interaction|orderpurchase)(at|on|date|time|datetime|timestamp|ts)(utc)?",
        "date|created(at|on|date|time|utc)?|(create|creation)(date|time)|date(added|created|rated)",
        "time|day|when|dt|updated(at)?",
    ),
    "title": ("title|(item|movie|product|book|track|song|primary)(title|name)", "name", "description|label"),
    "tag": ("tags?|tagname|tagvalue", "tagid|keyword|label"),
    "truster": ("truster(id)?|trustor(id)?|follower(id)?|source(id)?|from|user(id)?[1a]", "user(id)?"),
    "trusted": ("trusted(id)?|trustee(id)?|followee(id)?|friend(id)?|target(id)?|to|user(id)?[2b]",),
    "weight": ("weight|trust(value)?|value|strength",),
}
_TIME = re.compile(
    r"\d{8,19}([.,]\d+)?|\d{1,3}([,.'\s]\d{3}){2,}|\d\.\d+e\+?\d+|.*\b\d{1,4}[-/. ]\w{1,9}[-/., ]+\d{1,4}.*",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


def plain(name: str) -> str:
    """A name without case, punctuation or RecBole's type."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().casefold())


def looks_like_time(cell: str) -> bool:
    return bool(_TIME.fullmatch(cell.strip()[:60]))


@dataclass(frozen=True)
class Layout:
    """The roles that one kind of table has. Without a header they come in this order."""

    roles: tuple[str, ...]
    optional: tuple[str, ...] = ()
    chosen: Mapping[str, str] = field(default_factory=dict)
    # `columns.*` describes the log, so in any other table it is only a hint.
    is_log: bool = False
    # Shaped like the log, but written by someone who may use plain names instead.
    is_addition: bool = False

    @property
    def required(self) -> list[str]:
        return [role for role in self.roles if role not in self.optional]

    def choosing(self, columns: Columns) -> "Layout":
        chosen = {role: name for role, name in columns if name and role in self.roles}
        return replace(self, chosen=chosen)

    def recognised(self, names: Sequence[str]) -> int:
        """How many roles these cells name, were they a header."""
        return sum(bool(self._candidates(role, names)) for role in self.roles)

    def by_name(self, names: Sequence[str], where: str) -> dict[str, int]:
        """Each role's position under a header."""
        settled = self._settled(names, where)
        positions = dict(settled)
        for role in self._open_roles(settled):
            found = [at for at in self._candidates(role, names) if at not in positions.values()]
            if len(found) > 1:
                options = " and ".join(repr(names[at]) for at in found)
                cure = f"Choose with --set columns.{role}=NAME" if self._can_choose(role) else "Keep one"
                raise InputError(f"{where} has more than one {role} column: {options}. {cure}.")
            if found:
                positions[role] = found[0]
            elif role not in self.optional:
                cure = f"Name it with --set columns.{role}=NAME"
                raise InputError(
                    f"{where} has no {role} column that is recognised. Its columns are {_listed(names)}. "
                    f"{cure if self._can_choose(role) else f'Call that column {role!r}'}."
                )
        return positions

    def by_position(self, rows: Sequence[Sequence[str]], width: int, where: str) -> dict[str, int]:
        """Each role's position in a table with no header."""
        settled = self._settled([""] * width, where)
        free = [at for at in range(width) if at not in settled.values()]
        roles = self._open_roles(settled)
        if len(free) < len(roles) or (settled and len(free) > len(roles)):
            roles = [role for role in roles if role not in self.optional]
        if "rating" in roles and "timestamp" in roles and not _holds_times(rows, free[len(roles) - 1]):
            roles[-2:] = "timestamp", "rating"
        guessed = dict(zip(roles, free, strict=False))
        if "timestamp" in guessed and not self.is_log:  # A log may serve as pairs.
            guessed["timestamp"] = free[-1]
        dated = "user" in guessed and all(re.match(r"\d{4}-\d\d-\d\d", row[0]) for row in rows)
        spare = len(free) > len(roles) > 0 and (self.is_log or len(self.roles) == 1)
        timeless = "timestamp" in guessed and not _holds_times(rows, guessed["timestamp"])
        if timeless and not self.is_log:
            del guessed["timestamp"]
        elif len(free) < len(roles) or spare or timeless or (dated and self.is_log and guessed["user"] == 0):
            cure = ", or give positions from 1, as in --set columns.user=1 --set columns.timestamp=4"
            raise InputError(
                f"{where} has no header that is recognised, and its {width} column(s) do not look like "
                f"{', '.join(self.roles)}. Its first row is {_listed(rows[0])}. "
                f"Add a header{cure if self.is_log else ''}."
            )
        return settled | guessed

    def is_header(self, row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
        """Whether a first row with no known name is a header all the same: words above numbers or times."""

        def is_value(cell: str) -> bool:
            return bool(_NUMBER.fullmatch(cell.strip())) or looks_like_time(cell)

        def holds_values(at: int) -> bool:
            cells = [other[at] for other in below if len(other) > at and other[at].strip()]
            return sum(map(is_value, cells)) > 0.9 * len(cells)

        if len(self.roles) == 1 or len(row) == 1 or any(map(is_value, row)):
            return False
        return any(map(holds_values, range(len(row))))

    def _can_choose(self, role: str) -> bool:
        return role in Columns.model_fields

    def _open_roles(self, settled: Mapping[str, int]) -> list[str]:
        ignored = ["rating"] if self.chosen.get("rating", "").lower() == NO_COLUMN else []
        return [role for role in self.roles if role not in settled and role not in ignored]

    def _named(self, role: str, names: Sequence[str]) -> list[int]:
        if not (wanted := self.chosen.get(role)) or (wanted.isdecimal() and not self.is_log):
            return []
        exact = [at for at, name in enumerate(names) if name.strip() == wanted]
        return exact or [at for at, name in enumerate(names) if plain(name) == plain(wanted) != ""]

    def _settled(self, names: Sequence[str], where: str) -> dict[str, int]:
        """The roles that `columns.*` fixes."""
        positions: dict[str, int] = {}
        for role in self._open_roles({}):
            if (wanted := self.chosen.get(role)) is None:
                continue
            binding = self.is_log and not (self.is_addition and any(names))
            if binding and wanted.isdecimal() and 1 <= int(wanted) <= len(names):
                positions[role] = int(wanted) - 1
            elif found := self._named(role, names):
                positions[role] = found[0]
            elif binding:
                has = f"columns are {_listed(names)}" if any(names) else f"columns are 1 to {len(names)}"
                raise InputError(f"columns.{role} is {wanted!r}, but {where} has no such column. Its {has}.")
        if len(set(positions.values())) < len(positions):
            raise InputError(f"Two of the settings columns.* name one column of {where}. Give each its own.")
        return positions

    def _candidates(self, role: str, names: Sequence[str]) -> list[int]:
        if not self.chosen.get(role, "").isdecimal() and (named := self._named(role, names)):
            return named
        plains = [plain(name[:100]) for name in names]
        bare_id = ("id",) if not self.is_log and role == self.roles[0] else ()
        for pattern in NAMES[role] + bare_id:
            found = [at for at, name in enumerate(plains) if re.fullmatch(pattern, name)]
            # Beside `user_id`, `user` is the name to display.
            if found := [at for at in found if f"{plains[at]}id" not in plains]:
                return found
        return []


def clock_column(names: Sequence[str], day: int) -> int | None:
    """The time of day that goes with a date column, such as `time` beside `date`."""
    plains = [plain(name) for name in names]
    partner = re.sub("(date|day)$", "time", plains[day])
    return plains.index(partner) if partner != plains[day] and partner in plains else None


def _holds_times(rows: Sequence[Sequence[str]], at: int) -> bool:
    return 2 * sum(len(row) > at and looks_like_time(row[at]) for row in rows) >= len(rows)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:30]) + (", ..." if len(names) > 30 else "")


LOG = Layout(("user", "item", "rating", "timestamp"), optional=("rating",), is_log=True)
EVENTS = replace(LOG, is_addition=True)
USERS = Layout(("user",))
ITEMS = Layout(("item",))
PAIRS = Layout(("user", "item", "timestamp"), optional=("timestamp",))
TITLES = Layout(("item", "title"))
TRUST = Layout(("truster", "trusted", "weight"), optional=("weight",))
TAGS = Layout(("user", "item", "tag"))
