"""`temporec inspect`: how a source would be read and judged, without Airflow."""

import argparse
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipeline.cli.options import settings_from
from pipeline.config.settings import POSTED
from pipeline.data.conditions import type_notes
from pipeline.data.facts import show_row
from pipeline.data.parts import with_fields
from pipeline.data.posted.source import read_data
from pipeline.data.reading import Reading
from pipeline.data.validation import validate
from pipeline.data.writing import table_format, write_table
from pipeline.errors import InputError
from pipeline.online.impressions import impressions_in
from pipeline.steps.catalogues import gather, last_items
from pipeline.steps.forgotten import forgotten_users, without_forgotten
from pipeline.steps.snapshots import in_window, last_accepted


def run(args: argparse.Namespace) -> None:
    settings = settings_from(argparse.Namespace(**vars(args) | {"data": args.source}))
    output = Path(args.output) if args.output else None
    if output:
        table_format(output)
        if output.resolve() == Path(args.source).resolve():
            raise InputError("--output would overwrite the source with its cleaned rows. Name another file.")

    history = settings.history if args.source == POSTED else None
    previous = last_accepted(settings.name)
    source = settings.model_copy(update={"data": args.source, "history": history})
    reading = read_data(source, previous=previous)
    reading = without_forgotten(reading, forgotten_users(settings.name))
    lines = reading.summary()
    if reading.facts.reasons:
        lines += [reading.facts.bad_rows(), *(f"  {show_row(row)}" for row in reading.facts.examples)]
    _say(lines)
    if output:
        _say(_write(reading, output))

    log = replace(in_window(reading.parts, settings), catalogue=reading.catalogue)
    log, given, *_, notes = gather(settings, log)
    catalogue = log.catalogue
    _say([*notes, *(type_notes(catalogue) if catalogue else [])])
    parts = reading.parts.changed(lambda part: replace(part, catalogue=catalogue))
    catalogues, impressions = (
        (given, last_items(settings.name)),
        partial(impressions_in, weights=settings.weights),
    )
    validation = validate(reading.facts, parts, settings, previous, catalogues, impressions=impressions)
    verdict = f"would pass ({len(validation.checks)} checks)" if validation.passed else "would stop a run"
    _say([f"Validation: {verdict}", *validation.message.splitlines(), *validation.warnings])
    _say([f"Drift: {name} = {value:.4g}" for name, value in validation.drift.items()])


def _write(reading: Reading, output: Path) -> list[str]:
    fields = reading.extent.fields
    write_table((with_fields(log, fields).to_frame() for log in reading.parts.logs()), output)
    if not reading.counts["set_aside"]:
        return [f"Wrote the cleaned log to {output}"]
    rejects = output.with_name(f"{Path(output.name.removesuffix('.gz')).stem}.rejects.csv")
    write_table(reading.set_aside, rejects)
    return [f"Wrote the cleaned log to {output}, and the rows set aside to {rejects}"]


def _say(lines: list[str]) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)
