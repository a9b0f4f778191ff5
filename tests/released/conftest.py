import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """What release 0.1.0 wrote in /tmp/shop, on a generated log, unpacked into the test's folder.

    .temporec  a home after two runs, the second on all of log.csv (less its logs, work folders and reports)
    models     each model saved with default settings, and with the paper's
    answers    what the release answered from those models and from each version in the home
    """
    with tarfile.open(Path(__file__).with_name("format-1") / "shop.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("TEMPOREC_HOME", str(tmp_path / ".temporec"))
    return tmp_path


@pytest.fixture
def temporec(warm_commands, shop):
    return lambda *arguments: warm_commands.run(shop, arguments)
