"""The notebook, the command line, GET, POST and MLflow take the same request, and give the same lists."""

import json
import subprocess
import sys

import mlflow
import pandas as pd
import pytest
from mlflow.models import Model
from mlflow.types import ParamSchema, ParamSpec

from pipeline.data.generator import generate
from pipeline.data.reading import read_log
from pipeline.recommender.classes import model_class
from pipeline.recommender.requests import AudienceRequest, ListRequest, SimilarRequest
from pipeline.tracking import location
from pipeline.tracking.promotion import promote
from pipeline.tracking.registry import Registered
from tests.posting import without_ids

EVENTS = generate(120, 80, 2000, seed=0).log
USERS, ITEMS = EVENTS.users.ids[:2].tolist(), EVENTS.items.ids.tolist()
END = EVENTS.to_frame()["timestamp"].max()
# For each option, a value that changes the lists.
EXAMPLES = {
    "n": 3,
    "scenario": "next_to",
    "allow": ITEMS[:30],
    "deny": ITEMS[:40],
    "where": "price < 5",
    "max_per": {"category": 1},
    "context": {"budget": 7},
    "basket": ITEMS[:2],
    "items": [*ITEMS[30:0:-1], "unknown"],
    "events": [{"user": USERS[0], "item": ITEMS[3], "rating": 5, "timestamp": END.isoformat()}],
    "at": (END - pd.Timedelta(days=30)).isoformat(),
    "horizon": "next",
    "repeats": "only",
    "variety": 0.9,
    "explain": True,
    "reasons": True,
    "kind": "together",
}


@pytest.fixture(scope="module")
def small_models():
    catalogue = pd.DataFrame({"item": [*ITEMS, "1,2"]})
    catalogue = catalogue.assign(price=catalogue.index % 10, category=catalogue.index % 4)
    model = model_class("dlda")(sweeps=10, topics=4, chains=1, ranker={"windows": 1})
    model.rules = {"where": "price <= coalesce(context.budget, price)"}
    model.scenarios = {"next_to": {"kind": "related", "n": 12, "boost": "1 + price"}}
    return {"dlda": [model.fit(read_log(EVENTS, items=catalogue))]}


@pytest.fixture
def model(add_version, small_models, monkeypatch):
    promote(Registered("shop", "dlda"), str(add_version().number))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", location.home_uri())
    return small_models["dlda"][0]


def as_text(value):
    return ",".join(f"{key}={most}" for key, most in value.items()) if isinstance(value, dict) else value


def flags(options, folder):
    for name, value in options.items():
        flag = "-n" if name == "n" else f"--{name.replace('_', '-')}"
        if name in ("allow", "deny", "items", "events"):
            path = folder / f"{name}.csv"
            pd.DataFrame(value if name == "events" else {"item": value}).to_csv(path, index=False)
            yield f"{flag}={path}"
        elif isinstance(value, list):
            yield from (f"{flag}={each}" for each in value)
        else:
            yield flag if value is True else f"{flag}={as_text(value)}"


def results(response):
    assert response.status_code == 200, response.text
    return pd.DataFrame(without_ids(response.json()["results"]))


def assert_same(found, expected, what):
    rows = [pytest.approx(row, abs=1e-4) for row in expected.to_dict("records")]
    assert found.astype(object).fillna("").to_dict("records") == rows, (
        what
    )  # A CSV file gives NaN for a blank.


def test_five_interfaces_take_every_option_and_agree(model, serve, temporec, tmp_path):
    (http, _), stored = serve(), mlflow.pyfunc.load_model("models:/shop-dlda@champion")
    examples = EXAMPLES | {"item": model.recommend(USERS)["item"][0]}
    each = [{option.name: examples[option.name]} for option in ListRequest.options()]
    together = {name: value for options in each for name, value in options.items()} | {"repeats": "mixed"}
    del together["deny"], together["events"], together["scenario"], together["items"]
    each.append({"scenario": "next_to", "n": 10})  # which is the default too
    for options in [{}, *each, together, {"allow": []}, {"at": EXAMPLES["at"], "horizon": "later"}]:
        expected = model.recommend(USERS, **options)
        assert expected.equals(model.recommend(USERS)) == (not options)
        assert expected.empty == (options == {"allow": []})
        texts = {name: json.dumps(v) if name == "events" else as_text(v) for name, v in options.items()}
        found = {
            "POST": results(http.post("/recommend", json={"users": USERS, **options})),
            "MLflow": stored.predict(pd.DataFrame({"user": USERS}), texts),
            "command": temporec("recommend", *flags({"user": USERS} | options, tmp_path)).table(),
        }
        if "events" not in options:
            query = {"user": USERS} | {name: text or "" for name, text in texts.items()}
            found["GET"] = results(http.get("/recommend", params=query))
        for interface, lists in found.items():
            assert_same(lists, expected, (interface, options))


