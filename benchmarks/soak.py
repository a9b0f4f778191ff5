"""Keeps a server with two workers under a light load, to show whether memory and latency stay level.

The load has lists, pages, posts with impressions and new visitors, logins, swaps and erasures. Events come
faster at first, until the server holds as many as it keeps. From then on it must drop old ones.
"""

import argparse
import math
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import pandas as pd
import psutil

from benchmarks.harness import Installation, generated
from benchmarks.interfaces import SIZES
from benchmarks.serving import cpu_seconds, gigabytes, serving
from benchmarks.traffic import SCENARIOS, Operator, Request, Site
from pipeline.ranking.live import MOST_EVENTS

_POST_SECONDS, _SAMPLE_SECONDS = 0.5, 5
_PATHS = {"list": "/recommend", "page": "/page", "post": "/events"}
_LEVEL = "GB", "list ms", "post ms", "CPU ms"
_UNAVAILABLE = 503
_LEGEND = """\
GB is the median memory of the server's processes, and ms the median time by the clock.
CPU ms is the server's CPU time for a request, background work included, in the median five seconds.
Mean CPU ms has swaps and erasures in it too. Cores is the CPU use of the server, the load and the commands.
Refused requests got 503, and failed ones any other error or no answer."""


class Sample(NamedTuple):
    """What happened in a few seconds."""

    requests: list[Request]
    gigabytes: float
    server_cpu: float
    all_cpu: float
    seconds: float


def repeat(step, seconds, first, duration, stop):
    """Run the step on a schedule. One that comes late does not make the next ones crowd."""
    due = time.monotonic() + first
    try:
        for _ in range(math.ceil((duration - first) / seconds)):
            if stop.wait(max(due - time.monotonic(), 0)):
                return
            step()
            due = max(due + seconds, time.monotonic())
    except BaseException:
        stop.set()
        raise


def samples(site, server, until, stop):
    """Yield a sample every few seconds, up to a time of the monotonic clock."""

    def clocks():
        own, served = sum(psutil.Process().cpu_times()[:4]), cpu_seconds(server)
        return np.array([served, served + own, time.monotonic()])

    now = clocks()
    while (left := until - time.monotonic()) > 0 and not stop.wait(min(left, _SAMPLE_SECONDS)):
        before, now = now, clocks()
        requests = [site.requests.popleft() for _ in range(len(site.requests))]
        yield Sample(requests, gigabytes(server), *(now - before))


def figures_of(stretch):
    requests = [request for sample in stretch for request in sample.requests]
    totals = pd.DataFrame(stretch)[["server_cpu", "all_cpu", "seconds"]].sum()
    sizes = [sample.gigabytes for sample in stretch]
    row = {"GB": np.median(sizes), "most GB": max(sizes)}
    for label, path in _PATHS.items():
        waits = [1000 * request.seconds for request in requests if request.path == path] or [np.nan]
        row |= {f"{label} ms": np.median(waits), f"{label} p99": np.quantile(waits, 0.99)}
    refused = [request for request in requests if request.status == _UNAVAILABLE]
    return row | {
        "CPU ms": np.median([1000 * sample.server_cpu / max(len(sample.requests), 1) for sample in stretch]),
        "mean CPU ms": 1000 * totals["server_cpu"] / max(len(requests), 1),
        "cores": totals["all_cpu"] / totals["seconds"],
        "requests": len(requests),
        "refused": len(refused),
        "in erasures": sum(request.is_in_erasure for request in refused),
        "failed": sum(request.status not in (200, _UNAVAILABLE) for request in requests),
    }


def stretches(site, server, args, stop):
    """Yield the figures of one stretch after another."""
    started = time.monotonic()
    for number in range(1, math.ceil(args.minutes / args.report_every) + 1):
        minute, is_full = min(number * args.report_every, args.minutes), site.posted >= MOST_EVENTS
        if stretch := list(samples(site, server, started + 60 * minute, stop)):
            yield {"minute": minute, "posted": site.posted, **figures_of(stretch), "full": is_full}


def with_two_versions(side):
    """Train twice, unless a kept folder has the versions, and leave the second as the champion."""
    if not (side.folder / "temporec.toml").exists():
        side.trained()
        replace(side, settings=(*side.settings, "seed=1")).train()
        (side.folder / "temporec.toml").write_text(SCENARIOS)
    side.measured("promote", "dlda", 2)
    return side


