"""The table of models, which plug-ins extend. No built-in model's code is imported here."""

from functools import cache
from typing import Any, NamedTuple

from pipeline.config.dlda import DLDASettings
from pipeline.config.plugins import NAME, Named, is_for_ranking, named_plugins, plugin_class
from pipeline.config.section import PRESETS, ModelSettings
from pipeline.config.temporalmf import TemporalMFSettings
from pipeline.errors import InputError

# What answers when no model is named.
DEFAULT_FOR_LISTS, DEFAULT_FOR_RATINGS = "dlda", "temporalmf"


class Entry(NamedTuple):
    path: str  # module:Class
    label: str
    settings: type[ModelSettings] | None = None  # only for the models that a run trains and registers
    prepare_task: str | None = None


def _trained(path: str, settings: type[ModelSettings]) -> Entry:
    return Entry(path, settings.label, settings, settings.prepare_task)


_BASELINES, _PEERS = "pipeline.models.baselines", "pipeline.studies.comparison"
BUILT_IN = {
    "dlda": _trained("pipeline.models.dlda.model:DLDAModel", DLDASettings),
    "temporalmf": _trained("pipeline.models.temporalmf.model:TemporalMFModel", TemporalMFSettings),
    "popularity": Entry(f"{_BASELINES}:Popularity", "popularity"),
    "recent_popularity": Entry(f"{_BASELINES}:RecentPopularity", "recent popularity"),
    "own_frequent": Entry(f"{_BASELINES}:OwnFrequent", "own most frequent items"),
    "own_recent": Entry(f"{_BASELINES}:OwnRecent", "own most recent items"),
    "biases": Entry(f"{_BASELINES}:UserItemBiases", "user and item biases"),
    "titemknn": Entry(f"{_PEERS}.titemknn:TItemKNN", "TItemKNN"),
    "tuserknn": Entry(f"{_PEERS}.tuserknn:TUserKNN", "TUserKNN"),
    "elda": Entry(f"{_PEERS}.elda:ELDA", "E-LDA"),
    "pmf": Entry(f"{_PEERS}.factorization:PMF", "PMF"),
    "socialmf": Entry(f"{_PEERS}.factorization:SocialMF", "SocialMF"),
    "tagmf": Entry(f"{_PEERS}.factorization:TagMF", "TagMF"),
    "bptf": Entry(f"{_PEERS}.bptf:BPTF", "BPTF"),
    "timesvdpp": Entry(f"{_PEERS}.timesvd:TimeSVDpp", "TimeSVD++"),
    "ease": Entry(f"{_PEERS}.ease:EASE", "EASE"),
    "als": Entry(f"{_PEERS}.als:ImplicitALS", "implicit ALS"),
    "tifuknn": Entry(f"{_PEERS}.tifuknn:TIFUKNN", "TIFU-KNN"),
    "sequential_rules": Entry(f"{_PEERS}.sequential_rules:SequentialRules", "sequential rules"),
}


def table() -> dict[str, Entry]:
    """Return every model by its kind, plug-ins included."""
    return _table(named_plugins())


def trained_models() -> dict[str, type[ModelSettings]]:
    """The settings of each model that a run trains and registers."""
    return {kind: found.settings for kind, found in table().items() if found.settings}


def entry(kind: str) -> Entry:
    """A built-in model is found without a look at any plug-in."""
    if found := BUILT_IN.get(kind) or table().get(kind):
        return found
    raise unknown_model(kind, list(table()))


def unknown_model(kind: str, known: list[str]) -> InputError:
    return InputError(
        f"Unknown model {kind!r}. Choose from {', '.join(known)}. If it comes from a plug-in, "
        "install its package here, or name its class under `plugins` in the project file."
    )


@cache
def _table(plugins: Named) -> dict[str, Entry]:
    entries, seen = dict(BUILT_IN), set()
    for path, origin in plugins:
        with plugin_class(path, origin) as model:
            if model not in seen and not is_for_ranking(model):
                _check(model, entries)
                entries[model.kind] = _plugged_in(path, model, entries)
                seen.add(model)
    return entries


def _plugged_in(path: str, model: Any, others: dict[str, Entry]) -> Entry:
    """A subclass of another model inherits its label and task, which must not be used twice."""
    settings = model.settings_type
    is_free = settings.label and all(settings.label != other.label for other in others.values())
    task = settings.prepare_task and f"prepare_{model.kind}"
    return Entry(path, settings.label if is_free else model.kind, settings, task)


def _check(model: Any, others: dict[str, Entry]) -> None:
    if missing := [name for name in ("kind", "settings_type", "learned_type") if not hasattr(model, name)]:
        raise InputError(f"It has no {missing[0]}.")
    kind, settings = model.kind, model.settings_type
    if not NAME.fullmatch(kind):
        raise InputError(f"Its kind {kind!r} must be up to 32 small letters, digits and _, a letter first.")
    if kind in others:
        raise InputError(f"Its kind {kind!r} is taken by {others[kind].path}.")
    if kind == "baselines":
        raise InputError(f"Its kind {kind!r} is taken by a task.")
    if not issubclass(settings, ModelSettings):
        raise InputError("Its settings_type is no subclass of pipeline.ModelSettings.")
    floors = [name for name, found in BUILT_IN.items() if not found.settings]
    if settings.floor not in (None, *floors):
        raise InputError(f"Its floor must be one of {', '.join(floors)}.")
    if set(settings.presets) - set(PRESETS):
        raise InputError(f"Its presets must be among {', '.join(PRESETS)}.")
    trials = [{key: value} for key, values in settings.search_space.items() for value in values]
    for changes in ({}, *settings.presets.values(), *trials):
        settings.parse(changes)
