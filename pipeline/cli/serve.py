"""The command serve."""

import argparse
import os
import sys

from pipeline.cli.options import changes_from, chosen_name, settings_from
from pipeline.cli.ports import require_free
from pipeline.data.posted.connections import database_of
from pipeline.errors import InputError
from pipeline.kernels.threads import thread_count
from pipeline.serving import workers
from pipeline.serving.access import Secrets, is_loopback


def run(args: argparse.Namespace) -> None:
    secrets = Secrets.from_environment()
    if not is_loopback(args.host) and secrets.token is None:
        raise InputError(
            f"Other machines may reach {args.host}. Set TEMPOREC_TOKEN, which requests must send."
        )
    require_free(args.port, "--port", args.host)
    # A server that hangs must not keep the alias from being followed once it is back.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")

    name, settings = chosen_name(args), settings_from(args)
    host = f"[{args.host}]" if ":" in args.host else args.host
    if not args.console_only:
        secrets.require_safe(settings.browser)
        print(f"Events are stored in {database_of(name).label}", file=sys.stderr)
        print(f"Serving {name} at http://{host}:{args.port}/docs", file=sys.stderr)
    print(f"The console of {name} is at http://{host}:{args.port}/console", file=sys.stderr)
    threads = settings.threads or max(1, thread_count(None) // args.workers)
    rules = {key: value for key, value in changes_from(args).items() if key.startswith("rules.")}
    for_routes = settings.model_dump(include={"rating_scale", "browser", "results", "event_weights"})
    # A mapping for one of Segment's own events changes only the keys that it names.
    for_routes["segment"] = settings.segment.model_dump(exclude_unset=True)
    service = workers.Service(name, threads, rules, for_routes, args.console_only)
    workers.serve(service, args.host, args.port, args.workers)
