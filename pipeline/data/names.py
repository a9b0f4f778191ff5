"""The names by which columns are known, and what their cells look like."""

import re
from collections.abc import Sequence

from pipeline.config.event_fields import OPTIONAL_FIELDS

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
        "distinctid|anonymousid",
    ),
    "item": (
        f"items?|itemids|iid|asin|stockcode|sku|isbn|artid|traid|{_ids(_ITEMS)}",
        f"{_ITEMS.replace(' ', '|')}|parentasin|t?const|"
        f"{_ids('imdb venue place course listing album show post')}",
        f"({_ITEMS.replace(' ', '|')})(name|title)|title",
        ".+sku",
    ),
    "timestamp": (
        "timestamp(utc|ms|s)?|unix(review)?time(stamp)?|epoch|uts|ts|tstamp",
        "datetime(utc)?|utctime|timeutc|tdat|(event|rating|rated|invoice|purchased?|transaction|occurred|read"
        "|(review|order|play|watch|view|listen|click)(ed)?|interaction|orderpurchase)(at|on|date|time|datetime|timestamp|ts)(utc)?",
        "date|created(at|on|date|time|utc)?|(create|creation)(date|time)|date(added|created|rated)",
        "time|day|when|dt|updated(at)?",
    ),
    **{name: field.column_names for name, field in OPTIONAL_FIELDS.items()},
    "title": ("title|(item|movie|product|book|track|song|primary)(title|name)", "name", "description|label"),
    "category": ("category", "categories|(item|product|main)category|category(name|id)|producttype|genres?"),
    "text": ("text", "(item|product|long)?description|summary|overview|abstract"),
    "tag": ("tags?|tagname|tagvalue", "tagid|keyword|label"),
    "truster": ("truster(id)?|trustor(id)?|follower(id)?|source(id)?|from|user(id)?[1a]", "user(id)?"),
    "trusted": ("trusted(id)?|trustee(id)?|followee(id)?|friend(id)?|target(id)?|to|user(id)?[2b]",),
    "weight": ("weight|trust(value)?|value|strength",),
}
# In some logs these are the items, and in others only what the items belong to.
BROAD = re.compile("(artist|album|app|show).*")
_DATE = re.compile(r".*\b\d{1,4}[-/. ]\w{1,9}[-/., ]+\d{1,4}.*")
_TIME = re.compile(rf"\d{{8,19}}([.,]\d+)?|\d{{1,3}}([,.'\s]\d{{3}}){{2,}}|\d\.\d+[eE]\+?\d+|{_DATE.pattern}")


def plain(name: str) -> str:
    """A name without case, punctuation or RecBole's type."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().casefold())


def folded(name: str) -> str:
    """A column's name as SQLite compares it: only ASCII letters have no case."""
    return name.strip().encode(errors="replace").lower().decode()


def by_sureness(patterns: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """For each pattern that some name matches, the positions of those names."""
    plains = [plain(name[:100]) for name in names]
    # Beside `user_id`, `user` is the name to display. Beside `event_timestamp`, `event_date` is its day.
    lesser = {name.removesuffix("id") for name in plains if name.endswith("id")}
    lesser |= {re.sub("timestamp$", "date", name) for name in plains if re.search(".timestamp$", name)}
    groups = (
        [at for at, name in enumerate(plains) if re.fullmatch(pattern, name) and name not in lesser]
        for pattern in patterns
    )
    return [group for group in groups if group]


def looks_like_time(cell: str) -> bool:
    return bool(_TIME.fullmatch(cell.strip()[:60]))


def looks_like_date(cell: str) -> bool:
    """Stricter than `looks_like_time`: no number or code passes."""
    day = r"\d{4}([-/])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(\d\d){1,2}|\d\d?[- ][A-Za-z]{3}[- ]\d{4}"
    return bool(re.match(rf"\s*(?:{day})($|[T ,]+\d\d?:\d\d)", cell))


def mostly_times(cells: Sequence[str]) -> bool:
    return 2 * sum(map(looks_like_time, cells)) >= len(cells)


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:30]) + (", ..." if len(names) > 30 else "")
