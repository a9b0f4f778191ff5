"""The command experiment."""

import argparse
import json

from pipeline.cli.options import chosen_name, settings_from
from pipeline.config.settings import Settings
from pipeline.errors import InputError
from pipeline.steps.experiment_status import read_status
from pipeline.steps.experiment_words import design, status_text
from pipeline.tracking.registry import Registered


def start(args: argparse.Namespace) -> None:
    from pipeline.steps import experiments

    settings = chosen_design(args, settings_from(args))
    if fault := settings.experiment.retention_fault(settings.results.keep_days):
        raise InputError(f"{fault}.")
    registered = Registered(chosen_name(args), settings.experiment.model)
    experiment = experiments.start(registered, args.challenger, settings.experiment)
    print(f"Experiment {experiment.number} on {registered.title} has begun. {design(experiment)}")
    print("Running servers join it within seconds. See `temporec experiment status`.")


def status(args: argparse.Namespace) -> None:
    found = read_status(chosen_name(args), settings_from(args))
    print(json.dumps(found.as_json(), indent=1) if args.json else status_text(found))


def stop(args: argparse.Namespace) -> None:
    from pipeline.steps import experiments, monitoring

    name = chosen_name(args)
    # First, so that an event store that is down cannot keep it running.
    print(
        f"Stopped experiment {experiments.stop(name).number}. The champion answers for its users.\n",
        flush=True,
    )
    found = read_status(name, settings_from(args))
    print(status_text(found))
    if found.standing and found.standing.experiment.ending:
        monitoring.conclude(name, found.standing)


def monitor(args: argparse.Namespace) -> None:
    from pipeline.orchestration.in_process import run_dag

    name = chosen_name(args)
    run_dag("monitor", {})
    print(status_text(read_status(name, settings_from(args))))


def chosen_design(args: argparse.Namespace, settings: Settings) -> Settings:
    """Return the settings, with the flags that shape an experiment laid over them."""
    flags = {"model": args.kind, "share": args.share, "interleave": args.interleave, "measure": args.measure}
    given = {f"experiment.{key}": value for key, value in flags.items() if value is not None}
    return settings.changed(given)
