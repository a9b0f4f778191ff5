"""The commands recommend, predict and similar."""

import argparse
import sys
from typing import Any

from pipeline.cli.options import chosen_name, settings_from
from pipeline.config.settings import Settings
from pipeline.data.lists import read_item_ids, read_pairs, read_users
from pipeline.data.log import EventLog
from pipeline.data.reading import read_events
from pipeline.data.writing import table_format, write_table
from pipeline.tracking.pyfunc import Packaged
from pipeline.tracking.registry import Registered


def recommend(args: argparse.Namespace) -> None:
    settings = settings_from(args)
    users = read_users(args.users, settings) if args.users else args.user
    events, filters = _events(args, settings), _filters(args, settings)
    packaged = _load(args, settings)
    if args.all:
        users = [*packaged.model.log.users.ids, *(events.users.ids if events else ())]
    blocks = packaged.lists_in_blocks(users, args.n, events=events, explain=args.explain, **filters)
    write_table(blocks, args.output)


def predict(args: argparse.Namespace) -> None:
    settings = settings_from(args)
    pairs, events = read_pairs(args.pairs, settings), _events(args, settings)
    write_table([_load(args, settings).model.predict(pairs, events=events)], args.output)


def similar(args: argparse.Namespace) -> None:
    settings = settings_from(args)
    filters, packaged = _filters(args, settings), _load(args, settings)
    lists = packaged.model.similar_items(args.item, args.n, **filters)
    write_table([packaged.titled(lists, "similar")], args.output)


def _load(args: argparse.Namespace, settings: Settings) -> Packaged:
    if args.output:
        table_format(args.output)
    registered = Registered(chosen_name(args), args.model)
    version = registered.find(args.version)
    packaged = registered.load(version)
    packaged.model.threads = settings.threads
    if "exclude_seen" in settings.model_fields_set:
        packaged.model.exclude_seen = settings.exclude_seen
    print(f"From {registered.title} version {version.number}.", file=sys.stderr)
    return packaged


def _events(args: argparse.Namespace, settings: Settings) -> EventLog | None:
    return read_events(args.events, settings) if args.events else None


def _filters(args: argparse.Namespace, settings: Settings) -> dict[str, Any]:
    return {key: read_item_ids(path, settings) for key in ("allow", "deny") if (path := getattr(args, key))}
