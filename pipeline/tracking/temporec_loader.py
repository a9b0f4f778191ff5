"""Is copied into every stored version as its MLflow loader, beside an archive of the code that made it."""

import sys
from pathlib import Path
from typing import Any

ARCHIVE = "temporec.zip"


def _load_pyfunc(data_path: str) -> Any:
    # Last on the path, so that it never replaces an installed temporec, which opens older versions too.
    archive = str(Path(data_path).parents[1] / "code" / ARCHIVE)
    if archive not in sys.path:
        sys.path.append(archive)

    from pipeline.tracking import pyfunc

    return pyfunc._load_pyfunc(data_path)
