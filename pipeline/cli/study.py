"""The command study."""

import argparse
import io
import tempfile
from pathlib import Path

import pandas as pd

from pipeline.cli.options import changes_from
from pipeline.cli.training import execute
from pipeline.data.writing import replacing
from pipeline.errors import InputError
from pipeline.store import Store


def run(args: argparse.Namespace) -> None:
    options = {
        f"study.{name}": getattr(args, name) for name in ("kind", "split", "paper_filter", "since", "until")
    }
    options |= {"trust": args.trust, "tags": args.tags}
    args.set = [*args.set, *(f"{key}={value}" for key, value in options.items() if value)]
    changes = changes_from(args)
    if args.output:
        _require_writable(args.output)

    store, keys = Store(), execute("study", changes)["report"]
    claims = pd.read_csv(io.StringIO(store.read_text(keys[f"{args.kind}-claims.csv"])))
    for claim in claims.itertuples():
        print(f"{claim.claim}: {claim.verdict}.\n    {claim.measured}")
    print()
    for name, key in keys.items():
        if args.output:
            with replacing(args.output / name) as file, store.reading(key) as path:
                file.write(path.read_bytes())
        print(args.output / name if args.output else store.location(key))


def _require_writable(folder: Path) -> None:
    """Check that the results can be written before the study starts, as it may take hours."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"Cannot write in {folder}: {error.strerror}. Give --output another folder."
        ) from None
