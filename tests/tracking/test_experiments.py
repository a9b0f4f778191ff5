"""Experiments in a real server: who gets which lists, and what the status makes of them."""

from contextlib import closing

import pytest

from pipeline.config.experiment import ExperimentSettings
from pipeline.data.list_ids import new_list_id
from pipeline.data.posted.store import EventStore
from pipeline.online.served import Served, ServedLists
from pipeline.recommender.baseline import baseline_like
from pipeline.serving import units
from pipeline.serving.list_log import ListLog
from pipeline.serving.metrics import Metrics
from pipeline.steps import erasure, pruning
from pipeline.steps.experiments import start
from pipeline.tracking.promotion import promote, roll_back
from pipeline.tracking.registry import Registered
from tests.experimenting import click, status, watch
from tests.faults import damage, wait_until
from tests.posting import later_events, post
from tests.tracking.test_live_processes import server

DLDA = Registered("shop", "dlda")
USERS = [f"visitor-{number}" for number in range(200)]


@pytest.fixture(autouse=True)
def versions(add_version):
    add_version(), add_version(which=1, topics=5), promote(DLDA, "1")


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "temporec.toml"


def begin(challenger="2", **settings):
    return start(DLDA, challenger, ExperimentSettings(**{"share": 0.5} | settings))


def results(http, users, **options):
    return http.post("/recommend", json={"users": users, **options}).raise_for_status().json()["results"]


def arms(http, users=USERS):
    return {row["user"]: row.get("arm") for row in results(http, users, n=1)}


def items(rows, user):
    return [row["item"] for row in rows if row["user"] == user]


def own_items(model, user, **options):
    return model.recommend([user], **options)["item"].tolist()


def counted(lists):
    """The status, once the server has logged so many lists."""
    wait_until(lambda: sum(arm["lists"] for arm in status()["arms"].values()) >= lists, 20)
    return status()


def test_the_commands_split_users_and_count_retried_and_late_events_once(temporec, serve, small_models):
    assert (
        temporec("experiment", "status", "--json").json().items()
        >= {"verdict": "undecided", "arms": {}}.items()
    )
    http, champions = serve()
    assert "arm" not in results(http, ["anyone"])[0]
    temporec("experiment", "start", "--challenger", "2", "--share", "0.3").ok()
    assert DLDA.entry().aliases == {"champion": 1, "challenger": 2}
    champions.refresh()
    assert http.get("/health").json()["versions"] == {"dlda": 1, "dlda challenger": 2}

    users = [*small_models["dlda"][0].log.users.ids[:40], *USERS]
    rows = results(http, users)
    firsts = [row for row in rows if row["rank"] == 1]
    assert [row["user"] for row in firsts] == users
    models = dict(zip(("champion", "challenger"), small_models["dlda"], strict=True))
    assert all(items(rows, row["user"]) == own_items(models[row["arm"]], row["user"]) for row in firsts[:40])
    by_arm = {arm: [row for row in firsts if row["arm"] == arm] for arm in models}
    assert 40 < len(by_arm["challenger"]) < 105
    alone = http.get("/recommend", params={"user": by_arm["challenger"][0]["user"]}).json()
    assert (alone["version"], alone["results"][0]["arm"]) == (2, "challenger")

    late = click(by_arm["champion"][0], timestamp="2020-01-01T00:00:00Z")
    unnamed = click(by_arm["champion"][1]) | {"list": None}
    events = [click(row, event="purchase", value=2.5) for row in by_arm["challenger"][:4]]
    events += [unnamed, click(by_arm["champion"][2], event="impression")]
    post(http, events), post(http, events), post(http, [late])
    counted(len(users) + 1)
    found = temporec("experiment", "status", "--json").json()
    sizes = {arm: len(own) for arm, own in by_arm.items()}
    assert {
        arm: [own[key] for key in ("users", "lists", "clicks", "value")] for arm, own in found["arms"].items()
    } == {
        "champion": [sizes["champion"], sizes["champion"], 2, 0],
        "challenger": [sizes["challenger"], sizes["challenger"] + 1, 4, 10],
    }
    assert "Undecided. The challenger is ahead" in temporec("experiment", "status").ok().out

    assert "stopped by hand" in temporec("experiment", "stop").ok().out
    champions.refresh()
    assert DLDA.entry().aliases == {"champion": 1} and set(arms(http).values()) == {None}
    assert status()["arms"] == found["arms"] and watch() == []


