"""A run's scenarios. A name keeps them, so that they hold on a machine that lacks the project file."""

import time
from collections.abc import Iterator, Mapping

from pipeline.config.project import Layer
from pipeline.config.rules import RuleSettings
from pipeline.config.scenarios import Scenario, as_tables
from pipeline.config.settings import Settings
from pipeline.data.catalogue import EMPTY
from pipeline.data.conditions import lacked_by
from pipeline.data.log import EventLog, Vocabulary
from pipeline.data.where.now import reads_the_clock
from pipeline.data.where.parameters import mentions_in
from pipeline.ranking.rules import CatalogueRules
from pipeline.recommender.requests import ListRequest
from pipeline.recommender.scenarios import check_scenarios, lists_within
from pipeline.shop.editions import KeptScenarios, edition_or_empty
from pipeline.shop.rules import project_file
from pipeline.shop.scenarios import current_scenarios, scenarios_in


def settle_scenarios(
    settings: Settings, project: Layer, rules: RuleSettings, log: EventLog
) -> tuple[KeptScenarios, list[str]]:
    """Check the scenarios against the log's catalogue. Return them for the name to keep, and notes."""
    last, catalogue, file = edition_or_empty(settings.name).scenarios, log.catalogue or EMPTY, project_file()
    scenarios = current_scenarios(last, scenarios_in(project), file)
    check_scenarios(scenarios, standing := CatalogueRules(rules, catalogue))
    if settings.export.scenario is not None:
        # The export comes after the promotion, which is too late to learn that it cannot be made.
        request = ListRequest.of(scenario=settings.export.scenario, repeats=settings.export.repeats)
        lists_within(request, scenarios, standing)
    notes = [f"Scenarios: {', '.join(scenarios)}."] if scenarios else []
    notes += [f"Lists pass over a setting. {cause}" for cause in standing.passed_over.values()]
    notes += [
        f"The scenario {name} boosts or pins by the column {column!r:.60}, which the catalogue lacks. "
        "It is blank until a cell of it is posted."
        for name, scenario in scenarios.items()
        for column in sorted({each for sql in scenario.campaigns for each in lacked_by(catalogue, sql)})
    ]
    notes += _empty_notes(scenarios, standing, log)
    origin = file if scenarios_in(project) else last.file
    return KeptScenarios(read_at=time.time(), tables=as_tables(scenarios), file=origin), notes


def _empty_notes(scenarios: Mapping[str, Scenario], standing: CatalogueRules, log: EventLog) -> Iterator[str]:
    """Name each scenario whose rules pass no item. That is no error, as a posted item may yet pass."""
    if not scenarios:
        return
    items = Vocabulary(dict.fromkeys([*log.items.ids, *standing.catalogue.ids.ids]))
    for name, scenario in scenarios.items():
        rules = standing.within(name, scenario)
        if rules.passing(items).any():
            continue
        whose = " for a visitor without attributes or context" * bool(mentions_in(rules.settings.where))
        note = f"No item passes the rules of the scenario {name}, so its lists are empty{whose}."
        if reads_the_clock(scenario.where or ""):
            note += " In its `where`, 'now' is the clock's time. For an old log, put a date in its place."
        yield note
