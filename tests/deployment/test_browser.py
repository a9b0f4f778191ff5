"""What a person does in the two UIs. `make screenshots` keeps the pictures for the docs."""

import os
import re
import shutil
from pathlib import Path
from urllib.parse import urlparse

import pytest
from playwright.sync_api import expect, sync_playwright

from pipeline.tracking.registry import Registered
from tests.deployment.processes import lay_out, up

pytestmark = pytest.mark.services
PATIENCE_MS = 120_000


@pytest.fixture
def page():
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        context = browser.new_context(viewport={"width": 1400, "height": 900}, locale="en-US")
        context.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        yield context.new_page()
        browser.close()


def picture(page, name, tmp_path):
    page.wait_for_timeout(1000)  # Panels slide in.
    page.screenshot(path=Path(os.environ.get("SCREENSHOTS", tmp_path), f"{name}.png"))


def open_form(page, api):
    page.goto(f"{api.url}/dags/retrain")
    page.get_by_role("button", name="Trigger").first.click()
    return page.get_by_role("dialog")


def field(form, key):
    return form.locator(f'[name="element_{key}"]')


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
    hosts = set()
    page.context.on("request", lambda request: hosts.add(urlparse(request.url).hostname))
    with up(tmp_path) as api:
        page.goto(api.url)
        page.locator("[name=username]").fill("admin")
        page.locator("[name=password]").fill(api.password)
        page.keyboard.press("Enter")
        page.wait_for_url(lambda url: "login" not in url)

        # A wrong setting shows its cause: in the form if one field can tell, and otherwise in the first task.
        form = open_form(page, api)
        field(form, "name").fill("no spaces")
        assert submit(page, form)[0].status == 400
        expect(page.get_by_text("'no spaces' does not match").first).to_be_visible()
        form = open_form(page, api)
        form.get_by_role("button", name="Evaluation").click()
        field(form, "evaluation.cuts").fill("8")
        run = api.path_of(submit(page, form)[0].json())
        assert api.outcome(run) == "failed"
        page.goto(f"{api.url}{run.replace('dagRuns', 'runs')}/tasks/ingest")
        expect(page.get_by_text("to leave events to train on").first).to_be_visible()

        form = open_form(page, api)
        field(form, "data").fill("log.csv")
        picture(page, "trigger-form", tmp_path)
        form.get_by_role("button", name="D-LDA").click()
        field(form, "dlda.topics").fill("12")
        form.get_by_role("combobox", name="dlda.decay").click()
        page.get_by_role("option", name="false").click()
        response, sent = submit(page, form)
        assert sent == {"data": "log.csv", "dlda.topics": 12, "dlda.decay": False}
        run = api.path_of(response.json())
        api.succeeds(run)
        first, latest = (Registered("default", "dlda").find(version) for version in ("1", "latest"))
        assert latest.recipe == first.recipe | {"topics": 12, "decay": False}

        page.goto(f"{api.url}{run.replace('dagRuns', 'runs')}/tasks/evaluate/details")
        with page.context.expect_page() as opened:
            page.get_by_role("link", name="MLflow run").click()
        mlflow = opened.value
        expect(mlflow.get_by_role("link", name="dlda", exact=True)).to_be_visible()
        mlflow.get_by_role("button", name="Close", exact=True).first.click()  # MLflow's assistant

        mlflow.goto(re.sub(r"/runs/\w+", "/runs", mlflow.url))
        expect(mlflow.get_by_role("link", name=re.compile("^retrain "))).to_have_count(2)
        mlflow.get_by_role("checkbox", name="Select all runs").click()
        mlflow.get_by_role("button", name="Compare").click()
        expect(mlflow.get_by_text("Comparing 2 Runs").first).to_be_visible()
        mlflow.get_by_text("Show diff only").first.click()
        row = mlflow.get_by_role("row").filter(has_text="dlda.topics")
        expect(row.get_by_role("cell")).to_have_text(["12", "8"])
        expect(mlflow.get_by_role("link", name="dlda/").first).to_be_attached()
        row.scroll_into_view_if_needed()
        picture(mlflow, "mlflow-compare", tmp_path)
    assert hosts <= {"127.0.0.1", None}
