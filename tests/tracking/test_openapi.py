import json

import jsonschema

from pipeline.tracking import promotion
from pipeline.tracking.registry import Registered


def test_examples_use_known_ids_and_errors_match_their_schema(add_version, serve):
    def assert_as_described(response, status):
        assert response.status_code == status
        described = document["paths"][response.url.path][response.request.method.lower()]["responses"]
        answer = described.get(str(status)) or described[f"{status // 100}XX"]
        jsonschema.validate(response.json(), answer["content"]["application/json"]["schema"] | document)

    http, champions = serve()
    document = http.get("/openapi.json").json()
    assert_as_described(http.get("/health"), 503)
    assert_as_described(http.get("/recommend?user=7"), 503)
    assert_as_described(http.post("/recommend", json={"users": []}), 422)
    assert_as_described(http.get("/recommend?user=7", headers={"host": "shop.example"}), 403)
    assert "HTTPValidationError" not in document["components"]["schemas"]

    for kind in ("dlda", "temporalmf"):
        promotion.promote(Registered("shop", kind), str(add_version(kind).number))
    champions.refresh()
    document = http.get("/openapi.json").json()
    for path in ("recommend", "similar", "predict"):
        (example,) = document["components"]["schemas"][f"{path.capitalize()}Request"]["examples"]
        response = http.post(f"/{path}", json=example)
        assert_as_described(response, 200)
        assert {row["source"] for row in response.json()["results"]} == {"model"}

    # The page asks for no token, so behind one it shows no id.
    user = f'"{example["pairs"][0]["user"]}"'
    assert user in http.get("/openapi.json").text
    assert user not in serve("a-token")[0].get("/openapi.json").text


def test_trying_an_example_stores_nothing_and_the_described_batch_is_valid(serve):
    http, _ = serve()
    document = http.get("/openapi.json").json()
    for path in ("events", "items", "users"):
        (example,) = document["components"]["schemas"][f"{path.capitalize()}Request"]["examples"]
        assert http.post(f"/{path}", json=example).raise_for_status().json()["accepted"] == 0
        described = document["paths"][f"/{path}"]["post"]["requestBody"]["description"].split("`")[1]
        assert http.post(f"/{path}", json=json.loads(described)).raise_for_status().json()["accepted"] == 1