def test_bad_commands_change_nothing(temporec):
    for arguments, cause in {
        ("start", "--challenger", "1"): "is the champion",
        ("start", "--challenger", "9"): "no version '9'",
        ("start", "--challenger", "2", "--share", "1"): "leaves the champion no users",
        ("start", "--challenger", "2", "--share", "nan"): "experiment.share",
        ("start", "--challenger", "2", "--model", "other"): "choose from dlda",
        ("start", "--challenger", "2", "--model", "temporalmf"): "There is no model",
        ("stop",): "No experiment",
    }.items():
        refusal = temporec("experiment", *arguments)
        assert refusal.code == 2 and cause in refusal.err, refusal.err
    assert DLDA.entry().aliases == {"champion": 1}
    begin()
    assert "Experiment 1 is running" in temporec("experiment", "start", "--challenger", "popular").err


def test_an_experiment_that_would_outlast_its_lists_is_refused(temporec, project):
    for settings, code in (("", 2), ("experiment.rollout = true", 2), ("experiment.max_days = 7", 0)):
        project.write_text(f"results.keep_days = 7\n{settings}")
        answer = temporec(
            "experiment", *(["status"] if "rollout" in settings else ["start", "--challenger", "2"])
        )
        assert answer.code == code and ("at least experiment.max_days" in answer.err) == bool(code)


def test_users_keep_their_arms_across_workers_and_kill_9(serve, tmp_path):
    begin()
    with server(tmp_path) as (process, http):
        before = arms(http)
        post(http, [click(row) for row in results(http, USERS[:30], n=1)])
        counts = counted(230)["arms"]
        process.kill()
    assert status()["arms"] == counts and sum(arm["clicks"] for arm in counts.values()) == 30
    assert arms(serve()[0]) == arms(serve()[0]) == before


def test_logging_in_changes_no_arm_and_counts_one_user(serve):
    experiment = begin()
    http, _ = serve()
    visitors, regulars = USERS[:30], [f"regular-{number}" for number in range(30)]
    before = arms(http, visitors + regulars)
    members = {f"member-{visitor}": visitor for visitor in visitors}
    assert any(experiment.includes(member) != experiment.includes(members[member]) for member in members)
    logins = [{"user": member, "anonymous": visitor} for member, visitor in members.items()]
    logins += [{"user": regular, "anonymous": f"phone-of-{regular}"} for regular in regulars]
    http.post("/users", json={"users": logins}).raise_for_status()
    expected = {login["user"]: before[members.get(login["user"], login["user"])] for login in logins}
    expected |= {login["anonymous"]: expected[login["user"]] for login in logins}
    assert arms(http, list(expected)) == expected
    assert sum(arm["users"] for arm in counted(180)["arms"].values()) == 60
    other, champions = serve()
    champions.feed.poll()
    assert arms(other, list(expected)) == expected


def test_a_list_that_another_worker_logs_after_a_login_still_decides_the_members_arm(serve):
    experiment = begin()
    http, _ = serve()
    member = next(user for user in USERS if experiment.includes(user))
    anonymous = next(user for user in USERS if not experiment.includes(user))
    http.post("/users", json={"users": [{"user": member, "anonymous": anonymous}]}).raise_for_status()
    assert arms(http, [member]) == {member: "champion"}
    time, about = experiment.started + 1, ("", "dlda", "2", experiment.id, "challenger", ["a"])
    with closing(ServedLists("shop")) as log:
        log.append([Served(new_list_id(time), member, time, *about)])
    assert arms(http, [member]) == {member: "challenger"}


def test_what_a_worker_keeps_of_a_members_arm_is_forgotten_with_them(serve, monkeypatch):
    monkeypatch.setattr(units, "UNSETTLED", 0)
    http, champions = serve()
    http.post("/users", json={"users": [{"user": "member", "anonymous": "phone"}]}).raise_for_status()
    lists = ListLog("shop", 1, Metrics(champions))
    kept = units.Units(champions.feed, lists)
    with closing(lists.store):
        assert kept.of("member") == "phone" and "member" in str(list(kept._answers.values()))
    erasure.forget(["member"], "shop", yes=True)
    champions.feed.visitors.follow()
    assert not kept._answers


