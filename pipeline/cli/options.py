"""From command-line options to settings."""

import argparse
from pathlib import Path

from pipeline.config.project import Layer, anchored, read_project, resolve
from pipeline.config.settings import Settings
from pipeline.errors import InputError

_FLAGS = ("data", "items", "name", "accept_data_change")


def changes_from(args: argparse.Namespace) -> Layer:
    """The settings that the command line names, checked and typed."""
    given: Layer = {}
    for assignment in args.set:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError("--set takes KEY=VALUE, such as --set dlda.topics=32.")
        given[key.strip()] = value
    given |= {flag: value for flag in _FLAGS if (value := getattr(args, flag, None))}
    typed = resolve(read_project(), given).flat()
    return anchored({key: typed[key] for key in given}, Path.cwd())


def settings_from(args: argparse.Namespace) -> Settings:
    return resolve(read_project(), changes_from(args))
