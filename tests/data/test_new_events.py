"""The events since the last accepted snapshot are judged on their own."""

import json

import numpy as np
import pandas as pd
import pytest

from pipeline.config.reading import DataSettings
from pipeline.data.generator import generate
from pipeline.data.reading import read_log, read_source
from pipeline.data.validation import validate
from pipeline.shipped import shipped

PLANTED = generate(users=1500, items=400, events=30_000, seed=4).log.to_frame().drop(columns="rating")
SCHEMES = {
    "named": PLANTED,
    # Ids that look alike, but never meet.
    "ranges": PLANTED.assign(
        user=(pd.factorize(PLANTED["user"])[0] + 12_000).astype(str),
        item=(pd.factorize(PLANTED["item"])[0] + 20_000).astype(str),
    ),
    "both from 1": PLANTED.assign(
        user=(pd.factorize(PLANTED["user"])[0] + 1).astype(str),
        item=(pd.factorize(PLANTED["item"])[0] + 1).astype(str),
    ),
}
OLD = 28_800
COLUMNS, USERS, ITEMS = (
    f"new events keep {what}" for what in ("their columns", "the form of user ids", "the form of item ids")
)
KNOWN, CHAMPION = "new events name known items", "the champion foresees new events"


def swapped(night):
    return night.assign(user=night["item"], item=night["user"])


def numbers(night, distinct, prefix="", first=0):
    return [
        f"{prefix}{first + number}" for number in np.random.default_rng(0).integers(distinct, size=len(night))
    ]


def renumbered(night):
    return night.assign(item=(night["item"].astype(int) + 50_000).astype(str))


def beside(night, **columns):
    """The usual night, and five times as many events with these columns replaced."""
    more = pd.concat([night] * 5)
    return pd.concat([night, more.assign(**{name: make(more) for name, make in columns.items()})])


FAULTS = {
    "all swapped": (COLUMNS, swapped),
    "a few swapped": (COLUMNS, lambda night: pd.concat([night, swapped(night[::25])])),
    "a swapped backfill": (
        COLUMNS,
        lambda night: pd.concat([night, swapped(night).assign(timestamp=PLANTED["timestamp"][:1200].array)]),
    ),
    "some shifted": (
        COLUMNS,
        lambda night: pd.concat([night, night[::5].assign(user=night["item"], item="2.5")]),
    ),
    "users of another scheme": (USERS, lambda night: night.assign(user="crm-" + night["user"])),
    "items of another scheme": (ITEMS, lambda night: night.assign(item="sku-" + night["item"])),
    "quantities as items": (ITEMS, lambda night: night.assign(item=numbers(night, 9))),
    "items renumbered": (KNOWN, renumbered),
    "items renumbered late": (KNOWN, lambda night: pd.concat([night[:800], renumbered(night[800:])])),
}
SOUND = {
    "a usual night": lambda night: night,
    "a sale": lambda night: beside(
        night, item=lambda more: np.resize(night["item"].unique()[-5:], len(more))
    ),
    "a launch": lambda night: beside(night, item=lambda more: numbers(more, 40, "XMAS-")),
    "a wave": lambda night: beside(night, user=lambda more: numbers(more, 2000, "app:")),
    "a wave at a launch": lambda night: beside(
        night, user=lambda more: numbers(more, 900, "app:"), item=lambda more: numbers(more, 300, first=401)
    ),
    "one large order of new items": lambda night: night.assign(
        user=night["user"].iloc[0], item=numbers(night, 900, "XMAS-")
    ),
}


def failures(scheme, change, champion=None, **settings):
    old, night = SCHEMES[scheme][:OLD], SCHEMES[scheme][OLD:]
    parsed = DataSettings.parse(settings)
    reading = read_source(pd.concat([old, change(night)]), parsed)
    validation = validate(
        reading.facts, reading.log, parsed, read_log(old), champion=lambda *_: champion or {}
    )
    assert "{" not in validation.message
    return {check.name for check in validation.checks if not check.passed}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_night_is_stopped(fault):
    check, change = FAULTS[fault]
    assert check in failures("ranges", change)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("night", SOUND)
def test_an_unusual_but_sound_night_passes(scheme, night):
    assert not failures(scheme, SOUND[night])


def test_an_intended_change_can_be_accepted():
    collapse = {"champion_lead_kept": 0.01, "champion_recall": 0.003, "backtest_recall": 0.27}
    assert failures("named", swapped, collapse) >= {COLUMNS, CHAMPION}
    assert not failures("named", swapped, collapse, accept_data_change=True)


def test_every_check_of_the_suite_has_a_fault_above():
    suite = json.loads((shipped("expectations") / "new_events.json").read_text())
    assert {one["meta"]["name"] for one in suite["expectations"]} == {CHAMPION} | {
        check for check, _ in FAULTS.values()
    }