def test_the_challenger_follows_events_stock_rules_and_erasure_and_is_not_pruned(
    serve, small_models, add_version, project
):
    experiment, log = begin(), small_models["dlda"][1].log
    http, champions = serve()
    user, gone = [user for user in log.users.ids if experiment.includes(user)][:2]
    post(http, [event | {"user": user} for event in later_events(log, count=20)])
    model = DLDA.load(DLDA.find("2")).model
    with closing(EventStore("shop")) as store:
        model.update(next(store.pages()).log)
    first, second, *rest = own_items(model, user)
    assert items(results(http, [user]), user) == [first, second, *rest]

    http.post("/items", json={"items": [{"item": first, "available": False}]}).raise_for_status()
    project.write_text(f'rules.deny = ["{second}"]')
    champions.follow_shop()
    assert not {first, second} & set(items(results(http, [user]), user))

    assert results(http, [gone])[0]["source"] == "model"
    assert not erasure.forget([gone], "shop", yes=True).failed
    champions.drop_forgotten()
    assert results(http, [gone])[0].items() >= {"source": "fallback", "arm": "challenger"}.items()
    assert gone not in DLDA.load(DLDA.find("2")).model.log.users.ids

    add_version(), add_version()
    assert [removal.what for removal in pruning.removals("shop", 1)] == ["shop-dlda version 3"]


def test_a_promotion_and_a_rollback_keep_the_arms_and_start_the_verdict_again(serve, add_version):
    begin()
    http, champions = serve()
    before = arms(http)
    assert counted(200)["comparison"]["users"] == 200
    for lists, change in (
        (210, lambda: promote(DLDA, str(add_version().number))),
        (220, lambda: roll_back(DLDA)),
    ):
        change(), champions.refresh()
        assert arms(http, USERS[:10]).items() <= before.items()
        found = counted(lists)
        assert found["running"] and found["comparison"]["users"] == 10
        assert sum(arm["users"] for arm in found["arms"].values()) == 200

    promote(DLDA, "2"), champions.refresh()
    assert set(arms(http).values()) == {None} and DLDA.entry().aliases == {"champion": 2}
    roll_back(DLDA)
    assert status()["reason"] == "the challenger was made champion"


def test_a_challenger_that_fails_to_load_costs_no_list_and_is_stopped(serve, temporec):
    begin()
    damage(DLDA.find("2"))
    http, champions = serve()
    assert set(arms(http).values()) == {None}
    health = http.get("/health").json()
    assert health["status"] == "degraded" and "cannot be loaded" in health["problems"]["dlda challenger"]
    (message,) = watch()
    assert "has ended, because the challenger cannot be loaded" in message
    champions.refresh()
    assert http.get("/health").json()["status"] == "ok"
    assert "cannot be loaded" in temporec("experiment", "start", "--challenger", "2").err


def test_a_challenger_that_fails_at_requests_costs_no_list_and_puts_the_split_off(serve):
    begin()
    http, champions = serve()
    champions.challengers["dlda"].packaged.model.ranker = None
    assert list(arms(http).values()) == ["champion"] * len(USERS)
    assert counted(1)["comparison"]["is_split_off"]
    assert http.post("/recommend", json={"users": USERS, "where": "nothing = 1"}).status_code == 422


def test_interleaving_credits_the_ranker_whose_item_was_clicked(serve, small_models):
    experiment = begin(interleave=True, share=0.7)
    http, _ = serve()
    users = small_models["dlda"][0].log.users.ids.tolist()
    rows, mixed = results(http, users), [user for user in users if experiment.includes(user)]
    models = dict(zip(("champion", "challenger"), small_models["dlda"], strict=True))
    for user in users:
        own = [row for row in rows if row["user"] == user]
        assert [row["rank"] for row in own] == list(range(1, 11)) and len(set(items(own, user))) == 10
        assert {row["arm"] for row in own} == ({*models} if user in mixed else {"champion"})
        for arm, model in models.items():
            drafted = [row["item"] for row in own if row["arm"] == arm]
            assert drafted == [item for item in own_items(model, user) if item in drafted]
    chosen = {row["user"]: row for row in rows if row["arm"] == "challenger" or row["user"] not in mixed}
    post(http, [click(row) for row in chosen.values()])
    found = counted(2 * len(mixed))
    assert found["verdict"] == "challenger"
    assert [(arm["users"], arm["clicks"]) for arm in found["arms"].values()] == [
        (len(mixed), 0),
        (len(mixed),) * 2,
    ]


