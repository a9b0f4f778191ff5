"""The CPU time of single requests beside other installations, which a busy machine distorts little.

The installations take short turns at each kind of request, and a figure is the mean of their turns.
"""

import argparse
import ctypes
import itertools
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from benchmarks.harness import PROBE, Installation
from benchmarks.serving import client, serving

_CALLS = 40  # in a turn
_UNCOUNTED = 2  # turns, which load kernels and finish the last kind's work
_IN_NOTEBOOK = {"A list": _CALLS, "The next item": _CALLS, "Similar items": _CALLS, "All users": 1}


def cpu_seconds(process):
    """Of all threads of the process's children. psutil counts in steps of 10 ms, which is a whole turn."""
    clock, total = ctypes.c_int(), 0
    for child in process.children(recursive=True):
        ctypes.CDLL(None).clock_getcpuclockid(child.pid, ctypes.byref(clock))
        total += time.clock_gettime(clock.value)
    return total


@contextmanager
def notebook(side):
    """A function for each kind of call, which takes a turn at it and returns the CPU seconds of one."""
    command = [side.programs / "python", "-P", PROBE, "turns", side.folder / "home"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=side.environment, **pipes) as probe:

        def turn(work, calls):
            print(calls, work, file=probe.stdin, flush=True)
            return float(probe.stdout.readline())

        yield {f"Notebook: {work}": partial(turn, work, calls) for work, calls in _IN_NOTEBOOK.items()}
        probe.communicate()


@contextmanager
def server(side, events):
    """The same for `temporec serve`. The kinds that post come last, as they change the lists."""
    known = side.events.sample(frac=1, random_state=0)
    users, items = (itertools.cycle(known[key].unique()) for key in ("user", "item"))
    unposted = iter(events)
    with serving(side, *side.command("serve")) as (port, process):
        used = [0]

        def turn(calls, work):
            """It includes what the server did since its last turn, such as writing the log of lists."""
            with client(port) as send:
                for _ in range(calls):
                    work(send)
            used.append(cpu_seconds(process))
            return (used[-1] - used[-2]) / calls

        def lists(count, send):
            send("/recommend", {"users": list(itertools.islice(users, count))})

        def post(count, send):
            send("/events", {"events": list(itertools.islice(unposted, count))})

        def both(send):
            post(20, send)
            for _ in range(40):
                lists(1, send)

        yield {
            "POST /recommend": partial(turn, _CALLS, partial(lists, 1)),
            "GET /recommend": partial(turn, _CALLS, lambda get: get(f"/recommend?user={quote(next(users))}")),
            "POST /recommend, 300 users": partial(turn, 1, partial(lists, 300)),
            "POST /similar": partial(turn, _CALLS, lambda send: send("/similar", {"items": [next(items)]})),
            "POST /events, 1 event": partial(turn, _CALLS, partial(post, 1)),
            "POST /events, 20 events": partial(turn, _CALLS, partial(post, 20)),
            "20 events, then 40 lists": partial(turn, 2, both),
        }


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.cpu_time", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="FILE", help="a log")
    parser.add_argument("--keep", type=Path, required=True, metavar="DIR", help="for the trained models")
    parser.add_argument("--beside", type=Path, nargs="+", default=[], metavar="DIR", help="other checkouts")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every run")
    parser.add_argument("--only", default="", metavar="TEXT", help="the kinds whose names hold this")
    parser.add_argument("--turns", type=int, default=25)
    args, rows = parser.parse_args(), []
    programs = {"this": Path(sys.executable).parent}
    programs |= {path.name: path.resolve() / ".venv" / "bin" for path in args.beside}
    sides = {
        label: Installation(folder, args.keep.resolve() / label, args.data.resolve(), tuple(args.set))
        for label, folder in programs.items()
    }
    events = sides["this"].live_events(1000 * args.turns).to_dict("records")
    for interface in (notebook, partial(server, events=events)):
        with ExitStack() as stack:
            kinds = {label: stack.enter_context(interface(side.trained())) for label, side in sides.items()}
            for work in (work for work in kinds["this"] if args.only in work):
                turns = [(work, label, kinds[label][work]()) for _ in range(args.turns) for label in sides]
                rows += turns[_UNCOUNTED * len(sides) :]
    figures = pd.DataFrame(rows, columns=["CPU ms", "side", "seconds"])
    print((1000 * figures.pivot_table("seconds", "CPU ms", "side", "mean", sort=False)).round(3).to_string())


if __name__ == "__main__":
    main()