@pytest.mark.parametrize(
    ("name", "request_type", "method"),
    [("similar", SimilarRequest, "similar_items"), ("audience", AudienceRequest, "audience")],
)
def test_similar_items_and_audiences_agree_too(model, serve, temporec, tmp_path, name, request_type, method):
    (http, _), ask = serve(), getattr(model, method)
    for option in request_type.options():
        options, items = {option.name: EXAMPLES[option.name]}, [] if option.name == "basket" else ITEMS[:2]
        expected = ask(items, **options)
        assert not expected.equals(ask(items))
        assert_same(results(http.post(f"/{name}", json={"items": items, **options})), expected, options)
        assert_same(temporec(name, *flags({"item": items} | options, tmp_path)).table(), expected, options)


def test_a_query_string_is_used_whole_or_refused(model, serve):
    http, _ = serve()
    for query, cause in {
        "user=a&dney=1": "no parameter 'dney'",
        "user=a&where=price<5&where=price>1": "given 2 times",
        "user=a&events=[]": "Use POST",
        "user=a&horizon=soon": "query.horizon",
        "user=a&max_per=category": "NAME=2",
        "user=a&max_per=category=0": "query.max_per.category",
        "user=a&where=colour=1": "no such column",
        "user=a&n=101": "query.n",
        "user=": "query.users",
        "n=3": "users: Field required",
    }.items():
        response = http.get(f"/recommend?{query}")
        assert response.status_code == 422 and cause in response.json()["detail"], (query, response.text)

    def allowed(text):
        return set(results(http.get("/recommend", params={"user": USERS[0], "allow": text}))["item"])

    first, second = model.recommend(USERS[:1], 2)["item"]
    assert allowed(f"{first},{second}") == {first, second}
    assert allowed("1,2") == {"1,2"}
    assert_same(results(http.get(f"/recommend?basket={first}")), model.recommend(basket=[first]), "guest")
    described = http.get("/openapi.json").json()["paths"]["/recommend"]["get"]["parameters"]
    names = {option.name for option in ListRequest.options()} - {"events"} | {"user", "model"}
    assert {parameter["name"] for parameter in described} == names


def test_a_version_whose_signature_has_an_empty_allow_still_lists_everything(model, tmp_path):
    folder = mlflow.artifacts.download_artifacts("models:/shop-dlda@champion", dst_path=tmp_path / "old")
    stored = Model.load(folder)
    parameters = [
        ParamSpec("n", "long", 10),
        ParamSpec("explain", "boolean", False),
        ParamSpec("variety", "double", -1.0),
        *(ParamSpec(name, "string", "") for name in ("events", "where", "max_per", "repeats")),
        *(ParamSpec(name, "string", [], shape=(-1,)) for name in ("allow", "deny", "basket")),
    ]
    stored.signature.params = ParamSchema(parameters)
    stored.save(f"{folder}/MLmodel")
    old, users = mlflow.pyfunc.load_model(folder), pd.DataFrame({"user": USERS})
    for options in ({}, {"allow": ITEMS[:30], "variety": 0.5}):
        assert_same(old.predict(users, options), model.recommend(USERS, **options), options)


def test_the_command_line_builds_its_flags_without_the_numeric_libraries():
    script = "import sys, pipeline.cli.parser as p; p.build_parser(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "pipeline.recommender.requests" in modules
    assert not {"numpy", "pandas", "fastapi"} & set(modules)
