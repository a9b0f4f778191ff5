"""The commands recommend, page, predict, similar and audience."""

import argparse
import sys
from typing import Any

from pipeline.cli.options import changes_from, chosen_name, settings_from
from pipeline.config.models import entry
from pipeline.config.settings import Settings
from pipeline.data.lists import read_item_ids, read_pairs, read_users
from pipeline.data.log import EventLog, Vocabulary
from pipeline.data.reading import read_events
from pipeline.data.writing import table_format, write_table
from pipeline.errors import InputError
from pipeline.online.exported import with_list_ids
from pipeline.recommender.options import Form, Request
from pipeline.recommender.recommender import Recommender
from pipeline.recommender.requests import AudienceRequest, ListRequest, PageRequest, SimilarRequest
from pipeline.shop.events import take_posted_events
from pipeline.shop.following import Following
from pipeline.tracking.pyfunc import Packaged
from pipeline.tracking.registry import Registered


def recommend(args: argparse.Namespace) -> None:
    if not (args.user or args.users or args.all or args.basket or args.item or args.items):
        raise InputError("Say whose list: give --user, --users or --all, or --basket for a guest.")
    settings = settings_from(args)
    packaged, version = _load(args, settings)
    options = _options(ListRequest, args, settings, packaged.model)
    log, events = packaged.model.log, options["events"]
    if args.all:
        everyone = _users(log, events).ids
        users = list(everyone[~packaged.model.visitors.forgotten.among(everyone)])
    elif args.users:
        users = read_users(args.users, settings, _users(log, events))
    else:
        users = args.user or []
    if not users and (args.users or args.all):
        # Otherwise the request would be taken for a guest's.
        del options["basket"], options["item"], options["items"]
    lists = packaged.lists_in_blocks(users, **options)
    write_table(with_list_ids(lists, args.model, version) if args.output else lists, args.output)


def page(args: argparse.Namespace) -> None:
    settings = settings_from(args)
    packaged, version = _load(args, settings)
    options = _options(PageRequest, args, settings, packaged.model)
    lists = [packaged.titled(packaged.model.page(scenarios=args.scenario, **options))]
    write_table(with_list_ids(lists, args.model, version, "scenario") if args.output else lists, args.output)


def predict(args: argparse.Namespace) -> None:
    settings = settings_from(args)
    model = _load(args, settings)[0].model
    events = read_events(args.events, settings, model.log) if args.events else None
    pairs = read_pairs(args.pairs, settings, _users(model.log, events), model.log.items)
    write_table([model.predict(pairs, events=events)], args.output)


def similar(args: argparse.Namespace) -> None:
    if not (args.item or args.basket):
        raise InputError("Say what the items should go with: give --item or --basket.")
    settings = settings_from(args)
    packaged, _ = _load(args, settings)
    options = _options(SimilarRequest, args, settings, packaged.model)
    lists = packaged.model.similar_items(args.item or (), **options)
    write_table([packaged.titled(lists, "similar")], args.output)


def audience(args: argparse.Namespace) -> None:
    settings = settings_from(args)
    model = _load(args, settings)[0].model
    write_table([model.audience(args.item, **_options(AudienceRequest, args, settings, model))], args.output)


def _load(args: argparse.Namespace, settings: Settings) -> tuple[Packaged, int]:
    """Return the chosen version, up to date with the shop and the posted events, and its number."""
    if args.output:
        table_format(args.output)
    registered = Registered(chosen_name(args), args.model)
    version = registered.find(args.version)
    packaged = registered.load(version, mapped=True)
    packaged.model.threads = settings.threads
    if settings.exclude_seen != "auto":
        packaged.model.exclude_seen = settings.exclude_seen
    Following(registered.name, packaged.model, changes_from(args)).follow()
    take_posted_events(registered.name, packaged.model, version.origin.posted, version.created)
    baseline = f" (the baseline: {entry(version.baseline).label})" if version.baseline else ""
    print(f"From {registered.title} version {version.number}{baseline}.", file=sys.stderr)
    return packaged, version.number


def _users(log: EventLog, events: EventLog | None) -> Vocabulary:
    """Return everyone who has a history, in the log or in the fresh events."""
    logs = [log] if events is None else [log, events]
    return Vocabulary(dict.fromkeys(user for one in logs for user in one.all_users()))


def _options(
    request: type[Request], args: argparse.Namespace, settings: Settings, model: Recommender
) -> dict[str, Any]:
    """Return the request's options as the flags give them, with the files that they name read."""
    options = {}
    for option in request.options():
        value = getattr(args, option.name)
        if value is not None and option.form is Form.ID_TABLE:
            value = read_item_ids(value, settings, model.items)
        elif value is not None and option.form is Form.EVENTS:
            value = read_events(value, settings, model.log)
        elif value is not None and option.form in (Form.LIMITS, Form.OBJECT):
            value = ",".join(value)
        options[option.name] = value
    return options
