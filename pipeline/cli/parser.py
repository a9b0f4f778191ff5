"""The commands and their options. Each command names the function that runs it, imported on use."""

import argparse
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

from pipeline.config.experiment import POPULAR, Measure
from pipeline.config.models import DEFAULT_FOR_LISTS, DEFAULT_FOR_RATINGS
from pipeline.config.study import SPLITS, STUDIES
from pipeline.recommender.options import Form, Request
from pipeline.recommender.requests import AudienceRequest, ListRequest, PageRequest, SimilarRequest

_MODEL = f"{DEFAULT_FOR_LISTS}, {DEFAULT_FOR_RATINGS} or a plug-in's kind"
_REPEATED = {Form.IDS: "ID", Form.LIMITS: "COLUMN=K", Form.OBJECT: "NAME=VALUE"}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _port(text: str) -> int:
    if _positive(text) > 65535:
        raise argparse.ArgumentTypeError("a port is at most 65535")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="temporec",
        description="Train, compare, version and serve time-aware recommenders.",
        epilog="Start with: temporec run --data demo",
    )
    parser.add_argument("--version", action="version", version=f"temporec {version('temporec')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: str, summary: str, among: Any = commands) -> argparse.ArgumentParser:
        sub: argparse.ArgumentParser = among.add_parser(
            name, help=summary, description=summary, allow_abbrev=False
        )
        sub.set_defaults(function=f"pipeline.cli.{function}")
        common = sub.add_argument_group("options of every command")
        common.add_argument("--name", help="which log's snapshots and models to use")
        common.add_argument("--config", metavar="FILE", help="the project file (default: temporec.toml)")
        common.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting")
        return sub

    for sub in (
        command("run", "training:run", "Train, evaluate, register and promote every model."),
        command("tune", "training:tune", "Search every model's settings, and put the best to the gate."),
    ):
        _add_source(sub)
        sub.add_argument("--user-attributes", metavar="SOURCE", help="user ids, and any other columns")
        sub.add_argument(
            "--accept-data-change", action="store_true", help="accept a log that differs from the last one"
        )

    sub = command("study", "study:run", "Rerun one of the papers' experiments on a log.")
    sub.add_argument("kind", choices=STUDIES, metavar="NAME", help=", ".join(STUDIES))
    _add_source(sub)
    sub.add_argument("--output", type=Path, metavar="DIR", help="copy the report and its tables here")
    sub.add_argument("--trust", metavar="FILE", help="who trusts whom, for SocialMF")
    sub.add_argument("--tags", metavar="FILE", help="user, item and tag, for TagMF")
    sub.add_argument("--split", choices=SPLITS, help="default: time; the others let the future leak in")
    sub.add_argument("--paper-filter", action="store_true", help="keep users with 20 events, items with 5")
    sub.add_argument("--since", metavar="DAY", help="the first day to use, such as 2006-01-01")
    sub.add_argument("--until", metavar="DAY", help="the last day to use")

    sub = command("inspect", "inspect:run", "Show how a source would be read, and what validation says.")
    sub.add_argument("source", metavar="SOURCE")
    _add_items(sub)
    _add_output(sub, "write the cleaned log")

    sub = command("recommend", "answers:recommend", "List the best items for users.")
    who = sub.add_mutually_exclusive_group()
    who.add_argument("--user", action="append", metavar="ID", help="a user; may be repeated")
    who.add_argument("--users", metavar="FILE", help="a table with a column `user`")
    who.add_argument("--all", action="store_true", help="every user")
    _add_request(sub, ListRequest)
    _add_answering(sub, DEFAULT_FOR_LISTS)

    sub = command("page", "answers:page", "Fill several scenarios for one visitor, with no item twice.")
    sub.add_argument("--scenario", action="append", required=True, metavar="NAME", help="may be repeated")
    _add_request(sub, PageRequest)
    _add_answering(sub, DEFAULT_FOR_LISTS)

    sub = command("predict", "answers:predict", "Predict ratings.")
    sub.add_argument("--pairs", required=True, metavar="FILE", help="a table: user, item, perhaps timestamp")
    sub.add_argument("--events", metavar="FILE", help="a log of fresh events to take into account")
    _add_answering(sub, DEFAULT_FOR_RATINGS)

    sub = command("similar", "answers:similar", "List the items that are like an item, or bought with it.")
    sub.add_argument("--item", action="append", metavar="ID", help="may be repeated, for a list each")
    _add_request(sub, SimilarRequest)
    _add_answering(sub, DEFAULT_FOR_LISTS)

    sub = command("audience", "answers:audience", "List the users who are likeliest to have an item soon.")
    sub.add_argument("--item", action="append", required=True, metavar="ID", help="may be repeated")
    _add_request(sub, AudienceRequest)
    _add_answering(sub, DEFAULT_FOR_LISTS)

    summary = "Refresh the catalogue without training, and list or clear posted cells."
    sub = commands.add_parser("catalogue", help=summary, description=summary)
    actions = sub.add_subparsers(required=True, metavar="ACTION")

    sub = command("refresh", "catalogue:refresh", "Read and check the catalogue, for every version.", actions)
    _add_items(sub)
    sub.add_argument("--accept-data-change", action="store_true", help="accept one that lacks many items")

    sub = command("history", "catalogue:history", "List the changes of the catalogue and the rules.", actions)
    _add_output(sub, "write here, not to standard output")

    sub = command("posted", "catalogue:posted", "List the posted cells that are in force.", actions)
    _add_cells(sub)
    _add_output(sub, "write here, not to standard output")

    sub = command(
        "clear", "catalogue:clear", "Clear posted cells, so that the source's count again.", actions
    )
    _add_cells(sub)
    sub.add_argument("--all", action="store_true", help="every posted cell")

    results = command("results", "results:show", "Show lists' clicks and revenue, by scenario and version.")
    results.add_argument("--events", action="store_true", help="list each credited event, and not the sums")
    for sub in (results, command("lists", "results:export", "Export the served lists, a row for each item.")):
        sub.add_argument("--since", metavar="TIME", help="the first day or moment, such as 2025-06-01")
        _add_output(sub, "write here, not to standard output")

    sub = command("models", "versions:models", "List model versions, and why each is or isn't champion.")
    sub.add_argument("--json", action="store_true", help="print JSON")
    sub.add_argument("--history", action="store_true", dest="changes", help="list who was champion when")

    sub = command("promote", "versions:promote", "Make a version champion, and lift a hold.")
    sub.add_argument("model", help=_MODEL)
    sub.add_argument("version", help="a number, `latest` or `champion`")

    sub = command("rollback", "versions:rollback", "Bring back the champion before, and hold it.")
    sub.add_argument("model", help=_MODEL)

    summary = "Compare the champion with a challenger on live traffic."
    sub = commands.add_parser("experiment", help=summary, description=summary)
    actions = sub.add_subparsers(required=True, metavar="ACTION")

    sub = command("start", "experiment:start", "Give a challenger a share of the users.", actions)
    sub.add_argument(
        "--challenger",
        required=True,
        metavar="VERSION",
        help="a number, `latest`, or `popular` for the baseline",
    )
    _add_design(sub, "0.05")

    sub = command("status", "experiment:status", "Say who is ahead, by how much and how surely.", actions)
    sub.add_argument("--json", action="store_true", help="print JSON")

    command("stop", "experiment:stop", "End the experiment. The champion gets all users again.", actions)
    command("monitor", "experiment:monitor", "Run the DAG `monitor` once, here and now.", actions)

    sub = command(
        "simulate", "simulate:run", "Watch an experiment with simulated shoppers. It changes nothing."
    )
    sub.add_argument(
        "--challenger", default=POPULAR, metavar="VERSION", help="a number, `latest`, or `popular` (default)"
    )
    _add_design(sub, "0.5")
    sub.add_argument(
        "--shoppers", type=_positive, default=5000, metavar="N", help="the most to simulate (5000)"
    )

    sub = command("prune", "versions:prune", "List old versions, files and events; --yes deletes them.")
    sub.add_argument("--keep", type=_positive, default=3, help="newest versions and rollback steps (3)")
    sub.add_argument("--yes", action="store_true", help="delete what is listed")

    sub = command("forget", "forget:run", "List what is kept of users; --yes erases it for good.")
    who = sub.add_mutually_exclusive_group(required=True)
    who.add_argument("--user", action="append", metavar="ID", help="a user; may be repeated")
    who.add_argument("--users", metavar="FILE", help="a table with a column `user`")
    sub.add_argument("--yes", action="store_true", help="erase it, and leave them out from now on")
    sub.add_argument(
        "--delete-unloadable",
        action="store_true",
        help="delete versions that have them and no longer load, except champions",
    )

    sub = command(
        "up", "up:run", "Start Airflow's UI and scheduler, MLflow's UI and the console, on loopback."
    )
    sub.add_argument("--airflow-port", type=_port, default=8080, metavar="P")
    sub.add_argument("--mlflow-port", type=_port, default=5000, metavar="P")
    sub.add_argument("--console-port", type=_port, metavar="P", help="(8090, or a free one if that is taken)")
    sub.add_argument("--no-console", action="store_true", help="start no server for the console")

    sub = command("serve", "serve:run", "Answer over HTTP from the champions.")
    sub.add_argument("--port", type=_port, default=8000, metavar="P")
    sub.add_argument("--host", default="127.0.0.1", help="any other than loopback needs $TEMPOREC_TOKEN")
    sub.add_argument("--workers", type=_positive, default=1, metavar="N", help="processes (1)")
    sub.add_argument("--console-only", action="store_true", help="serve the console and no other route")
    return parser


def _add_design(sub: argparse.ArgumentParser, share: str) -> None:
    """Add the flags that shape an experiment. `share` is the default that the help names."""
    sub.add_argument("--model", dest="kind", help=f"{_MODEL} (default: {DEFAULT_FOR_LISTS})")
    sub.add_argument("--share", type=float, help=f"the share of users ({share}, or all with --interleave)")
    sub.add_argument(
        "--interleave", action=argparse.BooleanOptionalAction, help="mix both arms' items in each list"
    )
    sub.add_argument("--measure", choices=get_args(Measure), help="what to compare per user (clicks)")


def _add_source(sub: argparse.ArgumentParser) -> None:
    sub.add_argument(
        "--data", metavar="SOURCE", help="a file, folder, glob, URL, database, `demo` or `events:posted`"
    )
    sub.add_argument("--history", metavar="SOURCE", help="with `events:posted`: a log of earlier events")
    _add_items(sub)


def _add_items(sub: argparse.ArgumentParser) -> None:
    sub.add_argument(
        "--items", dest="item_source", metavar="SOURCE", help="the catalogue: item ids, and any other columns"
    )


def _add_cells(sub: argparse.ArgumentParser) -> None:
    sub.add_argument(
        "--item", action="append", default=[], metavar="ID", help="only this item's; may be repeated"
    )
    sub.add_argument("--column", action="append", default=[], help="only this column's; may be repeated")


def _add_output(sub: argparse.ArgumentParser, summary: str) -> None:
    sub.add_argument("--output", type=Path, metavar="FILE", help=f"{summary}; the extension picks the format")


def _add_request(sub: argparse.ArgumentParser, request: type[Request]) -> None:
    """Add a flag for each of the request's options. The command has its own for the users or items."""
    for option in request.options():
        flag = f"-{option.name}" if len(option.name) == 1 else f"--{option.name.replace('_', '-')}"
        summary = option.description.replace("%", "%%")
        if option.form in (Form.ID_TABLE, Form.EVENTS):
            sub.add_argument(flag, metavar="FILE", help=summary)
        elif option.form in _REPEATED:
            metavar = _REPEATED[option.form]
            sub.add_argument(flag, action="append", metavar=metavar, help=f"{summary} May be repeated.")
        elif option.type is bool:
            sub.add_argument(flag, action=argparse.BooleanOptionalAction, help=summary)
        else:
            if option.default is not None and "default" not in summary:
                summary += f" The default is {option.default}."
            sub.add_argument(flag, type=option.type, choices=option.choices or None, help=summary)


def _add_answering(sub: argparse.ArgumentParser, model: str) -> None:
    sub.add_argument("--model", default=model, help=f"{_MODEL} (default: {model})")
    sub.add_argument("--version", default="champion", help="a number, `champion` (default) or `latest`")
    _add_output(sub, "write here, not to standard output")
