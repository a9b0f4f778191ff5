"""Posted changes to the catalogue, and rules over HTTP."""

import pytest

from pipeline.tracking.promotion import promote
from pipeline.tracking.registry import Registered
from tests.posting import results

DLDA = Registered("shop", "dlda")


def listed(http, **options):
    return [row["item"] for row in results(http, ["nobody"], **options)]


def post(http, *items):
    return http.post("/items", json={"items": items})


def test_a_post_reaches_other_servers_restarts_and_new_champions(add_version, serve):
    add_version(), promote(DLDA, "1")
    (http, _), (other, others) = serve(), serve()
    first, second, *rest = listed(http)
    changes = {"item": first, "available": False}, {"item": second, "title": "Mug", "stock": 3}
    assert post(http, *changes).json() == {"accepted": 2}
    assert listed(http)[:-1] == [second, *rest] and results(http, ["nobody"])[0]["title"] == "Mug"
    others.feed.poll()
    assert listed(other) == listed(serve()[0]) == listed(http)
    add_version(which=1), promote(DLDA, "2"), others.refresh()
    assert first not in listed(other, n=100) and listed(other, where="stock > 0") == [second]
    post(other, {"item": first, "available": True}, {"item": second, "stock": None})
    assert first in listed(other, n=100) and listed(other, where="stock > 0") == []


def test_a_request_has_its_own_rules_beside_the_projects(
    add_version, serve, small_models, tmp_path, monkeypatch
):
    log = small_models["dlda"][0].log
    (tmp_path / "temporec.toml").write_text('[rules]\nwhere = "size < 3"')
    monkeypatch.chdir(tmp_path)
    http, champions = serve()
    sizes = {item: at % 4 for at, item in enumerate(log.items.ids)}
    post(http, *({"item": item, "size": size} for item, size in sizes.items()))  # There is no champion yet.
    add_version(), promote(DLDA, "1"), champions.refresh()
    assert sorted(map(sizes.get, listed(http, max_per={"size": 1}))) == [0, 1, 2]
    similar = http.post("/similar", json={"items": [log.items.ids[0]], "where": "size > 1"}).json()
    assert {sizes[row["similar"]] for row in similar["results"]} == {2}
    again = http.get("/recommend", params={"user": log.users.ids[0], "repeats": "only"}).json()["results"]
    assert set() < {row["item"] for row in again} <= set(log.items.ids[log.item[log.user == 0]])


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"title": "Mug"}, "items.1.item"),
        ({"item": " "}, "items.1.item"),
        ({"item": "b", "available": "soon"}, "items.1.available"),
        ({"item": "b", "price": "cheap"}, "items.1.price"),
        ({"item": "b", "tags": {"name": "a"}}, "items.1.tags"),
        ({"item": "b", "title": "a\0"}, "items.1.title"),
        ({"item": "b", **dict.fromkeys(map(str, range(200)))}, "no new columns"),
    ],
)
def test_a_bad_item_refuses_its_batch(serve, bad, cause):
    http, champions = serve()
    answer = post(http, {"item": "a", "available": False}, bad)
    assert answer.status_code == 422 and cause in answer.json()["detail"]
    assert champions.feed.items.read().changes == []
