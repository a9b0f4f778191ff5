"""Combines the rules that a name keeps with those of the project file and of a command."""

from typing import Any, NamedTuple

from pipeline.config.project import Layer, read_project
from pipeline.config.project_file import project_path
from pipeline.config.rules import RuleSettings, deny_file
from pipeline.data.log import Vocabulary
from pipeline.migrations.shops import denied_ids
from pipeline.recommender.inputs import standing_rules
from pipeline.shop.editions import KeptRules
from pipeline.shop.scenarios import scenarios_in

_PREFIX = "rules."


class Project(NamedTuple):
    """What the project file says of rules and scenarios at one time."""

    rules: Layer
    file: str | None = None
    deny_file_state: tuple[int, int] | None = None  # the time and the size of a file that `deny` names
    scenarios: Layer = {}

    @classmethod
    def read(cls) -> "Project":
        layer = read_project()
        rules = {key: value for key, value in layer.items() if key.startswith(_PREFIX)}
        denied = deny_file(rules.get("rules.deny"))
        state = denied.stat() if denied and denied.is_file() else None
        written = (state.st_mtime_ns, state.st_size) if state else None
        return cls(rules, project_file(), written, scenarios_in(layer))


def rules_in(layer: Layer) -> dict[str, Any]:
    """Return the rules among these settings, under the names that they have in `RuleSettings`."""
    return {key.removeprefix(_PREFIX): value for key, value in layer.items() if key.startswith(_PREFIX)}


def rule_keys(layer: Layer) -> set[str]:
    """Return the keys of the rules that these settings name, with one for each column of `max_per`."""
    rules = rules_in(layer)
    columns = RuleSettings.parse(rules).max_per
    return {_PREFIX + name for name in (*rules, *(f"max_per.{column}" for column in columns))}


def project_file() -> str | None:
    """Return the project file's path, if there is such a file."""
    return str(path) if (path := project_path()).is_file() else None


def still_kept(kept: KeptRules, project: Layer, file: str | None) -> Layer:
    """Return the kept rules, less those from a project file that this `file` has changed or dropped."""
    named = rule_keys(project)
    superseded = {key for key, origin in kept.files.items() if key in named or origin == file}
    return {key: value for key, value in kept.written.items() if key not in superseded}


def combined(
    kept: KeptRules | None, stored: RuleSettings, project: Project, overrides: Layer, items: Vocabulary
) -> RuleSettings:
    """Return the rules that a version answers under.

    Args:
        kept: The name's, if the store has any record of it.
        stored: The version's own, which serve where it has none.
        project: The project file's, which hold as well.
        overrides: A command's, which replace all others key by key.
        items: Those whose ids a file of denied items holds.
    """
    rules = stored if kept is None else _kept_settings(kept, stored, project, items)
    if added := rules_in(project.rules):
        rules = rules.along_with(standing_rules(added, items))
    if replaced := rules_in(overrides):
        rules = standing_rules(rules.flat() | replaced, items)
    return rules


def _kept_settings(
    kept: KeptRules, stored: RuleSettings, project: Project, items: Vocabulary
) -> RuleSettings:
    written = rules_in(still_kept(kept, project.rules, project.file))
    file = deny_file(written.get("deny"))
    if file is None or (denied := denied_ids(kept.denied, file, stored.deny)) is None:
        return standing_rules(written, items)
    return RuleSettings.parse(written).model_copy(update={"deny": denied})
