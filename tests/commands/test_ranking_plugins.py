"""The plug-ins of docs/features.md through a run, a server, MLflow and `forget`."""

import re

from pipeline.tracking.registry import Registered
from tests.clean import list_in_clean_python
from tests.commanding import QUICK_TOML, WarmCommands
from tests.plugged import EXAMPLES, PAGE, priced_shop

RUN = ["run", "--data", "orders.csv", "--items", "products.csv"]


def served_before_and_after_a_new_price(user):
    from fastapi.testclient import TestClient

    from pipeline.serving.app import create_app
    from pipeline.serving.champions import Champions

    champions = Champions("default")
    champions.refresh()
    http = TestClient(create_app(champions), "http://127.0.0.1")

    def items():
        return [row["item"] for row in http.post("/recommend", json={"users": [user]}).json()["results"]]

    before = items()
    http.post("/items", json={"items": [{"item": before[0], "price": 100_000}]}).raise_for_status()
    after = items()
    champions.stop()
    return before, after


def test_the_docs_plugins_are_trained_served_stored_and_edited(mlflow_home, project, monkeypatch):
    for table, name in zip(priced_shop(), ("orders.csv", "products.csv"), strict=True):
        table.to_csv(project / name, index=False)
    (project / "temporec.toml").write_text(QUICK_TOML + re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    (project / "shop_ranking.py").write_text(EXAMPLES)
    monkeypatch.syspath_prepend(project)

    with WarmCommands() as commands:
        assert "default-dlda version 1: promoted" in commands.run(project, RUN).ok().out
        commands.run(project, ["forget", "--user", "u1", "--yes"]).ok()
        lists = commands.run(project, ["recommend", "--user", "u0", "--user", "u1", "--explain"]).table()
        assert set(lists["source"][lists["user"] == "u1"]) == {"fallback"}
        lists = lists[lists["user"] == "u0"]
        assert lists["explanation"].str.contains("near this user's usual price").any()

        alone = list_in_clean_python(Registered("default", "dlda"), "u0", project / "clean")
        before, after = commands.submit(served_before_and_after_a_new_price, "u0").result()
        assert alone == before == lists["item"].tolist()
        assert before[0] not in after

    # An edit makes the champion unusable, and the next run replaces it.
    (project / "shop_ranking.py").write_text(EXAMPLES.replace("out[0] = gap", "out[0] = -gap"))
    with WarmCommands() as commands:
        refusal = commands.run(project, ["recommend", "--user", "u0"])
        assert refusal.code == 1 and "'price.gap' was edited" in refusal.err
        forget = ["forget", "--user", "u2", "--yes"]
        erasure = commands.run(project, [*forget, "--delete-unloadable"])
        assert erasure.code == 1 and "default-dlda version 1 cannot be rewritten" in erasure.err
        assert "--delete-unloadable" not in erasure.err
        assert "default-dlda version 2: promoted" in commands.run(project, RUN).ok().out
        assert len(commands.run(project, ["recommend", "--user", "u0"]).table()) == 10
        erasure = commands.run(project, forget)
        assert erasure.code == 1 and "default-dlda version 1 cannot be rewritten" in erasure.err
        assert "--delete-unloadable" in erasure.err
        for arguments in (forget[:-1], forget):
            listed = commands.run(project, [*arguments, "--delete-unloadable"]).ok().out
            assert "the files of default-dlda version 1, which no longer loads" in listed
        assert "version 1" not in commands.run(project, forget).ok().out
        assert len(commands.run(project, ["recommend", "--user", "u0"]).table()) == 10
