"""Erasure in MLflow: every stored model, registered or not, and the runs' reports and errors."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from mlflow.entities import Run

from pipeline.config.models import trained_models
from pipeline.data.forgotten import Forgotten
from pipeline.errors import FitError, InputError, RunError
from pipeline.home import home
from pipeline.migrations.mentions import without_in_text
from pipeline.recommender.loading import load_model
from pipeline.recommender.removal import NothingLeft
from pipeline.recommender.storage import FORMAT, MANIFEST, read_model
from pipeline.steps.erasure import documents
from pipeline.steps.regression import drop_measured
from pipeline.steps.removal import Removal
from pipeline.tracking import files
from pipeline.tracking.client import client
from pipeline.tracking.holdings import Holdings, compact, writable
from pipeline.tracking.registry import Registered, champion_sources
from pipeline.tracking.rewriting import StoredFiles, saved_like
from pipeline.words import counted


def models(
    name: str, held: Holdings, forgotten: Forgotten, is_busy: bool, delete_unloadable: bool
) -> Iterator[Removal]:
    """Yield the removals from stored models, champions first.

    While a run is under way, a model without a version may be half uploaded, and is left for later.
    """
    every = [Registered(name, model) for model in trained_models()]
    versions = [(registered, version) for registered in every for version in registered.versions()]
    versions.sort(key=lambda each: each[1].number != each[0].champion_number())
    for registered, version in versions:
        yield from model(
            version.source, f"{registered.title} version {version.number}", forgotten, delete_unloadable
        )
        if version.forgotten != len(forgotten):
            yield Removal("", partial(registered.mark_erased, version, len(forgotten)))
    sources = {version.source for _, version in versions}
    for uri in () if is_busy else held.models:
        if uri not in sources:
            yield from model(uri, f"the model without a version at {uri}", forgotten, delete_unloadable)


def model(uri: str, title: str, forgotten: Forgotten, delete_unloadable: bool = False) -> Iterator[Removal]:
    """Yield the removal that rids one stored model of the users, if it has any of them."""
    stored = StoredFiles(uri)
    if not stored.exists:
        return
    if stored.was_cut_short:
        yield Removal("", stored.finish)
    with stored.fetched() as folder:
        try:
            log = read_model(folder).log
        except InputError:
            yield Removal(f"the files of {title}, which is damaged", partial(_delete, stored, folder, title))
            return
        if not (users := forgotten.known_to(log)):
            return
        if delete_unloadable and _is_deletable(stored, folder):
            yield Removal(f"the files of {title}, which no longer loads", stored.delete)
        else:
            events = len(log) - len(forgotten.left_out_of(log))
            events += len(log.earlier.of_users(users)) if log.earlier else 0
            what = f"{counted(events, 'event')} of {title}, and what it learned of each user"
            yield Removal(what, partial(_rewrite, stored, folder, users, title))


def _rewrite(stored: StoredFiles, folder: Path, users: list[str], title: str) -> None:
    try:
        smaller = load_model(folder).without_users(users)
    except NothingLeft:
        stored.delete()
        return
    except (InputError, FitError) as error:
        advice = " Or delete its files with `temporec forget --delete-unloadable`." * _is_deletable(
            stored, folder
        )
        raise RunError(f"{title} cannot be rewritten. {error}{advice}") from error
    with saved_like(smaller, folder) as saved:
        drop_measured(saved, users)
        stored.replace(saved)


def _is_deletable(stored: StoredFiles, folder: Path) -> bool:
    """Return whether the model does not load, and no champion needs its files."""
    try:
        load_model(folder)
    except InputError:
        return stored.uri not in champion_sources()
    return False


def _delete(stored: StoredFiles, folder: Path, title: str) -> None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads((folder / MANIFEST).read_text())["format"] > FORMAT:
            raise RunError(f"{title} is from a later temporec. Forget with that release.")
    stored.delete()


def records(held: Holdings, forgotten: Forgotten) -> Iterator[Removal]:
    for uri, file in held.documents:
        if file.endswith(documents.SUFFIXES):
            with tempfile.TemporaryDirectory(dir=home("tmp")) as scratch:
                fetched = Path(files.repository(uri).download_artifacts(file, scratch))
                if (content := documents.cleaned(fetched, forgotten)) is not None:
                    write = partial(_write_document, held, uri, Path(scratch), file, content)
                    yield Removal(f"their rows and mentions in {uri}/{file}", write)
    for run in held.runs:
        error = run.data.tags.get("error", "")
        if (left := without_in_text(error, forgotten)) != error:
            yield Removal(
                f"their mentions in the error of run {run.info.run_name}", partial(_retag, run, left)
            )
    yield Removal("", compact)


def _write_document(held: Holdings, uri: str, scratch: Path, file: str, content: bytes) -> None:
    # The chart goes first, because afterwards nothing tells whom it shows.
    if (page := documents.page_charting(file)) and (uri, page) in held.documents:
        fetched = Path(files.repository(uri).download_artifacts(page, str(scratch)))
        _write(uri, scratch / page, documents.without_chart(fetched, file))
    _write(uri, scratch / file, content)


def _write(uri: str, draft: Path, content: bytes) -> None:
    draft.write_bytes(content)
    files.repository(uri).log_artifact(str(draft))


def _retag(run: Run, error: str) -> None:
    with writable(run):
        client().set_tag(run.info.run_id, "error", error)
