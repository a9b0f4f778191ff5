"""The command serve."""

import argparse
import logging
import os
import sys

import uvicorn

from pipeline.cli.options import chosen_name, settings_from
from pipeline.cli.ports import require_free
from pipeline.errors import InputError
from pipeline.serving.guard import is_loopback


def run(args: argparse.Namespace) -> None:
    token = os.environ.get("TEMPOREC_TOKEN", "").strip() or None
    if not is_loopback(args.host) and token is None:
        raise InputError(
            f"Other machines may reach {args.host}. Set TEMPOREC_TOKEN, which requests must send."
        )
    require_free(args.port, "--port", args.host)
    # A server that hangs must not keep the alias from being followed once it is back.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")

    from pipeline.serving.app import create_app
    from pipeline.serving.champions import Champions, log

    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    champions = Champions(chosen_name(args), settings_from(args).threads)
    champions.refresh()
    if not champions.loaded:
        print(
            f"{champions.name!r} has no champion yet. Requests get 503 until there is one.", file=sys.stderr
        )
    champions.start()
    host = f"[{args.host}]" if ":" in args.host else args.host
    print(f"Serving {champions.name} at http://{host}:{args.port}/docs", file=sys.stderr)
    uvicorn.run(create_app(champions, token), host=args.host, port=args.port, log_level="warning")
