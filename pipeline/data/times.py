"""Text to microseconds since 1970. The unit, and the order of day and month, are decided once per column."""

import time
import zoneinfo
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.reading import ORDERS, UNITS, DataSettings
from pipeline.data.units import DAY, SECOND
from pipeline.errors import InputError
from pipeline.kernels import Array

UNREADABLE = np.iinfo(np.int64).min
EARLIEST, LATEST = -62_135_510_400 * SECOND, 253_402_214_400 * SECOND  # the years 1 to 9999
RECENT = 20 * 365 * DAY
_PER_SECOND = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
_EXCEL_1970 = 25_569
_DAY_NUMBERS = "spreadsheet day numbers"
_POWERS = 10 ** np.arange(19)
_BATCH = 250_000
_MONTHS = pa.array(["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"])
_REGION = r"[a-z]+(?:/[\w+-]+)+"  # europe/berlin
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/. ]+(?P<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+"
    r"(?P<c>\d{1,4})(?:(?:[t:]|[ ,_]+(?:at )?)(?P<hour>\d{1,2})[:.](?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?[\s\pZ]*(?P<half>[ap]m)?"
    r" ?(?P<utc>z|utc|gmt)?(?:\[(?:utc|gmt)\])? ?"
    r"(?:(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?"
    # Beside an offset, the name of its zone adds nothing. Go writes one that has no name as its offset.
    rf"(?: (?:[a-z]{{3,5}}|[-+]\d\d(?:\d\d)?|{_REGION}))?(?: ?\(.*\)|\[.*\])?"
    r"(?: m=[-+][\d.]+)?"  # Go's monotonic clock
    rf"|\[?(?P<region>{_REGION})\]?)?)?$"
)
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[-+]\d\d(:?\d\d)?)?)?$"
_CTIME = r"^[a-z]{3} ([a-z]{3} +\d+) ([\d:.]+(?: \S+){0,2}) (\d{4})$"  # tue jan 17 12:00:00 -0800 2017
_GROUPED = r"^\d{1,3}([,.'\pZ]\d{3}){2,}$"
_COMPACT = r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)"
_DIGIT_DATES = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def latest_plausible() -> int:
    """A day from now, which allows for any zone and for a clock that runs fast."""
    return int(time.time()) * SECOND + DAY


