"""What a release with three more event fields does. It runs in a process of its own: STEP NAME FOLDER."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Barrier

from pipeline.config.event_fields import OPTIONAL_FIELDS, EventField

# This is all that the release changes. The store has columns of its own named `received` and `key`.
ADDED = (
    EventField("key", "id", "coupons", ("coupon(code)?",)),
    EventField("received", "number", "amounts paid", ("paid",)),
    EventField("group", "label", "groups of devices"),
)
NOON = 1_700_000_000
EARLIER = [
    {"user": "old", "item": f"i{n}", "timestamp": NOON + n, "basket": "b", "quantity": 2} for n in range(4)
]
SALE = {"user": "new", "item": "i0", "timestamp": NOON + 500, "key": "Spring", "received": 0, "group": "TV"}


def upgrade(name, folder):
    from pipeline.data.events import as_events
    from pipeline.data.posted.store import EventStore

    together = Barrier(4)

    def serve(_):
        with closing(EventStore(name)) as store:
            together.wait()
            return store.append(as_events([*EARLIER[2:], SALE, SALE | {"received": 9.5}]))

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(serve, range(4))) == [0, 0, 0, 2]
    assert as_events(EARLIER).digest() == (folder / "digest").read_text()
    with closing(EventStore(name)) as store:
        store.prune(next(store.pages()), [2])
        table = store.everything().sort_by([("timestamp", "ascending"), ("received", "ascending")])
    assert table["key"].to_pylist() == [""] * 4 + ["Spring"] * 2
    assert table["received"].to_pylist() == [None] * 4 + [0, 9.5]


def forget(name, folder):
    from pipeline.data.posted.store import EventStore

    with closing(EventStore(name)) as store:
        store.forget(store.forgotten().adding(["new"]))
        assert set(store.everything()["key"].to_pylist()) == {""}


def carry(name, folder):
    from fastapi.testclient import TestClient

    from pipeline import load_model, model_class, read_log
    from pipeline.config.settings import Settings
    from pipeline.data.posted.source import read_data
    from pipeline.data.snapshot import load_snapshot, save_snapshot
    from pipeline.serving.app import create_app
    from pipeline.serving.champions import Champions

    file = folder / "log.csv"
    rows = [f"u{n % 5},i{n % 7},{NOON + n},C{n},{n}.5,Phone" for n in range(40)]
    file.write_text("\n".join(["user,item,timestamp,Coupon Code,paid,device", *rows]))
    assert read_log(file).optional_columns == ["key", "received"]
    assert read_log(file, columns={"key": "none"}).optional_columns == ["received"]

    champions = Champions(name, 1)
    http = TestClient(create_app(champions), base_url="http://localhost")
    copy = {"user": "u0", "item": "i0", "timestamp": NOON, "key": "C0"}  # The file has it too.
    assert http.post("/events", json={"events": [SALE, SALE, copy]}).json() == {"accepted": 3, "new": 2}
    refusal = http.post("/events", json={"events": [SALE | {"received": "a lot"}]})
    assert refusal.status_code == 422 and "events.0.received" in refusal.text
    champions.stop()

    settings = {"name": name, "data": "events:posted", "history": str(file), "columns.group": "device"}
    save_snapshot(read_data(Settings.parse(settings)).log, folder / "snapshot.parquet")
    model_class("popularity")().fit(load_snapshot(folder / "snapshot.parquet")).save(folder / "model")
    model = load_model(folder / "model")
    carried = model.log.to_frame()[["key", "received", "group"]].to_numpy().tolist()
    assert carried == [*([f"C{n}", n + 0.5, "phone"] for n in range(40)), ["Spring", 0, "tv"]]
    assert [model.update([SALE | change]) for change in ({}, {"key": "Autumn"})] == [0, 1]


if __name__ == "__main__":
    OPTIONAL_FIELDS.update({field.name: field for field in ADDED})
    step, name, folder = sys.argv[1:]
    {"upgrade": upgrade, "forget": forget, "carry": carry}[step](name, Path(folder))
