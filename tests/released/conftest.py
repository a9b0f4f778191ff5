import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def shop(request, tmp_path, monkeypatch):
    """Unpacks the archive that the test's module names as ARCHIVE, and uses the home in it."""
    with tarfile.open(Path(__file__).parent / request.module.ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("TEMPOREC_HOME", str(tmp_path / ".temporec"))
    return tmp_path


@pytest.fixture
def temporec(warm_commands, shop):
    return lambda *arguments: warm_commands.run(shop, arguments)
