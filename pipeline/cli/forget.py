"""The command forget."""

import argparse

from pipeline.cli.options import chosen_name, settings_from
from pipeline.data.lists import read_users
from pipeline.errors import RunError
from pipeline.steps.erasure import forget
from pipeline.words import counted


def run(args: argparse.Namespace) -> None:
    users = args.user or read_users(args.users, settings_from(args))
    name, who = chosen_name(args), counted(len(set(users)), "user")
    erasure = forget(users, name, yes=args.yes, delete_unloadable=args.delete_unloadable)
    if args.yes:
        print(f"{who} of {name} will be left out from now on.", "Removed:" * bool(erasure.removed))
    else:
        print(
            f"With --yes, {who} of {name} would be left out for good.",
            "These would go:" * bool(erasure.removed),
        )
    for what in erasure.removed:
        print(f"  {what}")
    if unknown := erasure.unknown:
        shown = ", ".join(map(repr, unknown[:10])) + " and more" * (len(unknown) > 10)
        print(f"No event is in the last accepted log, and none was posted, for {shown}.")
    if erasure.waits_for_run:
        print("A run is under way. Snapshots and its own files follow when it ends.")
    if erasure.failed:
        raise RunError(
            "\n  ".join(["The erasure is not complete. Mend this, and call again:", *erasure.failed])
        )
