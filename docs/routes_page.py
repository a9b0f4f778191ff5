"""Writes docs/routes.md from the server's OpenAPI document: make docs"""

from itertools import groupby
from pathlib import Path

from pipeline.serving.app import create_app
from pipeline.serving.champions import Champions

INTRODUCTION = """# Routes

<!-- Made from the server's OpenAPI document by `make docs`. -->

These are the routes of `temporec serve`. [Getting answers](serving.md#over-http) has examples and
limits, and [Keys](browser.md#keys) says who may call which route. The server also has
[the console](console.md) at `/console`. At `/docs` it has an OpenAPI page, which gives every field's
type and lets you try requests.

The last column names the fields of the JSON body, or for `GET` the parameters of the query string.
[A request's options](serving.md#a-requests-options) explains those that shape a list. The fields in
bold are always required. `/recommend` also needs one of `users`, `basket`, `items` and `item`, and
`/similar` needs `items` or `basket`. The routes under `/v1/` take [Segment's messages](segment.md).

| Route | What it does | Fields |
|---|---|---|"""


def fields(operation, schemas):
    """Return the names of a route's query parameters or of its body's fields, the required ones first."""
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
    schema = schemas[body["$ref"].rpartition("/")[2]] if "$ref" in body else {}
    names = {*schema.get("properties", {}), *(each["name"] for each in operation.get("parameters", []))}
    required = schema.get("required", [])
    optional = sorted(names.difference(required))
    return ", ".join([*(f"**`{name}`**" for name in required), *(f"`{name}`" for name in optional)])


def page():
    document = create_app(Champions("default")).openapi()
    schemas, lines = document["components"]["schemas"], [INTRODUCTION]
    routes = [
        (f"`{method.upper()} {path}`", " ".join(operation["description"].split()), fields(operation, schemas))
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    ]
    for (description, names), alike in groupby(routes, key=lambda route: route[1:]):
        lines.append(f"| {', '.join(route for route, _, _ in alike)} | {description} | {names} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("routes.md").write_text(page())
