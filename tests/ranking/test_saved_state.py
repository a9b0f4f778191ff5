"""A model that goes on from the arrays of another answers as that one does."""

import numpy as np
import pytest

from pipeline.data.array_file import Growing, map_arrays, write_arrays
from pipeline.data.events import as_events
from pipeline.ranking import live
from tests.ranking.test_given_lists import ITEMS, START, fresh, site

USERS = ["u1", "u2", "v1", "v2", "nobody"]


def traffic(lists=400):
    """Lists that were shown to known and new users, some of them late, with clicks, views and refunds."""
    rng, events = np.random.default_rng(0), []
    for number in range(lists):
        user, time = f"{rng.choice(['u', 'v'])}{rng.integers(30)}", START + 600 * 3000 + 900 * number
        time -= int(rng.choice([0, 0, 0, 50_000]))
        items = rng.choice([*ITEMS, *(f"new{at}" for at in range(9))], 4, replace=False)
        kinds = ["impression"] * 4 + ["click", rng.choice(["click", "view", "refund"])]
        events += [
            {"user": user, "item": str(items[at % 4]), "timestamp": time + at // 4, "event": str(kind)}
            for at, kind in enumerate(kinds)
        ]
    return [as_events(events[at : at + 150], site()) for at in range(0, len(events), 150)]


def answers(model):
    lists = [model.recommend(USERS, **options) for options in ({}, {"items": ITEMS}, {"repeats": "only"})]
    return [each.to_dict("list") for each in lists], model.inspector().figures(ITEMS[1])


def taking(model, pages):
    for page in pages:
        model.live.add(page, are_stored=True)
    return model


def through_a_file(model, path):
    write_arrays(path, model.live.saved(), None)
    return map_arrays(path)[0]


@pytest.mark.parametrize("most", [live.MOST_EVENTS, 1000])
def test_restored_adopted_and_caught_up_models_answer_as_an_unbroken_one(most, tmp_path, monkeypatch):
    monkeypatch.setattr(live, "MOST_EVENTS", most)
    pages, unbroken, restarted, sharing, adoptions = traffic(), fresh(), fresh(), fresh(), 0
    for page in pages:
        arrays, before = through_a_file(restarted, tmp_path / "file"), sharing.live.context
        restarted = fresh()
        restarted.live.restore(arrays)
        for model in (unbroken, restarted, sharing):
            taking(model, [page])
        if sharing.live.adopt(map_arrays(tmp_path / "file")[0]):
            adoptions += sharing.live.context is not before
        assert answers(restarted) == answers(sharing) == answers(unbroken)
    late = fresh()
    with late.live.catching_up():
        taking(late, pages)
    assert answers(late) == answers(unbroken) != answers(fresh()) and adoptions >= 4


def test_a_checkpoint_with_other_events_is_not_adopted(tmp_path):
    first, second = traffic(50)
    model = taking(fresh(), [first, second])
    assert not model.live.adopt(through_a_file(taking(fresh(), [second]), tmp_path / "file"))
    assert not fresh().live.adopt(through_a_file(model, tmp_path / "file"))


def test_events_leave_the_arrays_in_the_file_and_items_keep_only_their_last_impressions(tmp_path):
    first, second = traffic(30)
    model = fresh()
    model.live.restore(arrays := through_a_file(taking(fresh(), [first]), tmp_path / "file"))
    state = taking(model, [second]).live.context.state
    assert state.store.arrays.serial is arrays["store.arrays.serial"]
    assert state.impressions.store.arrays.serial is arrays["impressions.store.arrays.serial"]
    assert state.counts.clock is arrays["counts.clock"] and state.interactions.time is arrays["log.time"]
    assert state.impressions.by_item.arrays.length.sum() < state.impressions.size / 4


def test_any_damage_to_a_file_is_noticed_or_harmless(tmp_path):
    path = tmp_path / "file"
    write_arrays(path, {"ids": np.array(["a", "é"], object), "codes": Growing(np.arange(20))}, [7])
    whole, refused = path.read_bytes(), 0
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for content in [whole, *flipped, *(whole[:at] for at in range(0, len(whole), 7))]:
        path.unlink()
        path.write_bytes(content)
        try:
            arrays, about = map_arrays(path)
        except ValueError:
            refused += 1
            assert content != whole
        else:
            assert (about, arrays["ids"].tolist(), len(arrays["codes"])) == ([7], ["a", "é"], 30)
            assert arrays["codes"][:20].tolist() == list(range(20))
    assert refused > 300
