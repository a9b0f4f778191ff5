"""A run's scenarios. A name keeps them, so that they hold on a machine that lacks the project file."""

import time

from pipeline.config.project import Layer
from pipeline.config.rules import RuleSettings
from pipeline.config.scenarios import as_tables, named
from pipeline.config.settings import Settings
from pipeline.data.catalogue import EMPTY
from pipeline.data.conditions import lacked_by
from pipeline.data.log import EventLog
from pipeline.ranking.rules import CatalogueRules
from pipeline.recommender.scenarios import check_scenarios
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
        named(scenarios, settings.export.scenario)
    notes = [f"Scenarios: {', '.join(scenarios)}."] if scenarios else []
    notes += [f"Lists pass over a setting. {cause}" for cause in standing.passed_over.values()]
    notes += [
        f"The scenario {name} boosts or pins by the column {column!r:.60}, which the catalogue lacks. "
        "It is blank until a cell of it is posted."
        for name, scenario in scenarios.items()
        for column in sorted({each for sql in scenario.campaigns for each in lacked_by(catalogue, sql)})
    ]
    origin = file if scenarios_in(project) else last.file
    return KeptScenarios(read_at=time.time(), tables=as_tables(scenarios), file=origin), notes