def test_interleaving_keeps_given_items_and_a_limit_per_group(serve, small_models):
    begin(interleave=True, share=1)
    http, _ = serve()
    known = {item for model in small_models["dlda"] for item in model.log.items.ids}
    given = [*sorted(known)[:14], "unknown"]
    assert sorted(items(results(http, USERS[:2], items=given), USERS[1])) == sorted(given)
    assert results(http, USERS[:2], allow=[]) == []
    groups = {item: f"group-{number % 12}" for number, item in enumerate(sorted(known))}
    http.post("/items", json={"items": [{"item": item, "category": groups[item]} for item in known]})
    rows = results(http, USERS[:40], max_per={"category": 1})
    assert len({(row["user"], groups[row["item"]]) for row in rows}) == len(rows) == 400
    assert {row["arm"] for row in rows} == {"champion", "challenger"}


def test_a_page_is_from_its_users_arm(serve, project):
    project.write_text("scenarios.home.n = 3\nscenarios.more.n = 2")
    begin()
    http, _ = serve()
    for user, arm in arms(http, USERS[:12]).items():
        page = http.post("/page", json={"user": user, "scenarios": ["home", "more"]}).json()
        assert [row["arm"] for rows in page["lists"].values() for row in rows] == [arm] * 5
        assert page["version"] == {"champion": 1, "challenger": 2}[arm]
    guest = http.post("/recommend", json={"basket": [page["lists"]["home"][0]["item"]]}).json()
    assert {row["arm"] for row in guest["results"]} == {"champion"}
    assert sum(arm["users"] for arm in counted(36)["arms"].values()) == 12


def test_the_baseline_as_challenger_is_under_the_alias_and_never_the_latest_version(serve, small_models):
    experiment = begin("popular")
    assert DLDA.find(str(DLDA.entry().aliases["challenger"])).baseline == "recent_popularity"
    assert DLDA.find("latest").number == 2
    champion = small_models["dlda"][0]
    user = next(user for user in champion.log.users.ids if experiment.includes(user))
    listed = items(results(serve()[0], [user]), user)
    assert listed == own_items(baseline_like(champion), user) != own_items(champion, user)


def test_a_request_at_which_the_baseline_fails_does_not_restart_what_lists_earn(serve, project):
    project.write_text("experiment.baseline_share = 0.3")
    http, champions = serve()
    user = next(user for user, arm in arms(http).items() if arm == "baseline")
    champions.baselines["dlda"].packaged.model.ranker = None
    answer = http.post("/recommend", json={"users": [user]}).json()
    assert len(answer["results"]) == 10
    with closing(ServedLists("shop")) as log:
        wait_until(lambda: len(log.read()) == len(USERS) + 1, 20)
        assert log.read()["version"].iloc[-1] == "1"
    assert status()["baseline"]["comparison"]["users"] == len(USERS)


def test_a_lasting_share_on_the_baseline_stays_out_of_experiments_and_says_what_lists_earn(
    serve, small_models, project, temporec
):
    project.write_text("experiment.baseline_share = 0.1")
    http, champions = serve()
    small = {user for user, arm in arms(http).items() if arm == "baseline"}
    project.write_text("experiment.baseline_share = 0.3")
    begin(), champions.refresh()
    arms(http, [user for user in USERS if user not in small])
    rows = results(http, USERS, n=1)
    held = {row["user"] for row in rows if row["arm"] == "baseline"}
    assert small < held and {row["arm"] for row in rows} == {"baseline", "champion", "challenger"}
    post(http, [click(row) for at, row in enumerate(rows) if row["arm"] != "baseline" or at % 5 == 0])

    found = counted(2 * (200 - len(held)))
    assert sum(arm["users"] for arm in found["arms"].values()) == 200 - len(held)
    earnings = found["baseline"]
    assert [arm["users"] for arm in earnings["arms"].values()] == [len(held), 200 - len(held)]
    assert (
        earnings["arms"]["champion"]["lists"] == 2 * (200 - len(held)) and earnings["comparison"]["low"] > 0
    )
    assert "more clicks per user than the baseline's" in temporec("experiment", "status").ok().out
    with closing(ServedLists("shop")) as log:
        assert set(log.read().query("arm == 'baseline'")["version"]) == {"popular"}

    champion = small_models["dlda"][0]
    user = next(
        user for user, arm in arms(http, champion.log.users.ids.tolist()).items() if arm == "baseline"
    )
    assert "popular" in results(http, [user], explain=True)[0]["explanation"]
    project.write_text("")
    champions.refresh()
    assert "baseline" not in arms(http).values()
