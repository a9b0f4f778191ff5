"""Traffic for an experiment."""

import time
from contextlib import closing

from pipeline.config.project import read_project, resolve
from pipeline.data.events import as_events
from pipeline.data.list_ids import new_list_id
from pipeline.data.posted.store import EventStore
from pipeline.online.served import Served, ServedLists
from pipeline.steps import monitoring
from pipeline.steps.experiment_status import read_status
from pipeline.tracking import experiments


def status(name="shop"):
    return read_status(name, resolve(read_project(), {})).as_json()


def watch(name="shop"):
    """Monitor once, and return what the notifiers would get."""
    messages = []
    monitoring.watch(name, resolve(read_project(), {}), messages.append)
    return messages


def click(row, **more):
    return {key: row[key] for key in ("user", "item", "list")} | {"timestamp": time.time(), **more}


def log_traffic(champion, challenger, name="shop", **more):
    """Store a list for each user of each arm, and as many clicks on it as the arm gives for that user."""
    experiment, now, lists, events = experiments.latest(name), time.time_ns() // 1000, [], []
    for arm, clicks in (("champion", champion), ("challenger", challenger)):
        for number, count in enumerate(clicks):
            user, list_id = f"{arm}-{number}", new_list_id(now)
            lists.append(Served(list_id, user, now, "", experiment.model, "1", experiment.id, arm, ["a"]))
            row = {"user": user, "item": "a", "list": list_id}
            events += [click(row, timestamp=now + 1000 * at, **more) for at in range(count)]
    with closing(ServedLists(name)) as log, closing(EventStore(name)) as store:
        log.append(lists)
        if events:
            store.append(as_events(events, None))


RARELY, OFTEN = [1, 0, 0, 0, 0] * 60, [1, 1, 1, 0, 0] * 60
