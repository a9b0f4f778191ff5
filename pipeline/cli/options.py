"""Turns command-line options into settings."""

import argparse
import os
from pathlib import Path

from pipeline.config.feedback import FeedbackSettings
from pipeline.config.project import Layer, anchored, read_project, resolve
from pipeline.config.settings import DEMO, Settings
from pipeline.errors import InputError
from pipeline.home import EVENT_STORE_VARIABLE, STORE_VARIABLE, home_path
from pipeline.tracking.location import URI_VARIABLE

_FLAGS = ("data", "history", "user_attributes", "name", "accept_data_change")


def changes_from(args: argparse.Namespace) -> Layer:
    """Return the settings that the command line names, checked and typed."""
    given: Layer = {}
    for assignment in args.set:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError("--set takes KEY=VALUE, such as --set dlda.topics=32.")
        given[key.strip()] = value
    if refused := {key.partition(".")[0] for key in given} & {"plugins", "scenarios"}:
        raise InputError(f"Only the project file can set {refused.pop()!r}.")
    given |= {flag: value for flag in _FLAGS if (value := getattr(args, flag, None))}
    if source := getattr(args, "item_source", None):  # A request's `items` is no setting.
        given["items"] = source
    typed = resolve(read_project(), given).flat()
    # To a trigger an empty list means "keep", and this text means "none".
    typed |= {key: "[]" for key in (*FeedbackSettings.model_fields, "rules.deny") if typed[key] == []}
    typed["rules.where"] = typed["rules.where"] or "none"
    return anchored({key: typed.get(key, value) for key, value in given.items()}, Path.cwd())


def settings_from(args: argparse.Namespace) -> Settings:
    return resolve(read_project(), changes_from(args))


def keep_demo_local() -> None:
    """Make the demo write to the home alone, whatever servers the environment names."""
    for variable in (URI_VARIABLE, STORE_VARIABLE, EVENT_STORE_VARIABLE):
        os.environ.pop(variable, None)


def chosen_name(args: argparse.Namespace) -> str:
    """Return the name that a command should read: the one given, or else the only one there is."""
    from pipeline.tracking.registry import registered_names

    given = read_project() | changes_from(args)
    name = settings_from(args).name
    if name == DEMO and (home_path() / "snapshots" / DEMO).exists():
        keep_demo_local()
    if "name" in given or name == DEMO:
        return name
    names = registered_names()
    if len(names) > 1 and name not in names:
        raise InputError(f"There are models for several logs. Choose one with --name: {', '.join(names)}.")
    return names[0] if len(names) == 1 else name
