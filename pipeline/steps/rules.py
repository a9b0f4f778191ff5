"""A run's standing rules. A name keeps them from run to run."""

import shlex
from typing import Any

from pipeline.config.rules import RuleSettings
from pipeline.config.settings import Settings
from pipeline.data.catalogue import EMPTY
from pipeline.data.fees import likely_fees
from pipeline.data.ids import as_ids
from pipeline.data.lists import read_rules
from pipeline.data.log import UNKNOWN, Array, EventLog, Vocabulary
from pipeline.errors import InputError
from pipeline.ranking.rules import passing
from pipeline.steps import snapshots
from pipeline.words import counted

_SHOWN = 10


def settle(settings: Settings, named: list[str], log: EventLog) -> tuple[Settings, RuleSettings, list[str]]:
    """Return the settings with the kept rules, the rules with any file read, and notes for the user."""
    last, catalogue = snapshots.accepted(settings.name), log.catalogue or EMPTY
    stated = {*named, *(f"rules.max_per.{column}" for column in settings.rules.max_per)}
    kept = {key: value for key, value in (last.rules if last else {}).items() if key not in stated}
    settings = settings.changed(kept)
    items = Vocabulary(dict.fromkeys([*log.items.ids, *catalogue.ids.ids]))
    try:
        rules = read_rules(settings.rules, settings, items)
        passes = passing(rules, catalogue, log.items)
        if not passes.any() and (rules.deny or rules.where):
            raise InputError("No item of the log passes the rules, so every list would be empty. Check them.")
    except InputError as error:
        whence = f" Kept from the last run: {', '.join(kept)}." * bool(kept)
        raise InputError(f"{error}{whence}") from None

    notes = []
    if described := settings.rules.describe():
        notes.append(f"Rules: {'; '.join(described)}{' (some are kept from the last run)' * bool(kept)}.")
    if not passes.all():
        notes.append(
            f"Lists leave out {counted(int((~passes).sum()), 'item')} that are barred or unavailable."
        )
    if unknown := [item for item in as_ids(rules.deny) if items.lookup([item])[0] == UNKNOWN]:
        notes.append(f"rules.deny names {counted(len(unknown), 'unknown item')}, such as {unknown[0]!r:.60}.")
    return settings, rules, notes + _fee_notes(log, passes, settings.rules, rules)


def to_keep(settings: Settings) -> dict[str, Any]:
    return {f"rules.{key}": value for key, value in settings.rules.flat().items() if value}


def _fee_notes(log: EventLog, passes: Array, written: RuleSettings, rules: RuleSettings) -> list[str]:
    fees = likely_fees(log)
    ids = log.items.ids[fees[passes[fees]][:_SHOWN]].tolist()
    if not ids:
        return []
    titles = map((log.catalogue or EMPTY).title, ids)
    names = [
        f"{item!r:.40}{f' ({title!r:.40})' * bool(title)}" for item, title in zip(ids, titles, strict=True)
    ]
    if written.deny != rules.deny or len(rules.deny) > _SHOWN or not "".join(ids).isprintable():
        cure = "add them to rules.deny"
    else:
        cure = "--set " + shlex.quote(f"rules.deny={','.join([*rules.deny, *ids])}")
    return [f"These look like fees and not goods: {', '.join(names)}.\n  To keep them out of lists: {cure}"]
