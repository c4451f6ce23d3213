import json
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from support import servers

MARKUP = "<img src=x>'"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("the console's tests need chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def served(browser):
    with servers.start(token="secret") as client:
        page, faults = browser.new_page(), []
        page.on("pageerror", faults.append)
        page.on(
            "request", lambda r: r.url.startswith((client.url, "data:")) or faults.append(r.url)
        )
        yield client, page
        page.close()
        assert faults == []


def test_the_console_shows_graphs_and_draws_a_sample(served, monkeypatch):
    client, page = served
    edges = {(MARKUP, "r", MARKUP): ([1, 2, 3], [0, 0, 1])}
    client.create_graph("toy", edges=edges, node_data={MARKUP: {MARKUP: [1, 2, 3, 4]}})
    page.goto(client.url)
    expect(page.locator("#error")).to_contain_text("token is missing")
    page.fill("#token", "secret")
    expect(page.locator("#schema")).to_contain_text(f"{MARKUP}: int64")
    expect(page.locator("#degrees rect")).to_have_count(3)
    page.get_by_role("button", name="Sample").click()
    expect(page.locator("#drawing circle")).to_have_count(4)
    expect(page.locator("#rates")).to_contain_text("edges/s")
    assert page.locator("img").count() == 0

    monkeypatch.setenv("GRAPHTAP_TOKEN", "secret")
    monkeypatch.setenv("no_proxy", "*")
    reply = subprocess.check_output(["bash", "-c", page.inner_text("#curl")])
    assert json.loads(reply)["nodes"][MARKUP]["n_id"] == [0, 1, 2, 3]
    exec("import graphtap\n" + page.inner_text("#python"), {})
    page.fill("[name=node]", "9")
    page.get_by_role("button", name="Sample").click()
    expect(page.locator("#error")).to_contain_text("seeds[0] is 9")


def test_the_api_page_runs_its_examples(served):
    client, page = served
    page.goto(f"{client.url}/docs")
    page.fill("#token", "secret")
    route = page.locator("details", has_text="POST /v1/ops/reindex")
    route.locator("summary").click()
    route.get_by_role("button").click()
    expect(route.locator("pre")).to_contain_text('"nodes":[7,9,4]', timeout=60_000)
