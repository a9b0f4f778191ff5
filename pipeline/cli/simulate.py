"""The command simulate: an experiment with simulated shoppers, on a server and a home of its own."""

import argparse
import http.client
import json
import os
import secrets
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from pipeline.cli.experiment import chosen_design
from pipeline.cli.options import chosen_name, settings_from
from pipeline.cli.ports import free_port
from pipeline.config.experiment import POPULAR
from pipeline.config.settings import Settings
from pipeline.errors import RunError
from pipeline.home import home
from pipeline.online.shoppers import Json, Shoppers
from pipeline.orchestration.servers import Servers, module
from pipeline.serving.list_log import WRITE_SECONDS
from pipeline.steps import experiments
from pipeline.steps.experiment_status import Standing, read_status
from pipeline.steps.experiment_words import design, status_text
from pipeline.tracking.experiments import end
from pipeline.tracking.registry import Registered
from pipeline.tracking.scratch_home import scratch_home

NAME = "simulated"
# A real experiment gives the challenger few users to limit its harm, and here it can do none.
_SHARE = 0.5
_FIRST_ROUND, _LARGEST_ROUND = 20, 250  # new shoppers between two readings
_OWN_SETTINGS = {"results.keep_days": 3650}  # The project's own setting may turn the log of lists off.
_HEADING = f"{'shoppers':>9} {'lift':>8}  {'95% interval':<20} verdict"


class _Site(NamedTuple):
    port: int
    token: str

    def post(self, path: str, body: Json) -> Json:
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.token}"}
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)) as connection:
            connection.request("POST", path, json.dumps(body), headers)
            response = connection.getresponse()
            if response.status != 200:
                raise RunError(f"The simulation's server refused {path}: {response.read().decode()}")
            answer: Json = json.load(response)
            return answer


def run(args: argparse.Namespace) -> None:
    settings = chosen_design(args, settings_from(args).changed(_OWN_SETTINGS))
    if not (settings.experiment.share or settings.experiment.interleave):
        settings = settings.changed({"experiment.share": _SHARE})
    real = Registered(chosen_name(args), settings.experiment.model)
    is_popular = args.challenger.strip().lower() == POPULAR
    versions = [real.find("champion"), *([] if is_popular else [real.find(args.challenger)])]
    model = real.load(versions[0], mapped=True).model
    shoppers = Shoppers(model.log, model.feedback, settings.seed)
    print(f"SIMULATION. No shopper is real, and nothing of {real.name} is changed.")
    for number, version in enumerate(versions, 1):
        print(
            f"Version {number} of {NAME}-{real.model} is a copy of version {version.number} of {real.title}."
        )

    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)  # So that the copies are deleted.
    registered = Registered(NAME, real.model)
    with scratch_home(registered, versions):
        experiment = experiments.start(registered, POPULAR if is_popular else "2", settings.experiment)
        print(design(experiment), "Starting a server.", flush=True)
        with _serving() as site:
            _visit_until_verdict(site, shoppers, settings, args.shoppers)
        end(NAME, experiment, "the simulation was over")
        print(f"\n{status_text(read_status(NAME, settings))}")
    print("\nSIMULATED: these figures say nothing of what real users would do.")


@contextmanager
def _serving() -> Iterator[_Site]:
    site = _Site(free_port(), secrets.token_hex())
    changes = [f"--set={key}={value}" for key, value in _OWN_SETTINGS.items()]
    command = module("pipeline.cli.main", "serve", "--name", NAME, "--port", site.port, *changes)
    with Servers(home("logs")) as servers:
        servers.start("server", command, os.environ | {"TEMPOREC_TOKEN": site.token})
        try:
            servers.wait_for("server", site.port, "/health")
        except RunError:  # Its log is about to be deleted.
            raise RunError(f"The server did not start:\n{servers.log_of('server').read_text()}") from None
        yield site


def _visit_until_verdict(site: _Site, shoppers: Shoppers, settings: Settings, most: int) -> None:
    print(f"\n{_HEADING}")
    while (so_far := len(shoppers.arrived)) < most:
        new = min(max(_FIRST_ROUND, so_far // 4), _LARGEST_ROUND, most - so_far)
        visitors = shoppers.visitors(new, time.time())
        request = {
            "model": settings.experiment.model,
            "users": [shopper.user for shopper in visitors],
            "events": [event for shopper in visitors for event in shopper.history],
        }
        answer = site.post("/recommend", request)
        if not answer["model"].startswith(f"{NAME}-"):
            raise RunError(f"Another server has taken port {site.port}. No event was sent to it. Try again.")
        if events := shoppers.reactions(answer["results"], time.time()):
            site.post("/events", {"events": events})
        time.sleep(2 * WRITE_SECONDS)  # The server logs its lists in the background.
        standing = read_status(NAME, settings).standing
        assert standing
        print(_reading(len(shoppers.arrived), standing), flush=True)
        if standing.verdict != "undecided":
            return


def _reading(shoppers: int, standing: Standing) -> str:
    found = standing.results.comparison
    lift, high = ("?" if value is None else f"{value:+.0%}" for value in (found.lift, found.high))
    return f"{shoppers:>9,} {lift:>8}  {f'{found.low:+.0%} to {high}':<20} {standing.verdict}"
