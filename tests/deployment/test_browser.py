"""What a person does in the two UIs. `make screenshots` keeps the pictures for the docs."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlparse

import httpx
import pytest
from playwright.sync_api import expect

from pipeline.tracking.client import client
from pipeline.tracking.registry import Registered
from tests.deployment.processes import lay_out, up
from tests.faults import parent_runs

pytestmark = pytest.mark.services


def picture(page, name, tmp_path):
    page.wait_for_timeout(1000)  # Panels slide in.
    page.screenshot(path=Path(os.environ.get("SCREENSHOTS", tmp_path), f"{name}.png"))


def open_form(page, api):
    page.goto(f"{api.url}/dags/retrain")
    page.get_by_role("button", name="Trigger").first.click()
    return page.get_by_role("dialog")


def field(form, key):
    return form.locator(f'[name="element_{key}"]')


def type_in(form, key, keys):
    """Key by key, as a field may rewrite its text after any of them, or on losing the focus."""
    field(form, key).press_sequentially(keys, delay=30)
    field(form, key).blur()
    assert field(form, key).input_value() == keys


def submit(page, form):
    """The response, and the settings that were sent with a value."""
    page.wait_for_timeout(1000)  # The form passes a change on after a pause.
    with page.expect_response(lambda sent: sent.request.method == "POST" and "dagRuns" in sent.url) as caught:
        form.get_by_role("button", name="Trigger").click()
    conf = caught.value.request.post_data_json["conf"]
    return caught.value, {key: value for key, value in conf.items() if value is not None}


def test_trigger_a_run_follow_it_to_mlflow_and_compare(temporec, page, tmp_path):
    lay_out(tmp_path)
    temporec("run", "--data", "log.csv").ok()
    (tmp_path / "odd.csv").write_text("colour,item,timestamp\nred,1,1700000000\n")
    hosts = set()
    page.context.on("request", lambda request: hosts.add(urlparse(request.url).hostname))
    with up(tmp_path) as api:
        assert api.get("/monitor/health")["scheduler"]["status"] == "healthy"
        page.goto(api.url)
        page.locator("[name=username]").fill("admin")
        page.locator("[name=password]").fill(api.password)
        page.keyboard.press("Enter")
        page.wait_for_url(lambda url: "login" not in url)
        health = page.get_by_test_id("state-badge").filter(has_text=re.compile("^(Meta|Sched|Trig|Dag Proc)"))
        expect(health.filter(visible=True)).to_have_text(["MetaDatabase", "Scheduler", "Dag Processor"])
        page.screenshot(path=tmp_path / "home.png")

        # A wrong setting shows its cause: in the form if one field can tell, and otherwise in the first task.
        for section, key, keys, cause in [
            (None, "name", "no spaces", "Letters, digits"),
            (None, "data", "no-such-driver://me:hunter2xyz@db/shop", "holds a password"),
            (None, "data", "absent.csv", "no file or folder"),
            ("D-LDA", "dlda.topics", "3200", "at most 2,000"),
            ("Evaluation", "evaluation.window", "5%", "must be a number"),
        ]:
            form = open_form(page, api)
            if section:
                form.get_by_role("button", name=section).click()
            type_in(form, key, keys)
            response, sent = submit(page, form)
            assert (response.status, sent) == (400, {key: keys})
            refusal = response.json()["detail"]
            assert key in refusal and cause in refusal and len(refusal) < 200 and "hunter2xyz" not in refusal
            expect(form.get_by_text(refusal)).to_be_visible()
            page.screenshot(path=tmp_path / f"refused-{key}.png")
            expect(form.get_by_text(refusal)).to_be_in_viewport(ratio=1, timeout=5000)
        wrong = {"logical_date": None, "conf": {"dlda.topics": 3200}}
        assert api.http.post("/dags/retrain/dagRuns", json=wrong).status_code == 400
        assert httpx.post(f"{api.url}/api/v2/dags/retrain/dagRuns", json=wrong).status_code == 401
        assert not api.get("/dags/retrain/dagRuns")["dag_runs"]

        run = api.trigger({"data": "odd.csv", "dlda.decay": False, "guest_ids": ["0"]})
        assert api.outcome(run) == "failed"
        page.goto(f"{api.url}{run.replace('dagRuns', 'runs')}/tasks/ingest")
        expect(page.get_by_text("columns.user=").first).to_be_visible()
        page.screenshot(path=tmp_path / "failed.png")
        lines = [line["event"] for line in api.get(f"{run}/taskInstances/ingest/logs/1")["content"]]
        assert any("with columns.user=" in line for line in lines) and "--set" not in str(lines)
        link = api.get(f"{run}/taskInstances/ingest/links")["extra_links"]["MLflow run"]
        assert parent_runs()[-1].info.run_id in link

        form = open_form(page, api)
        field(form, "data").fill("log.csv")
        picture(page, "trigger-form", tmp_path)
        form.get_by_role("button", name="D-LDA").click()
        expect(form.get_by_text("at most 2,000. Empty: keep the champion's").first).to_be_visible()
        type_in(form, "dlda.topics", "12")
        type_in(form, "dlda.beta", "1e-3")
        form.get_by_role("combobox", name="dlda.decay").click()
        page.get_by_role("option", name="false").click()
        expect(form.get_by_text("false", exact=True)).to_be_visible()
        page.screenshot(path=tmp_path / "typed.png")
        response, sent = submit(page, form)
        assert sent == {"data": "log.csv", "dlda.topics": "12", "dlda.beta": "1e-3", "dlda.decay": "false"}
        run = api.path_of(response.json())
        api.succeeds(run)
        assert "default-dlda version 2: " in str(api.get(f"{run}/taskInstances/promote/logs/1")["content"])
        first, latest = (Registered("default", "dlda").find(version) for version in ("1", "latest"))
        assert latest.recipe == first.recipe | {"topics": 12, "beta": 0.001, "decay": False}

        # The console takes the same login, and leads to that run.
        page.goto(api.console_url)
        page.get_by_label("Your name").fill("admin")
        page.get_by_label("Password").fill(api.password)
        page.keyboard.press("Enter")
        to_mlflow = page.get_by_role("link", name="MLflow run").first.get_attribute("href")
        assert to_mlflow.startswith(api.mlflow_url) and parent_runs()[-1].info.run_id in to_mlflow
        page.get_by_role("link", name="Report").first.click()
        expect(page.get_by_text("Of 100 users").first).to_be_visible()
        page.go_back()
        page.get_by_role("link", name="Airflow run").first.click()
        expect(page.get_by_text(unquote(run.rpartition("/")[2])).first).to_be_visible()

        page.goto(f"{api.url}{run.replace('dagRuns', 'runs')}/tasks/evaluate/details")
        with page.context.expect_page() as opened:
            page.get_by_role("link", name="MLflow run").click()
        mlflow = opened.value
        expect(mlflow.get_by_role("link", name="dlda #3", exact=True)).to_be_visible()
        mlflow.get_by_role("button", name="Close", exact=True).first.click()  # MLflow's assistant

        mlflow.goto(re.sub(r"(/runs/\w+)", r"\1/artifacts/report.html", mlflow.url))
        report = mlflow.frame_locator("iframe")
        expect(report.get_by_text("default-dlda version").first).to_be_in_viewport()
        mlflow.screenshot(path=tmp_path / "artifact.png")
        assert report.locator(".table").evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")

        client().delete_run(parent_runs()[1].info.run_id)  # The one that failed
        mlflow.goto(re.sub(r"/runs/[^?]+", "/runs", mlflow.url))
        expect(mlflow.get_by_role("link", name=re.compile(r"^#\d retrain "))).to_have_count(2)
        mlflow.get_by_role("checkbox", name="Select all runs").click()
        mlflow.get_by_role("button", name="Compare").click()
        expect(mlflow.get_by_text("Comparing 2 Runs").first).to_be_visible()
        mlflow.get_by_text("Show diff only").first.click()
        row = mlflow.get_by_role("row").filter(has_text="dlda.topics").first  # A refusal's tag has it too.
        expect(row.get_by_role("cell")).to_have_text(["12", "8"])
        metrics = mlflow.get_by_role("row").filter(has=mlflow.locator("a[href*='metric']"))
        expect(metrics.first).to_contain_text("0_main/dlda/ndcg_at_10")
        row.scroll_into_view_if_needed()
        picture(mlflow, "mlflow-compare", tmp_path)
    assert hosts <= {"127.0.0.1", None}
