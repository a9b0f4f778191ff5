"""A run takes declared column types, also for a catalogue that it keeps from the run before."""

import pandas as pd
import pytest

from pipeline.errors import InputError
from pipeline.steps.context import RunContext, Trigger
from pipeline.steps.intake import ingest, validate
from tests.commanding import ratings


def test_the_printed_cure_works_on_a_kept_catalogue(mlflow_home, project, monkeypatch):
    monkeypatch.chdir(project)
    items = ratings()["item"].unique()
    weights = [f"{100 * (at + 1)} g" for at in range(len(items))]
    pd.DataFrame({"item": items, "Weight (net)": weights}).to_csv("shop.csv", index=False)

    def accepted(changes):
        conf = {"data": "log.csv"} | changes
        validate(
            run := RunContext(ingest(Trigger("retrain", repr(conf), "20240101-030000", conf, False, "me")))
        )
        return run

    accepted({"items": "shop.csv"})
    rule = {"rules.where": '"Weight (net)" < 2000'}
    with pytest.raises(InputError, match=r"--set 'catalogue.types.weight \(net\)=number'"):
        accepted(rule)
    accepted(rule | {"catalogue.types.weight (net)": "number"})
    assert accepted({}).log.catalogue.type_of("weight (net)").kind == "number"
