"""Sums up clicks, conversions and revenue by scenario, model and version."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict, dataclass, fields

import pandas as pd

from pipeline.config.settings import Settings
from pipeline.data.clock import now
from pipeline.data.list_ids import time_in
from pipeline.data.parts import PartedLog
from pipeline.data.units import DAY
from pipeline.online.attribution import Attribution, Credit
from pipeline.online.served import ServedLists

ORIGIN = ("scenario", "model", "version")


@dataclass
class Totals:
    clicks: int = 0  # all positive events, conversions included
    conversions: int = 0
    value: float = 0.0
    refunds: float = 0.0


def totals_of(credits: Iterable[Credit]) -> dict[tuple[str, str, str], Totals]:
    """Return the totals of each scenario, model and version.

    A list that was served here, and has expired or was lost, is left out. It would pass for the site's own.
    """
    found: dict[tuple[str, str, str], Totals] = defaultdict(Totals)
    for credit in credits:
        if not credit.model and time_in(credit.list) is not None:
            continue
        totals = found[credit.scenario, credit.model, credit.version]
        if credit.is_refund:
            totals.refunds -= credit.value
        else:
            totals.clicks += 1
            totals.conversions += credit.is_conversion
            totals.value += credit.value
    return found


def start_of_last(days: float) -> int:
    """Return the microsecond that was so many days ago."""
    return now() - round(days * DAY)


def results(name: str, settings: Settings, since: int, log: PartedLog | None = None) -> pd.DataFrame:
    """Return a row for each scenario, model and version that has lists or credits from this microsecond on.

    `lists` is missing for exports and the site's own lists, which are not logged. `revenue` is less refunds.
    `log` is a run's, whose events count beside the posted ones.
    """
    with closing(ServedLists(name)) as lists, closing(Attribution(name, settings)) as attribution:
        counts, totals = lists.counts(since), totals_of(attribution.since(since, log))
    origins = sorted(counts.keys() | totals.keys(), key=lambda key: (not key[1], *key[:2], key[2].zfill(12)))
    rows = [(*origin, counts.get(origin), *asdict(totals[origin]).values()) for origin in origins]
    table = pd.DataFrame(rows, columns=[*ORIGIN, "lists", *(field.name for field in fields(Totals))])
    table = table.astype({"lists": "Int64", "value": float, "refunds": float})
    table["value"] -= table["refunds"]
    return table.rename(columns={"value": "revenue"}).round({"revenue": 6, "refunds": 6})
