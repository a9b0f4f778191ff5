"""A client's side of the HTTP service."""

import re

import numpy as np

from pipeline.data.log import SECOND


def later_events(*logs, count=1500):
    """Rated events a second apart, after the logs, by known and new users on known and new items."""
    rng, start = np.random.default_rng(0), max(int(log.time[-1]) // SECOND for log in logs) + 1
    users, items = ([*ids[:20], "new-0", "new-1"] for ids in (logs[0].users.ids, logs[0].items.ids))
    items += [f"new-{number}" for number in range(2, 200)]
    return [
        {"user": users[-n % len(users)], "item": str(rng.choice(items)), "rating": 4, "timestamp": start + n}
        for n in range(count)
    ]


def post(http, events):
    response = http.post("/events", json={"events": events})
    assert response.status_code == 200, response.text
    return response.json()


def results(http, users, **options):
    answer = http.post("/recommend", json={"users": users, **options}).raise_for_status().json()
    return without_ids(answer["results"])


def without_ids(rows):
    """The rows without the ids of their lists, which differ in every answer."""
    return [{name: value for name, value in row.items() if name != "list"} for row in rows]


def metric(http, name):
    return float(re.search(rf"^temporec_{re.escape(name)} (.*)", http.get("/metrics").text, re.MULTILINE)[1])
