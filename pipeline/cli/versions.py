"""The commands models, promote, rollback and prune."""

import argparse
import json
import sys
from datetime import UTC, datetime
from typing import Any

from pipeline.cli.options import chosen_name
from pipeline.config.models import entry, trained_models
from pipeline.config.recipes import differences
from pipeline.tracking import experiments, location
from pipeline.tracking.history import dated_history, is_held
from pipeline.tracking.lock import name_lock
from pipeline.tracking.registry import Registered


def models(args: argparse.Namespace) -> None:
    name = chosen_name(args)
    rows_of, show = (_changes, _show_change) if args.changes else (_versions, _show_version)
    rows = [row for model in trained_models() for row in rows_of(Registered(name, model))]
    if args.json:
        print(json.dumps(rows, indent=1))
    elif rows:
        print(*(show(name, row) for row in rows), sep="\n")
    else:
        print(f"Nothing to list for {name!r} in {location.shown_uri()}. Try `temporec run`.", file=sys.stderr)


def promote(args: argparse.Namespace) -> None:
    from pipeline.tracking import promotion

    registered = Registered(chosen_name(args), args.model)
    version = promotion.promote(registered, args.version)
    print(f"{registered.title} version {version.number} is champion. Runs may promote its successors.")


def rollback(args: argparse.Namespace) -> None:
    from pipeline.tracking import promotion

    registered = Registered(chosen_name(args), args.model)
    version = promotion.roll_back(registered)
    print(
        f"{registered.title} version {version.number} is champion again. "
        f"No run will replace it until `temporec promote {args.model} VERSION`."
    )


def prune(args: argparse.Namespace) -> None:
    from pipeline.steps.pruning import removals

    name = chosen_name(args)
    if not any(Registered(name, model).entry() for model in trained_models()):
        print(f"Nothing to prune: {name!r} has no models.")
        return
    with name_lock(name):
        found = removals(name, args.keep)
        print(
            "Nothing to prune." if not found else "Deleting:" if args.yes else "With --yes, these would go:"
        )
        for removal in found:
            print(f"  {removal.what}", flush=True)
        for removal in found if args.yes else ():
            removal.remove()


def _versions(registered: Registered) -> list[dict[str, Any]]:
    champion, held = registered.champion_number(), is_held(registered)
    experiment = experiments.running(registered)
    return [
        {
            "model": registered.model,
            "version": version.number,
            "champion": version.number == champion,
            "challenger": experiment is not None and version.number == experiment.challenger,
            "held": held and version.number == champion,
            "decision": version.outcome,
            "reason": version.reason,
            "metrics": version.metrics,
            "recipe": version.recipe,
            "baseline": version.baseline,
            "snapshot": version.origin.snapshot,
            "created": f"{datetime.fromtimestamp(version.created / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}",
        }
        for version in registered.versions()
    ]


def _changes(registered: Registered) -> list[dict[str, Any]]:
    return [
        {"model": registered.model, "version": c.version, "action": c.action, "time": f"{c.time:%FT%TZ}"}
        for c in dated_history(registered)
    ]


def _show_version(name: str, row: dict[str, Any]) -> str:
    standing = "  CHAMPION" * row["champion"] + " (held)" * row["held"] + "  CHALLENGER" * row["challenger"]
    recipe = differences(row["recipe"], trained_models()[row["model"]]().flat()) or "default"
    made_by = f"baseline: {entry(row['baseline']).label}" if row["baseline"] else f"recipe: {recipe}"
    return (
        f"{name}-{row['model']} version {row['version']}  {row['created']}{standing}\n"
        f"    {made_by}\n    {row['decision'] or 'undecided'}: {row['reason']}"
    )


def _show_change(name: str, row: dict[str, Any]) -> str:
    return f"{row['time']}  {name}-{row['model']} version {row['version']}  {row['action']}"
