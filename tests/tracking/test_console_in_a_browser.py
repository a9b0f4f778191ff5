"""An editor's jobs in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.tracking.web import TOKEN, bearer, promoted

pytestmark = pytest.mark.services
PICTURE = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="60" height="60"><circle cx="30" cy="30" r="20"/></svg>'
)


def tab_to(page, target):
    for _ in range(80):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"the keyboard does not reach {target}")


def press(page, target):
    tab_to(page, target)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url


def type_in(page, label, keys):
    tab_to(page, page.get_by_label(label))
    page.keyboard.type(keys)


@pytest.mark.parametrize("width", [320, 1200])
def test_an_editors_jobs_by_keyboard(
    add_version, small_models, serve, site, page, tmp_path, monkeypatch, width
):
    (tmp_path / "temporec.toml").write_text("[scenarios.home]\nn = 4\n")
    monkeypatch.chdir(tmp_path)
    (users, items), (folder, pictures) = promoted(add_version, small_models), site
    add_version(which=1)
    (folder / "a.svg").write_text(PICTURE)
    http, _ = serve(TOKEN)
    http.headers.update(bearer(TOKEN))
    http.post("/items", json={"items": [{"item": item, "image": f"{pictures}/a.svg"} for item in items]})

    def home():
        return [
            row["item"] for row in http.get(f"/recommend?user={users[0]}&scenario=home").json()["results"]
        ]

    def link(name, within=page):
        return within.get_by_role("link", name=name, exact=True)

    def button(name):
        return page.get_by_role("button", name=name, exact=True)

    requests, complaints, before = [], [], home()
    page.on("request", lambda request: requests.append(request))
    page.on("console", lambda message: "401" in message.text or complaints.append(message.text))
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(f"{http.base_url}/console")
    type_in(page, "Your name", "Desk")
    type_in(page, "Password", TOKEN)
    press(page, button("Sign in"))
    expect(page.get_by_text("the server reports no fault")).to_be_visible()

    press(page, link("Users"))
    type_in(page, "User id", users[0])
    press(page, button("Look up"))
    shown = page.get_by_role("region", name="home")
    expect(shown.get_by_role("link")).to_have_text([f"<b>Story {item}</b>" for item in before])
    shown.locator("img").first.scroll_into_view_if_needed()
    expect(shown.locator("img").first).to_have_js_property("naturalWidth", 60)
    expect(page.get_by_role("region", name="History").get_by_role("link").first).to_be_visible()
    type_in(page, "Compare with", "V")
    press(page, button("Look up"))
    left, right = (each.bounding_box() for each in shown.get_by_role("list").all())
    assert left["x"] + left["width"] <= right["x"] and shown.get_by_text("only here").count()

    press(page, link("Items"))
    type_in(page, "Title or id", f"story {before[0]}<")
    press(page, button("Search"))
    press(page, link(f"<b>Story {before[0]}</b>"))
    expect(page.get_by_role("region", name="Could take its place").get_by_role("link")).to_have_count(6)
    type_in(page, "Block it", " ")
    press(page, button("Save"))
    assert home()[:3] == before[1:]
    type_in(page, "User id", users[0])
    press(page, button("Explain"))
    expect(page.get_by_text("An editor has blocked it.")).to_have_count(2)

    press(page, link("Changes"))
    press(page, button("Undo"))
    expect(page.get_by_text("Undone by Desk")).to_be_visible()
    assert home() == before

    page.goto(f"{http.base_url}/console/item?item={before[3]}&user={users[0]}")
    page.get_by_label("Pin it").check()
    page.get_by_label("Where").select_option("home")
    press(page, button("Save"))
    expect(page.get_by_text("They do get it, in place 1.")).to_be_visible()
    assert home() == [before[3], *before[:3]]
    press(page, button("Sign out"))
    expect(page.get_by_label("Password")).to_be_visible()

    others = [request for request in requests if not request.url.startswith(f"{http.base_url}/console")]
    assert {request.url for request in others} == {f"{pictures}/a.svg"} and not complaints
    assert not any(request.headers.get("referer") for request in others)


def test_another_sites_form_changes_nothing_on_an_open_console(add_version, small_models, serve, site, page):
    (_, items), (folder, origin) = promoted(add_version, small_models), site
    http, champions = serve()
    page.goto(f"{http.base_url}/console/item?item={items[0]}")
    form = page.locator("form[action$=changes]").evaluate("form => form.outerHTML")
    (folder / "index.html").write_text(form.replace('action="/', f'action="{http.base_url}/'))
    for address, made in ((origin, 0), (page.url, 1)):
        page.goto(address)
        page.get_by_label("Block it").check()
        page.get_by_label("Your name").fill("Desk")
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_text("Saved" if made else "another site's page")).to_be_visible()
        assert len(champions.edits.in_force()) == made
