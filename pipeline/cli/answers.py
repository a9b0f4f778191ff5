"""The commands recommend, predict, similar and audience."""

import argparse
import sys
from typing import Any

from pipeline.cli.options import changes_from, chosen_name, settings_from
from pipeline.config.project import read_project
from pipeline.config.settings import Settings
from pipeline.data.lists import read_item_ids, read_pairs, read_users
from pipeline.data.log import EventLog, Vocabulary
from pipeline.data.posted.items import posted_changes
from pipeline.data.reading import read_events
from pipeline.data.writing import table_format, write_table
from pipeline.errors import InputError
from pipeline.tracking.pyfunc import Packaged
from pipeline.tracking.registry import Registered


def recommend(args: argparse.Namespace) -> None:
    if not (args.user or args.users or args.all or args.basket):
        raise InputError("Say whose list: give --user, --users or --all, or --basket for a guest.")
    settings = settings_from(args)
    packaged = _load(args, settings)
    log = packaged.model.log
    events, options = _events(args, settings, log), _own_rules(args, settings, packaged.model.items)
    options |= {"explain": args.explain, "repeats": args.repeats, "variety": args.variety}
    if args.all:
        users = list(_users(log, events).ids)
    elif args.users:
        users = read_users(args.users, settings, _users(log, events))
    else:
        users = args.user or []
    options["basket"] = args.basket if users or not (args.users or args.all) else None
    blocks = packaged.lists_in_blocks(users, args.n, events=events, **options)
    write_table(blocks, args.output)


def predict(args: argparse.Namespace) -> None:
    settings = settings_from(args)
    model = _load(args, settings).model
    events = _events(args, settings, model.log)
    pairs = read_pairs(args.pairs, settings, _users(model.log, events), model.log.items)
    write_table([model.predict(pairs, events=events)], args.output)


def similar(args: argparse.Namespace) -> None:
    settings = settings_from(args)
    packaged = _load(args, settings)
    rules = _own_rules(args, settings, packaged.model.items)
    lists = packaged.model.similar_items(args.item or (), args.n, kind=args.kind, basket=args.basket, **rules)
    write_table([packaged.titled(lists, "similar")], args.output)


def audience(args: argparse.Namespace) -> None:
    model = _load(args, settings_from(args)).model
    write_table([model.audience(args.item, args.n, repeats=args.repeats)], args.output)


def _load(args: argparse.Namespace, settings: Settings) -> Packaged:
    if args.output:
        table_format(args.output)
    registered = Registered(chosen_name(args), args.model)
    version = registered.find(args.version)
    packaged = registered.load(version, mapped=True)
    packaged.model.threads = settings.threads
    if settings.exclude_seen != "auto":
        packaged.model.exclude_seen = settings.exclude_seen
    if hasattr(args, "where"):
        packaged.model.change_items(posted_changes(registered.name))
        packaged.follow_rules(read_project(), changes_from(args))
    print(f"From {registered.title} version {version.number}.", file=sys.stderr)
    return packaged


def _users(log: EventLog, events: EventLog | None) -> Vocabulary:
    """Everyone with a history, in the log or in the fresh events."""
    logs = [log] if events is None else [log, events]
    return Vocabulary(dict.fromkeys(user for one in logs for user in one.users.ids[~one.is_guest]))


def _events(args: argparse.Namespace, settings: Settings, log: EventLog) -> EventLog | None:
    return read_events(args.events, settings, log) if args.events else None


def _own_rules(args: argparse.Namespace, settings: Settings, items: Vocabulary) -> dict[str, Any]:
    paths = {key: path for key in ("allow", "deny") if (path := getattr(args, key))}
    rules = {"where": args.where, "max_per": ",".join(args.max_per) or None}
    return rules | {key: read_item_ids(path, settings, items) for key, path in paths.items()}