def schedule(site, operator, args):
    """Return each step of the load, with the seconds between its calls and before the first."""

    def post():
        rate = args.events if site.posted >= MOST_EVENTS else args.first_events
        site.post_events(round(rate * _POST_SECONDS), round(args.visitors * _POST_SECONDS))

    swaps, erasures = 60 * args.swap_every, 60 * args.erase_every
    return [
        (site.ask_list, 1 / args.lists, 0),
        (site.ask_page, 1 / args.pages, 0),
        (site.log_in, 1 / args.logins, 0),
        (post, _POST_SECONDS, 0),
        (operator.swap, swaps, swaps / 4),
        (operator.erase, erasures, erasures * 3 / 4),
    ]


def soak(side, args):
    """Return the figures of each stretch, the operator, and the server's health at the end."""
    stop, rows, events = threading.Event(), [], side.events
    with serving(side, *side.command("serve", "--workers", 2)) as (port, server):
        site = Site(port, events)
        operator = Operator(side, site)
        steps = schedule(site, operator, args)
        with ThreadPoolExecutor(len(steps)) as pool:
            loops = [pool.submit(repeat, *step, 60 * args.minutes, stop) for step in steps]
            try:
                for row in stretches(site, server, args, stop):
                    rows.append(row)
                    print(", ".join(f"{name} {_figure(value)}" for name, value in row.items()), flush=True)
            finally:
                stop.set()
        for loop in loops:
            loop.result()
        health = httpx.get(f"http://127.0.0.1:{port}/health", timeout=60, trust_env=False).json()
    return pd.DataFrame(rows), operator, health


def summary(figures, operator, health):
    tables = figures.drop(columns="full"), pd.DataFrame(operator.erasures)
    lines = [table.to_string(index=False, float_format=_figure) for table in tables if len(table)]
    lines.append(_LEGEND)
    if len(full := figures[figures["full"]]) > 1:
        first, last = full[: len(full) // 2].median(), full[-(len(full) // 2) :].median()
        ratios = ", ".join(f"{column} {last[column] / first[column]:.2f} ×" for column in _LEVEL)
        lines.append(f"Once the server was full, the last half of the stretches against the first: {ratios}.")
    else:
        lines.append(f"This was too short to tell what stays level past {MOST_EVENTS:,} live events.")
    requests, refused, erasing, failed = figures[["requests", "refused", "in erasures", "failed"]].sum()
    lines += [
        f"Of {requests:,} requests, {failed:,} failed. {refused:,} were refused, {erasing:,} in erasures.",
        f"{operator.failures} of {operator.swaps} swaps and {len(operator.erasures)} erasures failed.",
        f"The server's health at the end: {health}",
    ]
    return "\n".join(lines)


def _figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    for option, default, meaning in (
        ("--minutes", 60.0, "in all"),
        ("--report-every", 5.0, "minutes"),
        ("--swap-every", 20.0, "minutes"),
        ("--erase-every", 20.0, "minutes"),
        ("--first-events", 3000, "posted a second, until the server is full"),
        ("--events", 500, "posted a second from then on"),
        ("--visitors", 10, "new ones a second"),
        ("--lists", 4.0, "a second"),
        ("--pages", 1.0, "a second"),
        ("--logins", 0.2, "a second"),
    ):
        parser.add_argument(option, type=type(default), default=default, help=f"{meaning} ({default:g})")
    parser.add_argument("--size", choices=SIZES, default="small", help="of the generated log (small)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the models here, and use them again")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for both runs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = (args.keep or Path(scratch)).resolve()
        root.mkdir(parents=True, exist_ok=True)
        log = generated(root, *SIZES[args.size], rated=False)
        side = Installation(Path(sys.executable).parent, root / f"this-{log.stem}", log, tuple(args.set))
        figures, operator, health = soak(with_two_versions(side), args)
    print(f"\n{summary(figures, operator, health)}")
    # An erasure may have to rewrite the event store, and posts are refused meanwhile.
    faults = figures["failed"] + figures["refused"] - figures["in erasures"]
    sys.exit(bool(faults.any() or operator.failures or health["status"] != "ok"))


if __name__ == "__main__":
    main()
