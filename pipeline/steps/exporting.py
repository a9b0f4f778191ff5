"""The step export: every user's list from a promoted version, a file for each shard of users."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pipeline.config.project import Layer, read_project, resolve
from pipeline.config.settings import ExportSettings
from pipeline.data.log import Array, EventLog
from pipeline.data.writing import write_table
from pipeline.online.exported import with_list_ids
from pipeline.shop.following import Following
from pipeline.steps.context import RunContext
from pipeline.steps.forgotten import forgotten_users
from pipeline.steps.progress import say
from pipeline.steps.snapshots import export_folder
from pipeline.store import Store
from pipeline.tracking.lock import name_lock
from pipeline.tracking.registry import Registered

if TYPE_CHECKING:
    from pipeline.tracking.pyfunc import Packaged


def shards(run: RunContext, model: str, version: int) -> list[dict[str, Any]]:
    count = len(_users_by_shard(run.log, run.settings.export))
    return [{"model": model, "version": version, "shard": shard} for shard in range(count)]


def export(run: RunContext, shard: dict[str, Any]) -> None:
    exporter, users = _loaded(run, shard["model"], shard["version"])
    exporter.write(shard["shard"], users[shard["shard"]])


def export_outside_run(registered: Registered, version: int) -> None:
    """Write a version's export by the project file's settings, unless it has a whole one."""
    project, store = read_project(), Store()
    settings, folder = resolve(project, {}).export, export_folder(registered.name, registered.model, version)
    if not settings.top or store.exists(f"{folder}/_SUCCESS"):
        return
    exporter = _Exporter(registered, version, settings, "export.top" in project, {})
    store.remove(folder)  # A try that was cut short may have had other shards.
    for shard, users in enumerate(_users_by_shard(exporter.packaged.model.log, settings)):
        with name_lock(registered.name):  # An erasure waits for a run, and for nothing else but this lock.
            exporter.write(shard, users)
    mark_complete(registered.name, registered.model, version)


def mark_complete(name: str, model: str, version: int) -> None:
    """Mark an export as complete. Call it once every shard is written."""
    _loaded.cache_clear()
    store, folder = Store(), export_folder(name, model, version)
    if store.exists(folder):
        store.write_text(f"{folder}/_SUCCESS", "")
        say(f"Every user's list is in {store.location(folder)}")


class _Exporter:
    """Writes one version's lists, under the current catalogue and rules."""

    def __init__(
        self, registered: Registered, version: int, settings: ExportSettings, is_top_set: bool, rules: Layer
    ) -> None:
        self._registered, self._version, self._settings = registered, version, settings
        self._n = settings.top if settings.scenario is None or is_top_set else None
        self.packaged: Packaged = registered.load(registered.find(str(version)), mapped=True)
        Following(registered.name, self.packaged.model, rules).follow()

    def write(self, shard: int, users: Array) -> None:
        name, model = self._registered.name, self._registered.model
        users = users[~forgotten_users(name).among(users)]
        with Store().writing(f"{export_folder(name, model, self._version)}/part-{shard:05}.parquet") as path:
            options = {"repeats": self._settings.repeats, "scenario": self._settings.scenario}
            lists = self.packaged.lists_in_blocks(users.tolist(), self._n, **options)
            write_table(with_list_ids(lists, model, self._version), path)


@lru_cache(maxsize=1)
def _loaded(run: RunContext, model: str, version: int) -> tuple[_Exporter, list[Array]]:
    """Load the version and each shard's users, once for all the shards of one task."""
    _loaded.cache_clear()  # There may be no room for two models.
    run.collect_garbage()
    registered, is_top_set = Registered(run.name, model), "export.top" in run.plan.named
    exporter = _Exporter(registered, version, run.settings.export, is_top_set, run.plan.rule_changes)
    exporter.packaged.model.threads = run.threads
    # The run's users and not the model's, which an erasure may change between two tasks.
    return exporter, _users_by_shard(run.log, run.settings.export)


def _users_by_shard(log: EventLog, settings: ExportSettings) -> list[Array]:
    if not settings.top:
        return []
    users, size = log.all_users(), settings.shard_users
    return [users[start : start + size] for start in range(0, len(users), size)]
