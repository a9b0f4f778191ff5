"""An erasure from a server with two workers that has taken two million events."""

import http.client
import itertools
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

from benchmarks.harness import Row
from benchmarks.serving import gigabytes, serving

POSTED, _BATCH, _MOST_TRIED = 2_000_000, 5000, 20
_ANSWER_SECONDS, ERASURE_SECONDS = 60, 600  # after which a request, or an erasure, counts as failed
_PAUSE_SECONDS, _IN_A_ROW, _SETTLING_SECONDS = 0.05, 40, 60


class Answer(NamedTuple):
    status: int  # 0 if none came
    body: dict
    seconds: float


def send(port, path, body, patience=_ANSWER_SECONDS):
    """Post on a new connection, so that any worker may answer."""
    started = time.perf_counter()
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=patience)) as connection:
            connection.request("POST", path, json.dumps(body).encode(), {"content-type": "application/json"})
            response = connection.getresponse()
            status, answer = response.status, json.loads(response.read())
    except (OSError, ValueError, http.client.HTTPException) as error:
        status, answer = 0, {"detail": repr(error)}
    return Answer(status, answer, time.perf_counter() - started)


def sources(port, user):
    """Return what the items of the user's list came from."""
    return {row["source"] for row in send(port, "/recommend", {"users": [user]}).body.get("results", [])}


def known_user(port, users):
    """Return the first of these users who gets a personal list."""
    return next(user for user in itertools.islice(users, _MOST_TRIED) if "model" in sources(port, user))


def forget_by_post(port, user):
    """Return why the erasure failed, or nothing."""
    answer = send(port, "/forget", {"users": [user], "yes": True}, ERASURE_SECONDS)
    return "" if answer.status == 200 else str(answer.body)


def watched(port, user, forget):
    """Return the seconds until the user's lists changed for good, those of `forget`, and its result.

    Lists are asked for on new connections, until so many in a row were a newcomer's that every worker has
    almost surely given one.
    """
    with ThreadPoolExecutor(1) as pool:
        started, changed = time.perf_counter(), []
        erasure = pool.submit(lambda: (forget(), time.perf_counter() - started))
        while len(changed) < _IN_A_ROW:
            has_ended = erasure.done()
            is_newcomer = sources(port, user) == {"fallback"}
            changed = [*changed, time.perf_counter() - started] if is_newcomer else []
            if has_ended and not changed:
                failure, seconds = erasure.result()
                return float("nan"), seconds, failure or "The user did not get a newcomer's list afterwards."
            time.sleep(_PAUSE_SECONDS)
        failure, seconds = erasure.result()
    return changed[0], seconds, failure


def after_many_posts(side):
    """Posts and lists go on during the erasure, and for a minute after it."""
    events = side.trained().live_events(POSTED + _BATCH)
    with serving(side, *side.command("serve", "--workers", 2)) as (port, server):
        for at in range(0, POSTED, _BATCH):
            batch = {"events": events[at : at + _BATCH].to_dict("records")}
            while (answer := send(port, "/events", batch)).status != 200:
                if answer.status != 503:
                    sys.exit(f"/events: {answer.body}")
                time.sleep(1)
        user = known_user(port, events["user"])
        later, answers, sizes = events[POSTED:].to_dict("records"), [], [gigabytes(server)]

        def load(is_over):
            while not is_over():
                event = later[len(answers) % len(later)]
                answers.append(send(port, "/events", {"events": [event]}))
                answers.append(send(port, "/recommend", {"users": [event["user"]]}))
                if len(answers) % 10 == 0:
                    sizes.append(gigabytes(server))
                time.sleep(0.2)

        with ThreadPoolExecutor(1) as pool:
            erasure = pool.submit(watched, port, user, lambda: forget_by_post(port, user))
            load(erasure.done)
        changed, seconds, failure = erasure.result()
        if failure:
            print(f"The erasure failed: {failure}", file=sys.stderr)
        until = time.perf_counter() + _SETTLING_SECONDS
        load(lambda: time.perf_counter() > until)
    yield Row("Until the user's lists changed", changed, "s")
    yield Row("Until POST /forget answered", seconds, "s")
    yield Row("Requests that were refused", sum(answer.status != 200 for answer in answers), "requests")
    yield Row("The slowest post", max(answer.seconds for answer in answers[::2]), "s")
    yield Row("The slowest list", max(answer.seconds for answer in answers[1::2]), "s")
    for when, size in (("before", sizes[0]), ("at most", max(sizes)), ("a minute later", sizes[-1])):
        yield Row(f"The server's memory, {when}", size, "GB")
