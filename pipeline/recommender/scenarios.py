"""Lays a scenario over a request that names it."""

from collections.abc import Callable, Mapping

import pandas as pd

from pipeline.config.scenarios import Scenario, named
from pipeline.data.log import Array
from pipeline.errors import InputError
from pipeline.ranking.rules import CatalogueRules
from pipeline.recommender import tables
from pipeline.recommender.inputs import distinct_ids
from pipeline.recommender.requests import ListingRequest, ListRequest, SimilarRequest


def check_scenarios(scenarios: Mapping[str, Scenario], standing: CatalogueRules) -> None:
    """Raise InputError if a scenario's rules do not fit the catalogue of the `standing` ones."""
    for name, scenario in scenarios.items():
        standing.within(name, scenario).evaluate()


def lists_within(
    request: ListRequest, scenarios: Mapping[str, Scenario], standing: CatalogueRules
) -> tuple[ListRequest, CatalogueRules]:
    """Return the request with its scenario's options for those that it omits, and the rules to follow."""
    if request.scenario is None:
        return request, standing
    scenario = named(scenarios, request.scenario)
    options = {
        name: value
        for name, value in scenario.options.items()
        if name not in request.model_fields_set or getattr(request, name) is None
    }
    if scenario.kind == "again":
        options["repeats"] = "only"
    elif scenario.kind != "personal" and request.repeats == "only":
        raise InputError(f"A {scenario.kind} scenario cannot list repeats only. Use one of the kind again.")
    return request.model_copy(update=options), standing.within(request.scenario, scenario)


def similar_within(
    request: SimilarRequest, scenario: Scenario, answer: Callable[[ListRequest], dict[str, Array]]
) -> pd.DataFrame:
    """Return for each item, or for the basket, the list that a guest gets in the scenario."""
    kinds = {None: ("related", "together"), "alike": ("related",), "together": ("together",)}
    if scenario.kind not in (wanted := kinds["together" if request.basket else request.kind]):
        raise InputError(
            f"This request needs a scenario of the kind {' or '.join(wanted)}, and {request.scenario} is "
            f"{scenario.kind}."
        )
    stated = {
        name: getattr(request, name) for name in request.model_fields_set & ListingRequest.model_fields.keys()
    }
    if request.basket:
        subjects = {" + ".join(distinct_ids(request.basket)): ListRequest.of(basket=request.basket, **stated)}
    else:
        subjects = {item: ListRequest.of(item=item, **stated) for item in distinct_ids(request.items)}
    lists = {subject: answer(own) for subject, own in subjects.items()} or {"": answer(ListRequest())}
    names = {"subject": "item", "item": "similar"}
    return tables.stacked(lists, "subject").drop(columns="user").rename(columns=names)
