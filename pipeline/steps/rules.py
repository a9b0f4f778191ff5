"""A run's standing rules. A name keeps them from run to run."""

import shlex
import time
from typing import NamedTuple

from pipeline.config.project import Layer
from pipeline.config.project_file import project_keys
from pipeline.config.rules import RuleSettings
from pipeline.config.settings import Settings
from pipeline.data.catalogue import EMPTY
from pipeline.data.fees import likely_fees
from pipeline.data.ids import as_ids
from pipeline.data.lists import read_rules
from pipeline.data.log import UNKNOWN, Array, EventLog, Vocabulary
from pipeline.errors import InputError
from pipeline.ranking.rules import CatalogueRules
from pipeline.shop.editions import KeptRules, edition_or_empty
from pipeline.shop.rules import project_file, rule_keys, still_kept
from pipeline.words import counted

_SHOWN = 10


class Settled(NamedTuple):
    settings: Settings  # with the rules that are kept
    rules: RuleSettings  # with any file read
    kept: KeptRules  # for the name to keep
    notes: list[str]


def settle(settings: Settings, project: Layer, changes: Layer, log: EventLog) -> Settled:
    """Add the kept rules to those that the project file and the trigger set, and check them."""
    last, catalogue = edition_or_empty(settings.name).rules, log.catalogue or EMPTY
    stated = rule_keys(project) | rule_keys(changes)
    kept = {
        key: value for key, value in still_kept(last, project, project_file()).items() if key not in stated
    }
    settings = settings.changed(kept)
    items = Vocabulary(dict.fromkeys([*log.items.ids, *catalogue.ids.ids]))
    try:
        rules = read_rules(settings.rules, settings, items)
        passes = CatalogueRules(rules, catalogue).passing(log.items)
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
    notes += _fee_notes(log, passes, settings.rules, rules)

    written = {f"rules.{key}": value for key, value in settings.rules.flat().items() if value}
    files = {key: file for key, file in last.files.items() if key in kept}
    files |= dict.fromkeys(rule_keys(project_keys()) - rule_keys(changes), project_file() or "")
    to_keep = KeptRules(read_at=time.time(), written=written, denied=list(rules.deny), files=files)
    # Rules that are as they were must not replace those that another run has set meanwhile.
    is_same = to_keep.model_copy(update={"read_at": last.read_at}) == last
    return Settled(settings, rules, last if is_same else to_keep, notes)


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
