"""The command catalogue."""

import argparse
from contextlib import closing

import pandas as pd

from pipeline.cli.options import changes_from, chosen_name
from pipeline.data.ids import as_ids
from pipeline.data.log import SECOND, iso_time
from pipeline.data.names import folded
from pipeline.data.posted.items import Cell, ItemStore, posted_cells
from pipeline.data.writing import write_table
from pipeline.errors import InputError
from pipeline.shop.editions import Entry, Record, read_record
from pipeline.words import counted


def refresh(args: argparse.Namespace) -> None:
    from pipeline.steps.catalogues import refreshed

    print(*refreshed(changes_from(args) | {"name": chosen_name(args)}), sep="\n")


def history(args: argparse.Namespace) -> None:
    entries = (read_record(chosen_name(args)) or Record()).history
    rows = [entry.model_dump() | {"time": iso_time(int(entry.time * SECOND))} for entry in entries]
    write_table([pd.DataFrame(rows, columns=list(Entry.model_fields))], args.output)


def posted(args: argparse.Namespace) -> None:
    rows = [(*cell.change, iso_time(cell.time)) for cell in _chosen(chosen_name(args), args)]
    write_table([pd.DataFrame(rows, columns=["item", "column", "value", "posted"])], args.output)


def clear(args: argparse.Namespace) -> None:
    if args.all == bool(args.item or args.column):
        raise InputError("Say which posted cells to clear: give --item, --column or both, or else --all.")
    name = chosen_name(args)
    cells = _chosen(name, args)
    with closing(ItemStore(name)) as store:
        store.clear(cells)
    print(f"Cleared {counted(len(cells), 'posted cell')} of {name}.")


def _chosen(name: str, args: argparse.Namespace) -> list[Cell]:
    items, columns = set(as_ids(args.item)), set(map(folded, args.column))
    return [
        cell
        for cell in posted_cells(name)
        if (not items or cell.change.item in items) and (not columns or cell.change.column in columns)
    ]
