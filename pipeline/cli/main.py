"""The entry point: exit 0 on success, 2 for bad input or settings, 1 otherwise."""

import atexit
import gc
import os
import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path

from pipeline.cli.parser import build_parser
from pipeline.config.models import trained_models, unknown_model
from pipeline.config.project_file import CONFIG_VARIABLE
from pipeline.data.secrets import scrub
from pipeline.errors import InputError, RunError
from pipeline.tracking.location import shown_uri, tracking_uri
from pipeline.tracking.records import refresh_cache


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    # Imports make many lasting objects. Walking them again and again, and at exit, is a quarter of a start.
    gc.set_threshold(1_000_000 if args.function.startswith("pipeline.cli.answers:") else 100_000)
    atexit.register(gc.freeze)
    if args.config:
        # Tasks and servers that this command starts read the same file.
        os.environ[CONFIG_VARIABLE] = str(Path(args.config).absolute())
    try:
        # Not the parser's to check, as --config may name a plug-in.
        if "model" in args and args.model not in trained_models():
            raise unknown_model(args.model, list(trained_models()))
        pkgutil.resolve_name(args.function)(args)
    except BrokenPipeError:
        # The reader, such as `head`, has what it wanted. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, RunError, OSError) as error:
        print(f"temporec: {scrub(str(error), tracking_uri())}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except Exception as error:
        # By name, as importing MLflow here would slow every command down.
        if not type(error).__module__.startswith("mlflow"):
            raise
        print(
            f"temporec: MLflow at {shown_uri()} failed: {scrub(str(error), tracking_uri())}", file=sys.stderr
        )
        return 1
    except KeyboardInterrupt:
        print("temporec: interrupted.", file=sys.stderr)
        return 130
    refresh_cache()
    return 0


if __name__ == "__main__":
    sys.exit(main())