def last_usual_time(chunks: Iterable[Array], most: int) -> int:
    """Return the time after which events are strays, given at most `most` times in chunks.

    A stray is a lone row in a thousand or more, or one in ten thousand, over a year past all others.
    """
    last, count, kept = np.zeros(0, np.int64), 0, most // 10_000 + 2
    for times in chunks:
        last, count = np.concatenate([last, times]), count + len(times)
        if len(last) > kept:
            last = np.partition(last, -kept)[-kept:]
    last = np.sort(last)[-max(1, count // 10_000) - 1 :]
    gaps = np.flatnonzero(np.diff(last) > 365 * DAY)
    return int(last[gaps[0]]) if count >= 1000 and len(gaps) else LATEST


def is_placeholder(time: Any) -> Any:
    """In 1970 or before 1901: what programs write when they have no time."""
    return ((time > -2 * DAY) & (time < 365 * DAY)) | (time < -69 * 365 * DAY)


def are_recent(chunks: Iterable[Array]) -> bool:
    """Tell whether most of these times are recent. Only such a log has placeholders."""
    return sum(2 * int(np.count_nonzero(times > RECENT)) - len(times) for times in chunks) > 0


class Candidates(NamedTuple):
    """What some cells of a column may mean, before the whole column settles it. The rest is UNREADABLE."""

    times: Array  # of the dates that read one way only
    whole: Array  # of the numbers
    fraction: Array
    by_order: dict[str, Array]  # the other dates, under each order of day and month
    signs: dict[tuple[str, ...], tuple[int, str]]  # see `_signs_of_order`

    def dates(self, order: str | None) -> Array:
        return np.maximum(self.times, self.by_order[order]) if order in self.by_order else self.times


def parse_times(column: pa.ChunkedArray, settings: DataSettings) -> tuple[Array, str]:
    """Return each cell's time or UNREADABLE, and how the column was understood."""
    (times,), understood = settled_times([time_candidates(column, settings)], settings)
    return times, understood


def time_candidates(column: pa.ChunkedArray, settings: DataSettings) -> Candidates:
    spelling = settings.time_format or ""
    times = np.full(len(column), UNREADABLE)
    whole, fraction = np.full(len(column), UNREADABLE), np.zeros(len(column))
    by_order: dict[str, Array] = {}
    for start in range(0, len(column), _BATCH):
        text = pc.utf8_trim_whitespace(column.slice(start, _BATCH).combine_chunks())
        rows = np.arange(start, start + len(text))
        if "%" in spelling:
            times[rows] = _formatted(text, spelling, settings.timezone)
            unread = times[rows] == UNREADABLE
            text, rows = text.filter(unread), rows[unread]
        numeric, numbers = _numbers(text)
        whole[rows[numeric]], fraction[rows[numeric]] = numbers
        text, rows = text.filter(~numeric), rows[~numeric]
        plain = matches(text, _ISO)
        if (iso := _iso(text.filter(plain), settings.timezone)) is not None:
            times[rows[plain]] = iso
            text, rows = text.filter(~plain), rows[~plain]
        if not len(text):
            continue
        times[rows], readings = _dates(text, settings.timezone)
        for order, reading in readings.items():
            if order not in by_order:
                by_order[order] = np.full(len(column), UNREADABLE)
            by_order[order][rows] = reading
    return Candidates(times, whole, fraction, by_order, _signs_of_order(by_order, column))


def settled_times(chunks: Iterable[Candidates], settings: DataSettings) -> tuple[Iterator[Array], str]:
    """Return the times of each chunk, and how the column was understood. It goes through them repeatedly."""
    spelling, signs = settings.time_format or "", dict[tuple[str, ...], tuple[int, str]]()
    dated, numbers = Counter[str | None](), Counter[int]()
    for chunk in chunks:
        dated.update({o: int(np.count_nonzero(chunk.dates(o) != UNREADABLE)) for o in (None, *ORDERS)})
        numbers.update(_rounded_counts(chunk.whole[chunk.whole != UNREADABLE]))
        for sign, (count, example) in chunk.signs.items():
            earlier, first = signs.get(sign, (0, ""))
            signs[sign] = earlier + count, first or example

    understood, order = [spelling if "%" in spelling else "dates"] if dated[None] else [], None
    if signs and "%" not in spelling:
        order = spelling if spelling in ORDERS else _order(signs)
        understood.append(f"{order} dates")
    # Among dates, a small number is a slip and not a time in 1970.
    among_dates = "%" in spelling or dated[order] >= numbers.total()
    least = 10**8 if among_dates and spelling not in UNITS else UNREADABLE + 1
    unit = ""
    if counts := {number: count for number, count in numbers.items() if number >= least}:
        wholes = (chunk.whole[chunk.whole >= least] for chunk in chunks)
        unit = spelling if spelling in UNITS else _unit(counts, wholes, settings.timezone)
        understood.append(f"Unix {unit}" if unit in _PER_SECOND else unit.replace("excel", _DAY_NUMBERS))

    def settled(chunk: Candidates) -> Array:
        times = chunk.dates(order).copy()
        if (numeric := chunk.whole >= least).any():
            times[numeric] = _from_numbers(
                chunk.whole[numeric], chunk.fraction[numeric], unit, settings.timezone
            )
        times[(times < EARLIEST) | (times > LATEST)] = UNREADABLE
        return times

    return map(settled, chunks), " and ".join(understood)


def microseconds(times: Any) -> Array:
    """Of a pandas column of times, with UNREADABLE for NaT. A time with no zone is UTC."""
    index = pd.DatetimeIndex(times)
    return np.array((index.tz_convert(None) if index.tz else index).as_unit("us")).view(np.int64)


def matches(text: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, pattern), dtype=bool)


def _numbers(text: pa.Array) -> tuple[Array, tuple[Array, Array]]:
    """Which cells are numbers, and their whole and fractional parts: a float cannot hold nanoseconds."""
    if pc.all(pc.ascii_is_decimal(text)).as_py():
        with suppress(pa.ArrowInvalid):
            whole = np.asarray(text.cast(pa.int64()))
            return np.ones(len(text), bool), (np.where(whole < 9e18, whole, UNREADABLE), np.zeros(len(text)))
    if (grouped := matches(text, _GROUPED)).any():
        text = pc.if_else(grouped, pc.replace_substring_regex(text, r"\D", ""), text)
    # 1.70419E+12 is what a spreadsheet leaves of a time, and is off by hours.
    numeric = matches(text, r"^-?\d+([.,]\d*)?([eE]\+?\d\d?)?$")
    numeric[numeric] = ~matches(text.filter(numeric), r"^\d([.,]\d{1,5})?E\+")
    text = pc.replace_substring(text.filter(numeric), ",", ".")
    values = np.asarray(text.cast(pa.float64()))
    fits = np.abs(values) < 9e18
    whole = np.where(fits, np.floor(values), UNREADABLE).astype(np.int64)
    exact = fits & matches(text, r"^\d+$")
    whole[exact] = text.filter(exact).cast(pa.int64())
    return numeric, (whole, np.where(fits, values, 0) % 1)


def _rounded_counts(whole: Array) -> dict[int, int]:
    """Count numbers by their first five digits, which is all that `_unit` goes by."""
    if not len(whole):
        return {}
    step = _POWERS[np.maximum(np.searchsorted(_POWERS, np.abs(whole), "right") - 5, 0)]
    numbers, counts = np.unique(whole - np.fmod(whole, step), return_counts=True)
    return dict(zip(numbers.tolist(), counts.tolist(), strict=True))


def _unit(counts: dict[int, int], wholes: Iterable[Array], zone: str) -> str:
    """Return the unit of a column's numbers, or the format of their digits if they spell dates."""
    numbers = sorted(counts)
    ends = np.cumsum([counts[number] for number in numbers])
    places = np.searchsorted(ends, np.ceil((ends[-1] - 1) * np.array([0.05, 0.5, 0.95])), "right")
    low, middle, high = (numbers[place] for place in places)
    if (digits := _DIGIT_DATES.get(len(str(middle)))) and 1900 <= int(str(middle)[:4]) <= 2100:
        dates = sum(np.count_nonzero(_from_digits(whole, digits, zone) != UNREADABLE) for whole in wholes)
        if dates > 0.9 * ends[-1]:
            return digits
    if low > 30_000 and high < 55_000:
        raise InputError(
            f"Times such as {middle} may be a spreadsheet's day numbers or Unix seconds. "
            "Say which with --set time_format=excel or --set time_format=seconds."
        )
    return next((name for name, per in _PER_SECOND.items() if abs(middle) < 10**11 * per), "nanoseconds")


def _from_digits(whole: Array, digits: str, zone: str) -> Array:
    text = pa.array(whole).cast(pa.string())
    length = next(length for length, spelling in _DIGIT_DATES.items() if spelling == digits)
    return np.where(matches(text, rf"^\d{{{length}}}$"), _formatted(text, digits, zone), UNREADABLE)


def _from_numbers(whole: Array, fraction: Array, unit: str, zone: str) -> Array:
    if unit in _DIGIT_DATES.values():
        return _from_digits(whole, unit, zone)
    if unit == "excel":
        seconds = np.round((np.clip(whole, -(10**7), 10**7) - _EXCEL_1970 + fraction) * 86_400)
        return _localised(seconds.astype(np.int64) * SECOND, zone)
    per = _PER_SECOND[unit]
    if per > SECOND:
        times = whole // (per // SECOND)
    else:
        step = SECOND // per
        times = np.clip(whole, -(10**18) // step, 10**18 // step) * step
        times += np.round(fraction * step).astype(np.int64)
    # A time in a coarser unit than the column's would land in January 1970.
    times[(whole >= 10**8) & (times < 365 * DAY)] = UNREADABLE
    return times


def _localised(wall: Array, zone: str) -> Array:
    """An hour that a clock change repeats is taken as the first, and one that it skips as the next."""
    if zone == "UTC":
        return wall
    wall = np.where((wall > EARLIEST + DAY) & (wall < LATEST - DAY), wall, UNREADABLE)
    index = pd.DatetimeIndex(wall.view("datetime64[us]"))
    zoned = index.tz_localize(zone, ambiguous=np.ones(len(wall), bool), nonexistent=pd.Timedelta(hours=1))
    return microseconds(zoned)


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones()}


def _formatted(text: pa.Array, spelling: str, zone: str) -> Array:
    try:
        parsed = pd.to_datetime(text.to_pandas(), format=spelling, errors="coerce", utc=True)
    except Exception as error:  # The kind varies with the mistake in the format.
        raise InputError(f"time_format {spelling!r} is not a strptime format: {error}.") from None
    times = microseconds(parsed)
    return times if "%z" in spelling.lower() else _localised(times, zone)


def _iso(text: pa.Array, zone: str) -> Array | None:
    """The fast path, for cells that are all ISO 8601 and all with or all without a zone."""
    for kind in (pa.timestamp("us", "UTC"), pa.timestamp("us")):
        with suppress(pa.ArrowInvalid):
            text[:10].cast(kind)  # A cast that fails is slow, so try a few cells first.
            times = np.asarray(text.cast(kind).cast(pa.int64()))
            return times if kind.tz else _localised(times, zone)
    return None


def _dates(text: pa.Array, zone: str) -> tuple[Array, dict[str, Array]]:
    """The times of cells that read one way only, and of the others under each order."""
    text = pc.replace_substring_regex(pc.ascii_lower(text), _COMPACT, r"\1-\2-\3t\4:\5:\6")
    parts = pc.extract_regex(pc.replace_substring_regex(text, _CTIME, r"\1 \3 \2"), _DATE)
    cell = {kind.name: part.fill_null("") for kind, part in zip(parts.type, parts.flatten(), strict=True)}
    size = {name: np.asarray(pc.binary_length(part)) for name, part in cell.items()}

    def number(name: str) -> Array:
        digits = pc.if_else(pc.ascii_is_decimal(cell[name]), cell[name], "0")
        return np.asarray(digits.cast(pa.int64()))

    def month_named(name: str) -> Array:
        found = pc.index_in(pc.utf8_slice_codeunits(cell[name], 0, 3), _MONTHS)
        return np.asarray(pc.add(found.fill_null(-1), 1))

    hour, minute, second = number("hour"), number("minute"), number("second")
    valid = (hour <= np.where(size["half"] > 0, 12, 23)) & (minute < 60) & (second <= 60)
    valid &= (number("zone_hour") < 24) & (number("zone_minute") < 60) & (size["c"] != 3)
    hour = np.where(size["half"] > 0, hour % 12 + 12 * np.asarray(pc.equal(cell["half"], "pm")), hour)
    offset = number("zone_hour") * 60 + number("zone_minute")
    offset = np.where(pc.equal(cell["sign"], "-"), -offset, offset)
    clock = ((hour * 60 + minute - offset) * 60 + second) * SECOND
    clock += number("fraction") * 10 ** (6 - size["fraction"].astype(np.int64))
    zoned = (size["utc"] > 0) | (size["sign"] > 0)
    regions = cell["region"].dictionary_encode()

    def moment(rows: Array, year: Array, month: Array, day: Array) -> Array:
        year = np.where(year < 69, year + 2000, np.where(year < 100, year + 1900, year))
        first = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        date = first.astype("datetime64[D]") + (day - 1)
        real = rows & valid & (month >= 1) & (month <= 12) & (date.astype("datetime64[M]") == first)
        wall = np.where(real, date.astype(np.int64) * DAY + clock, UNREADABLE)
        for code, region in enumerate(regions.dictionary.to_pylist()):
            own = ~zoned & (np.asarray(regions.indices) == code)
            name = _zone_names().get(region) if region else zone
            wall[own] = _localised(wall[own], name) if name else UNREADABLE
        return wall

    a, b, c, a_month, b_month = number("a"), number("b"), number("c"), month_named("a"), month_named("b")
    year_leads = (size["a"] == 4) & (a_month == 0)
    year_ends = ~year_leads & (size["c"] >= 2)
    month = np.where(a_month > 0, a_month, b + b_month)
    day = np.where(year_leads, c, np.where(a_month > 0, b, a))
    named = year_ends & (a_month + b_month > 0)
    sure = moment((year_leads & (a >= 100)) | named, np.where(year_leads, a, c), month, day)
    if not (unsure := year_ends & ~named & (b > 0)).any():
        return sure, {}
    padded = unsure & (size["a"] == 2) & (size["b"] == 2) & (size["c"] == 2)
    readings = moment(unsure, c, b, a), moment(unsure, c, a, b), moment(padded, a, b, c)
    return sure, dict(zip(ORDERS, readings, strict=True))


def _signs_of_order(
    by_order: dict[str, Array], column: pa.ChunkedArray
) -> dict[tuple[str, ...], tuple[int, str]]:
    """Return how many cells show each sign, and the first of them.

    A cell may fit an order, fit one order only and not another, or be different dates under two.
    """
    if not by_order:
        return {}
    fits = {order: times != UNREADABLE for order, times in by_order.items()}
    fits["year-first"] &= by_order["year-first"] <= latest_plausible()
    signs: dict[tuple[str, ...], Array] = {("fits", order): rows for order, rows in fits.items()}
    for one, other in permutations(ORDERS, 2):
        signs["only", one, other] = fits[one] & ~fits[other]
        signs["differs", one, other] = fits[one] & (by_order[one] != by_order[other])
    return {
        sign: (int(np.count_nonzero(rows)), column[int(rows.argmax())].as_py() if rows.any() else "")
        for sign, rows in signs.items()
    }


def _order(signs: dict[tuple[str, ...], tuple[int, str]]) -> str:
    """Return the order that makes dates of the most cells, if no other does as well."""
    best, *others = sorted(ORDERS, key=lambda order: -signs["fits", order][0])
    for other in others:
        (only_best, one), (only_other, two) = signs["only", best, other], signs["only", other, best]
        if 10 * only_other > only_best:
            raise InputError(
                f"The time column mixes {best} dates, such as {one!r}, with {other} ones, such as {two!r}. "
                "Export it again in one format, best ISO 8601."
            )
        differing, example = signs["differs", best, other]
        if differing and not only_best:
            raise InputError(
                f"Dates such as {example!r} are ambiguous: they may be {best} or {other}, and nothing in the "
                f"time column tells. Give the format with "
                f"--set time_format={best} or --set time_format={other}."
            )
    return best
