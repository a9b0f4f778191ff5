"""The commands results and lists."""

import argparse
from collections.abc import Iterator
from contextlib import closing

import pandas as pd

from pipeline.cli.options import chosen_name, settings_from
from pipeline.data.events import as_time
from pipeline.data.writing import table_format, write_table
from pipeline.errors import InputError
from pipeline.online.attribution import credited
from pipeline.online.results import results, start_of_last
from pipeline.online.served import Served, ServedLists
from pipeline.reports.served import served_text
from pipeline.steps.snapshots import last_with_lists

_ITEM_COLUMNS = ["list", "user", "time", "scenario", "model", "experiment", "version", "arm", "item", "rank"]


def show(args: argparse.Namespace) -> None:
    name, settings = chosen_name(args), settings_from(args)
    since = _since(args) or start_of_last(settings.results.keep_days)
    log = last_with_lists(name, since, settings)
    if args.events:
        write_table([_with_dates(credited(name, since, settings, with_refunds=True, log=log))], args.output)
    elif args.output:
        write_table([results(name, settings, since, log)], args.output)
    else:
        print(served_text(results(name, settings, since, log), since))


def export(args: argparse.Namespace) -> None:
    since = _since(args)
    with closing(ServedLists(chosen_name(args))) as lists:
        write_table(_blocks(lists, since), args.output)


def _since(args: argparse.Namespace) -> int | None:
    """Return the time of --since. A bad time or a bad name for the output is refused before any work."""
    if args.output:
        table_format(args.output)
    try:
        return as_time(args.since) if args.since else None
    except InputError as error:
        raise InputError(f"--since: {error}") from None


def _blocks(lists: ServedLists, since: int | None) -> Iterator[pd.DataFrame]:
    yield _item_rows([])  # So that an empty log has its columns too.
    yield from map(_item_rows, lists.pages(since))


def _item_rows(lists: list[Served]) -> pd.DataFrame:
    rows = [
        (*served[:5], served.experiment, *served.origin_at(at), item, at + 1)
        for served in lists
        for at, item in enumerate(served.items)
    ]
    types = dict.fromkeys(_ITEM_COLUMNS, "str") | {"time": "int64", "rank": "int64"}
    return _with_dates(pd.DataFrame(rows, columns=_ITEM_COLUMNS).astype(types))


def _with_dates(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(time=pd.to_datetime(table["time"], unit="us", utc=True))
