"""The step export: every user's list from a promoted version, a file for each shard of users."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pipeline.data.writing import write_table
from pipeline.online.exported import with_list_ids
from pipeline.shop.following import Following
from pipeline.steps.context import RunContext
from pipeline.steps.forgotten import forgotten_users
from pipeline.steps.progress import say
from pipeline.steps.snapshots import export_folder
from pipeline.tracking.registry import Registered

if TYPE_CHECKING:
    from pipeline.tracking.pyfunc import Packaged


def shards(run: RunContext, model: str, version: int) -> list[dict[str, Any]]:
    settings = run.settings.export
    users = int((~run.log.is_guest).sum()) if settings.top else 0
    starts = range(0, users, settings.shard_users)
    return [{"model": model, "version": version, "shard": shard} for shard in range(len(starts))]


def export(run: RunContext, shard: dict[str, Any]) -> None:
    packaged, settings = _load(run, shard["model"], shard["version"]), run.settings.export
    start = shard["shard"] * settings.shard_users
    # The run's users and not the model's, which an erasure may change between two shards.
    users = run.log.users.ids[~run.log.is_guest][start : start + settings.shard_users]
    users = users[~forgotten_users(run.name).among(users)]
    folder = export_folder(run.name, shard["model"], shard["version"])
    with run.store.writing(f"{folder}/part-{shard['shard']:05}.parquet") as path:
        n = settings.top if settings.scenario is None or "export.top" in run.plan.named else None
        options = {"repeats": settings.repeats, "scenario": settings.scenario}
        lists = packaged.lists_in_blocks(users.tolist(), n, **options)
        write_table(with_list_ids(lists, shard["model"], shard["version"]), path)


def mark_complete(run: RunContext, model: str, version: int) -> None:
    """Mark an export as complete. Call it once every shard is written."""
    _load.cache_clear()
    folder = export_folder(run.name, model, version)
    if run.store.exists(folder):
        run.store.write_text(f"{folder}/_SUCCESS", "")
        say(f"Every user's list is in {run.store.location(folder)}")


@lru_cache(maxsize=1)
def _load(run: RunContext, model: str, version: int) -> "Packaged":
    """Load the version, once for all the shards of one task."""
    registered = Registered(run.name, model)
    packaged = registered.load(registered.find(str(version)), mapped=True)
    packaged.model.threads = run.threads
    Following(run.name, packaged.model, run.plan.rule_changes).follow()
    return packaged
