"""What a site and its operator do to a server in the soak."""

import itertools
import random
import subprocess
import sys
import uuid
from collections import deque
from functools import partial
from typing import NamedTuple

import pandas as pd

from benchmarks.erasure import ERASURE_SECONDS, forget_by_post, known_user, send, watched

SCENARIOS = """
[scenarios.home]
kind = "personal"
[scenarios.trending]
kind = "trending"
[scenarios.related]
kind = "related"
"""
_VISITORS_AT_ONCE, _SHOWN = 1000, 9
_UNLOGGED_LISTS = 20  # The newest lists may not be in the log yet, and their impressions would wait for them.


class Request(NamedTuple):
    path: str
    status: int
    seconds: float
    is_in_erasure: bool


class Site:
    """Sends the requests of a site's visitors, half of whom the log knows, and records the answers."""

    def __init__(self, port, events):
        self.port, self.posted, self.is_erasing = port, 0, False
        self.requests = deque()
        self.members, self._items = events["user"].unique().tolist(), events["item"].tolist()
        self._visitors = deque([uuid.uuid4().hex], _VISITORS_AT_ONCE)
        self._served = deque()  # the lists whose impressions are yet to be posted

    def ask_list(self):
        user = self._user()
        if rows := self._send("/recommend", {"users": [user]}).get("results"):
            self._served.append({"user": user, "event": "impression", "list": rows[0]["list"]})

    def ask_page(self):
        scenarios, item = ["home", "trending", "related"], random.choice(self._items)
        self._send("/page", {"user": self._user(), "scenarios": scenarios, "item": item})

    def post_events(self, count, new_visitors):
        """Post impressions of served lists, and then visits of nine impressions and an interaction."""
        self._visitors.extend(uuid.uuid4().hex for _ in range(new_visitors))
        events = [self._served.popleft() for _ in range(len(self._served) - _UNLOGGED_LISTS)]
        for _ in range(count // (_SHOWN + 1) - len(events)):
            user, items = self._user(), random.choices(self._items, k=_SHOWN)
            events += [{"user": user, "item": item, "event": "impression"} for item in items]
            events.append({"user": user, "item": items[0]})
        now = pd.Timestamp.now("UTC").isoformat()
        answer = self._send("/events", {"events": [event | {"timestamp": now} for event in events]})
        self.posted += answer.get("new", 0)

    def log_in(self):
        user = {"user": random.choice(self.members), "anonymous": uuid.uuid4().hex}
        self._send("/users", {"users": [user | {"country": random.choice(["DK", "NO", "SE"])}]})

    def _user(self):
        return random.choice(self.members if random.random() < 0.5 else self._visitors)

    def _send(self, path, body):
        answer = send(self.port, path, body)
        self.requests.append(Request(path, answer.status, answer.seconds, self.is_erasing))
        if answer.status != 200:
            print(f"  {path}: {answer.status} {answer.body}", file=sys.stderr)
        return answer.body


class Operator:
    """Swaps the champion and erases users, in turn by POST /forget and by the command."""

    def __init__(self, side, site):
        self._side, self._site, self._versions = side, site, itertools.cycle([1, 2])
        self.erasures, self.swaps, self.failures = [], 0, 0

    def swap(self):
        self.swaps += 1
        version = next(self._versions)
        self._note(f"Version {version} was promoted", self._command("promote", "dlda", version))

    def erase(self):
        site = self._site
        user = known_user(site.port, random.sample(site.members, len(site.members)))
        if len(self.erasures) % 2:
            way, forget = "temporec forget", partial(self._command, "forget", "--user", user, "--yes")
        else:
            way, forget = "POST /forget", partial(forget_by_post, site.port, user)
        site.is_erasing = True
        changed, seconds, failure = watched(site.port, user, forget)
        site.is_erasing = False
        self.erasures.append(
            {"way": way, "posted": site.posted, "lists changed, s": changed, "done, s": seconds}
        )
        self._note(f"{way}: lists changed after {changed:.2f} s, and it ended after {seconds:.0f} s", failure)

    def _command(self, *arguments):
        """Return why the command failed, or nothing."""
        side = self._side
        run = partial(subprocess.run, cwd=side.folder, env=side.environment, capture_output=True, text=True)
        try:
            done = run(side.command(*arguments), timeout=ERASURE_SECONDS)
        except subprocess.TimeoutExpired as error:
            return str(error)
        return f"exit {done.returncode}: {done.stderr}" if done.returncode else ""

    def _note(self, what, failure):
        self.failures += bool(failure)
        print(f"  {what}{f'. It FAILED: {failure}' if failure else ''}", flush=True)
