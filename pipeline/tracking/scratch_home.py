"""A home that lasts for one command, with copies of some versions and no way to the real stores."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pipeline.home import EVENT_STORE_VARIABLE, HOME_VARIABLE, STORE_VARIABLE, home
from pipeline.tracking import files, runs
from pipeline.tracking.location import URI_VARIABLE
from pipeline.tracking.promotion import promote
from pipeline.tracking.registry import Registered, Version


@contextmanager
def scratch_home(registered: Registered, versions: Sequence[Version]) -> Iterator[None]:
    """Make this process and its children use a new home, until it is deleted at the end.

    There, `registered` has copies of these `versions`, numbered from 1, and the first is its champion.
    It lies in the real home's `tmp`, which `forget` empties.
    """
    environment = dict(os.environ)
    with tempfile.TemporaryDirectory(dir=home("tmp")) as scratch:
        copies = [
            files.repository(version.source).download_artifacts("", tempfile.mkdtemp(dir=scratch))
            for version in versions
        ]
        try:
            for variable in (URI_VARIABLE, STORE_VARIABLE, EVENT_STORE_VARIABLE):
                os.environ.pop(variable, None)
            os.environ[HOME_VARIABLE] = str(Path(scratch, "home"))
            for version, copy in zip(versions, copies, strict=True):
                _register(registered, version, Path(copy))
            promote(registered, "1")
            yield
        finally:
            os.environ.clear()
            os.environ.update(environment)


def _register(registered: Registered, version: Version, folder: Path) -> None:
    title = f"copy-of-{version.number}"
    run_id = runs.open_run(registered.name, title, title, {}).info.run_id
    origin = version.origin.model_copy(update={"posted": None})  # That place is in the real event store.
    registered.add(run_id, folder.as_uri(), version.recipe, origin, version.metrics, version.baseline)
    runs.close_run(run_id)
